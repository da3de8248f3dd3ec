// Hooks libc's prctl and syscall, through which a program enters a sandbox. These hooks also work while
// recording is off, since the library makes system calls for as long as it has a session.
#pragma once

#include "preload/base/call.h"
#include "share/protocol/wire.h"

call_hook hook_prctl, hook_syscall;

// Whether every thread may still read this clock.
bool sandboxing_leaves_clock(enum wire_clock clock);
