// Has a stopped thread read the settings of the socket that it was waiting for, where we cannot: before
// Linux 5.6, or in a container that denies pidfd_getfd.
#pragma once

#include "attach/ptrace/tracing.h"

// Repairs its call anew with them. It stays stopped.
void socket_query(struct tracing *tracing, struct tracee *tracee);
