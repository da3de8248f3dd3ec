// Starts `memattach -p` on the calling process, which gets neither a child nor a SIGCHLD by it.
#pragma once

#include <sys/types.h>

// Returns its pid, or a negative errno. What it says comes out of `*socket`, which ends when it and its
// reader have ended. Not to be called again before something has come. `trace` may be NULL.
pid_t spawn_memattach(const char *trace, int *socket);
