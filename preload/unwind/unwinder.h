// Walks the calling thread's stack and identifies it by a hash. It remembers the thread's previous stack,
// checks how much of that is unchanged, and walks only up to there. Each thread has its own unwinder, which
// is not reentrant but otherwise safe anywhere. It never reads unmapped memory.
#pragma once

#include "preload/base/memory.h"
#include "preload/unwind/code_map.h"

enum { UNWIND_MAX_DEPTH = 4096 };

struct native_frame {
    const uintptr_t *slot; // where `ip`, a return address, lies on the stack
    uintptr_t ip;
    union {
        uint64_t hash; // of the frames from the root to here
        unwind_rule rule; // while the walk is under way
    };
    uint32_t needed_bp; // the short_bp that this frame must have; 0 if the walk from here ignores bp
    uint32_t bp_depth; // the rule's bp depth if the caller's `needed_bp` was read from this frame; else 0
};

struct unwinder {
    struct code_map *code;
    uint32_t generation; // the code map's when `frames` were found; 0 if they cannot be reused
    // These give the part of the thread's own stack that is known to be mapped, and whether that is all of
    // it.
    uintptr_t stack_low, stack_high;
    bool found_stack_limit;
    // The previous stack runs from frames[0], which holds only its root's hash, to `leaf`. A new walk stores
    // its frames from the other end of the array.
    struct native_frame *leaf;
    struct native_frame frames[UNWIND_MAX_DEPTH + 2];
};

// Call this on the thread that will use it.
void unwinder_init(struct unwinder *unwinder, struct code_map *code, bool main_thread);

uint64_t unwinder_capture(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t bp);

// Whether the address is on the thread's own stack, which it is if no guard page lies between it and the
// known part. It extends the known part.
bool unwinder_reach(struct unwinder *unwinder, uintptr_t address);

static inline bool unwinder_is_on_own_stack(const struct unwinder *unwinder, uintptr_t address)
{
    return address >= unwinder->stack_low && address < unwinder->stack_high;
}

// The stack pointer that the frame's function had when it made its call.
static inline uintptr_t native_frame_sp(const struct native_frame *frame)
{
    return (uintptr_t)frame->slot + RETURN_ADDRESS_DEPTH;
}

// Returns where the frame saved its caller's bp. The frame must have a `bp_depth`.
static inline const uintptr_t *saved_bp_slot(const struct native_frame *frame)
{
    return (const uintptr_t *)native_frame_sp(frame - 1) - frame->bp_depth / sizeof(uintptr_t);
}
