// Walks the calling thread's stack and names it by a hash. It remembers the thread's previous
// stack, checks how much of it still stands, and walks only up to there.
// One per thread, and not reentrant; otherwise safe anywhere. Never reads unmapped memory.
#pragma once

#include "guest.h"
#include "preload/unwind/code_map.h"

enum { UNWIND_MAX_DEPTH = 4096 };

struct native_frame {
    const uintptr_t *slot; // where `ip`, a return address, lies on the stack
    uintptr_t ip;
    union {
        uint64_t hash; // of the frames from the root to here
        unwind_rule rule; // while the walk is under way
    };
    uint32_t needed_bp; // what bp must be in this frame, in short; 0 if the walk from here ignores it
    uint32_t bp_depth; // if the caller's `needed_bp` was read from this frame, its rule's; else 0
};

struct unwinder {
    struct code_map *code;
    uint32_t generation; // of the code map when `frames` were found; 0 if they cannot be reused
    // The part of the thread's own stack that is known to be mapped, and whether that is all of it.
    uintptr_t stack_low, stack_high;
    bool found_stack_limit;
    // The last stack, from frames[0], which holds only its root's hash, to `leaf`. A walk notes its frames
    // from the other end.
    struct native_frame *leaf;
    struct native_frame frames[UNWIND_MAX_DEPTH + 2];
};

// Call this on the thread that will use it.
void unwinder_init(struct unwinder *unwinder, struct code_map *code, bool main_thread);

uint64_t unwinder_capture(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t bp);

// Whether the address is on the thread's own stack: no guard page lies between it and the known part.
bool unwinder_reach(struct unwinder *unwinder, uintptr_t address);

// For a frame with a `bp_depth`.
static inline const uintptr_t *saved_bp_slot(const struct native_frame *frame)
{
    return frame[-1].slot + 1 - frame->bp_depth / sizeof(uintptr_t);
}
