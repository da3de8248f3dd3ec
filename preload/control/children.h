// Sees each child that gets a copy of the program's memory. The child drops its parent's session, and under
// -f starts its own. One that goes unrecorded is counted. A child that shares the memory is seen at its exec,
// and one that a system call instruction has made at its first hook.
#pragma once

#include "preload/base/call.h"

// Registers the fork handlers. Returns 0 or an errno.
int children_watch_forks(void);

// These hook _Fork and clone, which run no fork handlers.
call_hook hook_raw_fork, hook_clone;

// Hooks libc's syscall, and passes each call to the module that it concerns.
call_hook hook_any_syscall;
