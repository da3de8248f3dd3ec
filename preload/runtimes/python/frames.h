// Walks the frames of the calling thread's CPython thread state. It calls nothing, and needs no GIL.
#pragma once

#include "preload/events/runtime.h"

// Checks the layout without trusting any pointer. If it fits, `*code_type` is the type of code objects.
enum layout_check python_frames_check(uintptr_t thread, const struct unwinder *native, uintptr_t *code_type);

void python_frames_walk(uintptr_t thread, struct script_stack *stack);
// Walks frames that may be stale, and so asks the kernel before each read.
void python_frames_walk_checked(uintptr_t thread, struct script_stack *stack, const struct unwinder *native);
