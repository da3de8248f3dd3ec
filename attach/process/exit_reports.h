// Receives the wait status of each process that ends, from the kernel's process connector. Before Linux 6.15
// that is the only sure way to learn it of another's child. It is not available in a container, and before
// Linux 6.6 it needs CAP_NET_ADMIN.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

// Returns a socket, or -1 if the reports cannot be had or are not needed.
int exit_reports_open(void);
void exit_reports_close(int *socket);

// Never blocks. A process's threads may each report, and the last report holds. It may come a moment after
// the process's pidfd has become readable.
bool exit_reports_next(int socket, pid_t *pid, int *status);
