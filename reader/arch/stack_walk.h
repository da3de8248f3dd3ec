// Steps from frame to frame in the copy of a stack that comes with a perf sample. Each architecture
// implements this in its own folder.
#pragma once

#include "frames.h"
#include "share/elf/unwind_rule.h"
#include "share/util/cursor.h"

struct stack_walk {
    struct registers at;
    struct cursor copy;
    uint64_t base; // the address that the copy's first byte had in the program
    bool ran_out; // the last failed read lay beyond the end of the copy
};

// `registers` are in perf's order, and `copy` starts at the stack pointer.
struct stack_walk stack_walk_start(const uint64_t registers[SAMPLED_REGISTER_COUNT], struct cursor copy);

// Moves to the caller's frame. Returns false if there is none, or if it cannot be found.
bool stack_walk_step(struct stack_walk *walk, unwind_rule rule);

bool stack_walk_has_frame_pointer(const struct stack_walk *walk);
