// Another library may write its own jump over one of ours, as UCX does to mmap. It then makes the code
// read-only again, which shows the loss at once. Our new jump goes over its jump, which moves into the thunk.
// attach/inject/rehook.h finds the losses that are not seen here.
#pragma once

#include "preload/base/call.h"

// The datum is CALL_MPROTECT if the call is to be recorded too.
call_hook hook_mprotect;

// For a call that runs mprotect with these arguments, and may have been made already.
void rehook_after_mprotect(struct call *call, const uintptr_t *arguments);
