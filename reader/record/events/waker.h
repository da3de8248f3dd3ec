// Lets a watched program that has no pipe wake its reader, which can then sleep as long as any other. The
// library wakes a futex in the shared header, and a thread makes a descriptor readable for that.
#pragma once

#include "share/protocol/wire.h"

// Only the main thread may call these. Returns an eventfd, which is never closed, or -1 after a failure.
int waker_start(struct wire_header *header);

// Call this before the header is unmapped. It does nothing unless a start has succeeded.
void waker_stop(void);
