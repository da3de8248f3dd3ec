// Merges the frames of interpreted scripts with the native frames into one stack.
#pragma once

#include "preload/events/session.h"

// Steps over JIT-compiled code, which cannot be unwound, at the native frame `generated`. Unwinding starts
// again from `frame`, which is the address of a saved frame pointer and return address further out.
void merged_stack_bridge(struct recorder *recorder, const struct native_frame *generated, uintptr_t frame);

// Adds the script frames to the native stack that was just captured, sends the result to the reader if it is
// new, and returns its hash. Returns `native` if there are no script frames. It may be WIRE_STACK_DROPPED.
uint64_t merged_stack_capture(struct recorder *recorder, uint64_t native, bool is_free, uintptr_t old_block);
