// Makes a space of a process that memattach has frozen.
#pragma once

#include "reader/heap/space.h"

// `fds` are as share/protocol/frozen.h lists them, and must stay open.
bool live_load(struct space *space, const int *fds, struct error *error);
