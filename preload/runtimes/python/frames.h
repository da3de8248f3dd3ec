// Walks the frames of the calling thread's CPython thread state. It calls nothing, and needs no GIL.
#pragma once

#include "preload/runtimes/script_stack.h"

enum python_verdict { PYTHON_HAS_NO_FRAMES, PYTHON_LAYOUT_FITS, PYTHON_LAYOUT_DIFFERS };

// The self-check, which trusts no pointer. Where the layout fits, it gives the type of code objects.
enum python_verdict python_frames_check(uintptr_t thread, const struct unwinder *native,
                                        uintptr_t *code_type);

void python_frames_walk(uintptr_t thread, struct script_stack *stack);
// For frames that may be stale: asks the kernel before it reads.
void python_frames_walk_warily(uintptr_t thread, struct script_stack *stack, const struct unwinder *native);
