// Loads a process that memattach has frozen as an address space.
#pragma once

#include "reader/heap/space.h"

// `fds` are as share/protocol/frozen.h lists them, and must stay open. If we share a memory limit with the
// program, this also confines us to the room under it.
bool live_load(struct space *space, const int *fds, struct error *error);
