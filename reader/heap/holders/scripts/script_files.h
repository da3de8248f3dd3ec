// Looks at the files that a script's code says it is from. Code that was compiled from a string can claim any
// name, which may be the program's data.
#pragma once

#include "reader/heap/holders/scripts/script_names.h"
#include "reader/heap/space.h"

struct script_files {
    int root; // borrowed; without one, no file exists
    char *directory; // where relative paths start: the program's working directory, or ours for a core
    struct string_pool searched;
    uint64_t bytes_left;
};

void script_files_init(struct script_files *files, const struct space *space, int root);
void script_files_deinit(struct script_files *files);

bool script_file_exists(const struct script_files *files, const char *path);

// Adds each run of letters, digits and underscores in the file, unless it has been searched before.
void script_file_add_words(struct script_files *files, const char *path, struct script_names *words);
