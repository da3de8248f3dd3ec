// Finds and opens a module's DWARF: in its own file or a separate one, compressed or not, and with the
// supplementary file into which dwz has moved what several modules share.
#pragma once

#include "reader/symbols/elf_file.h"
#include "share/util/error.h"
#include "share/util/memory.h"

// An ELF file and where it lies, since the files that it names may be relative to that. A zeroed one stands
// for a missing file.
struct located_file {
    Elf *elf;
    char *path; // without symlinks
    bool is_outside_root; // `path` is then in our own root
};

// `fd` may be -1, and may be closed afterwards.
struct located_file located_file_open(int fd, int root);
void located_file_close(struct located_file *file);

struct debug_search {
    int root; // the program's
    const char *path; // the module's
    const struct build_id *build_id;
    // Unless this is NULL, it opens a supplementary file that is in none of the usual places, or returns -1.
    int (*find_elsewhere)(void *context, const struct build_id *build_id);
    void *context;
};

// Searches by build-id and by debuglink, in the program's root and then among our own debug files. `elf` is
// NULL if the module's file is gone. `problem` is set if there are files, but none can be used.
struct located_file debug_file_find(Elf *elf, const struct debug_search *search, struct error *problem);

struct dwarf_data {
    Dwarf *dwarf, *shared;
    struct located_file supplementary;
    VECTOR(void *) unpacked_sections;
};

// `dwarf` stays NULL if the file has none, or if `problem` is set. The file must outlive the data.
void dwarf_data_init(struct dwarf_data *data, const struct located_file *file,
                     const struct debug_search *search, struct error *problem);
void dwarf_data_deinit(struct dwarf_data *data);
