// Finds and starts memattach's helper programs. The reader and the tracking library lie beside memattach in a
// build folder, or in the libexec folder of the same installation, even if that was moved.
#pragma once

#include "share/protocol/library.h"
#include "share/util/error.h"

#include <limits.h>
#include <spawn.h>

struct helpers {
    char reader[PATH_MAX], library[PATH_MAX];
    char preload[LIBRARY_PATH_SIZE]; // a path of the library that LD_PRELOAD does not split
    int library_fd;
};

bool helpers_init(struct helpers *helpers, struct error *error);

bool helper_find(const char *name, char path[PATH_MAX], struct error *error);

// Returns the library's path for a program with this root to preload, or "" if it cannot see that file.
const char *helpers_library_in(const struct helpers *helpers, int root);

// Returns a sealed copy of the library that anyone may read, or -1. It stays open.
int helpers_library_copy(const struct helpers *helpers);

// These return true for memattach and its helpers, of any installation.
bool program_is_memattach(const char *path);
bool process_is_memattach(pid_t id);

// Makes a socket pair for talking to a helper.
bool helper_make_sockets(int *ours, int *its, struct error *error);

struct helper_command {
    const char *path, *arguments[8];
    const int *fds; // the helper gets these as READER_CONTROL_FD and the following numbers
    int fd_count;
    short flags; // POSIX_SPAWN_SETPGROUP for a new group; POSIX_SPAWN_SETSIGMASK to unblock signals
    int terminal; // its standard input and output, unless 0
    char *variable; // added to its environment, unless NULL
};

// Returns the helper's pid, or 0 with errno set.
pid_t helper_spawn(const struct helper_command *command, struct error *error);
