// Gets a session from memattach, for a program that was started, exec'd or forked.
#pragma once

#include "share/protocol/library.h"

// `fd` is the socket on which the request was sent, and is closed. The process must have no other thread. Any
// failure leaves it unrecorded. Runtimes are left out unless `may_allocate` is set, since they call malloc.
void handshake_run(long fd, const char *address, enum request_kind kind, bool may_allocate);
