// Starts memattach-reader.
#pragma once

#include "share/util/error.h"

#include <stddef.h>
#include <sys/types.h>

struct reader_command {
    const char *path, *job;
    const int *fds; // it gets these from READER_CONTROL_FD on
    size_t fd_count;
    bool leaves_process_group;
    const char *name; // in place of the path, unless NULL
};

// The socket pair between us and it.
bool reader_make_sockets(int *ours, int *its, struct error *error);

// It inherits our blocked signals. Returns its pid, or 0.
pid_t reader_spawn(const struct reader_command *command, struct error *error);
