// Walks the calling thread's stack and names it by a hash. It remembers the thread's previous
// stack, checks how much of it still stands, and walks only up to there.
// One per thread, and not reentrant; otherwise safe anywhere. Never reads unmapped memory.
#pragma once

#include "guest.h"
#include "preload/unwind/code_map.h"

enum { UNWIND_MAX_DEPTH = 4096 };

// A word of the stack on which the rest of the walk depended: a return address or a saved bp.
struct stack_word {
    const uintptr_t *slot;
    uintptr_t value;
    uint64_t hash; // of the frames from the root to here; a saved bp repeats the one before
    uintptr_t needed_bp; // what bp must be in this frame, or 0 if the walk from here ignores it
};

struct walked_frame {
    struct registers registers;
    unwind_rule rule;
};

struct unwinder {
    struct code_map *code;
    uint32_t generation; // of the code map when `words` were found; 0 if they cannot be reused
    // The part of the thread's own stack that is known to be mapped, and whether that is all of it.
    uintptr_t stack_low, stack_high;
    bool found_stack_limit;
    // The last stack, from words[0], which holds only its root's hash, to `leaf`.
    struct stack_word *leaf;
    struct stack_word words[2 * UNWIND_MAX_DEPTH + 2];
    struct walked_frame walked[UNWIND_MAX_DEPTH];
};

// Call this on the thread that will use it.
void unwinder_init(struct unwinder *unwinder, struct code_map *code, bool main_thread);

uint64_t unwinder_capture(struct unwinder *unwinder, uintptr_t ip, uintptr_t sp, uintptr_t bp);

// Whether the address is on the thread's own stack: no guard page lies between it and the known part.
bool unwinder_reach(struct unwinder *unwinder, uintptr_t address);

static inline bool stack_word_is_frame(const struct stack_word *word)
{
    return word->hash != word[-1].hash;
}
