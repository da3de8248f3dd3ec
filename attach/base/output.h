// Creates the trace file. The file gets its name only when recording starts, so a refusal leaves nothing
// behind and does not move an earlier trace.
#pragma once

#include "share/protocol/folder_files.h"
#include "share/util/error.h"

#include <sys/types.h>

struct output {
    char *path;
    int fd;
    bool is_named, has_pid;
    bool is_chosen; // see output_choose_name
    bool is_in_folder; // it has its name at once, and loses it unless it is published
};

// Expands %e, %p and %% in `pattern`. If `needs_pid` is set, the pid is added to a name without %p.
char *output_name(const char *pattern, const char *program, pid_t pid, bool needs_pid);

// Takes ownership of `path`, even on failure.
bool output_init(struct output *output, char *path, struct error *error);
// Combines the two functions above. A name with a pid may have belonged to another process, so no earlier
// file of that name is ever lost.
bool output_init_for(struct output *output, const char *pattern, const char *program, pid_t pid,
                     bool needs_pid, struct error *error);
// Creates the next recording in a watch's folder, whose descriptor and path are given.
bool output_init_in_folder(struct output *output, int folder, const char *path, pid_t pid,
                           struct folder_name *name, struct error *error);
void output_deinit(struct output *output);

// Adds a number to the path if this memattach has used it before.
void output_choose_name(struct output *output);
// Does that too, unless it has been done.
bool output_publish(struct output *output, struct error *error);

// Sets the error for an errno, and returns false.
bool output_cannot_write(const struct output *output, int cause, struct error *error);
