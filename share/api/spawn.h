// Starts `memattach -p` on the calling process, without giving that process a child or a SIGCHLD.
#pragma once

#include <sys/types.h>

// Returns memattach's pid, or a negative errno. Its messages arrive on `*socket`, which reaches its end when
// memattach and its reader have exited. Do not call this again until something has arrived. `trace` may be
// NULL.
pid_t spawn_memattach(const char *trace, int *socket);
