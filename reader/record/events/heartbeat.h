// Lets the library tell a reader that is slow from one that is stopped, and from one that is dead.
//
// The reader advances the heartbeat as it works. But among a thousand busy threads it may wait seconds for
// its turn, and some of its steps are long. So a thread that needs next to no processor time, and therefore
// gets it sooner, keeps the heartbeat going for as long as the reader can run.
#pragma once

#include "share/protocol/wire.h"

// Only the main thread may call these. The header must stay mapped until the next call, and may be NULL.
// The program waits only once it has written to the pipe or woken the reader, so the thread sleeps while
// `pipe` and `waker` have nothing to read, unless `waker` is -1.
void heartbeat_serve(struct wire_header *header, int pipe, int waker);

// Makes the thread go on whatever the pipe holds, for a program that cannot wake the reader.
void heartbeat_wake(void);

// While the reader takes no events on purpose, the program must not wait for it.
void heartbeat_suspend(bool is_suspended);
