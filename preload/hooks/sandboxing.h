// The hooks on libc's prctl and syscall, by which a program enters a sandbox. They work with the gate shut
// too, since the library makes system calls for as long as it has a session.
#pragma once

#include "preload/call.h"
#include "share/protocol/wire.h"

call_hook hook_prctl, hook_syscall;

// Whether every thread may still read this clock.
bool sandboxing_leaves_clock(enum wire_clock clock);
