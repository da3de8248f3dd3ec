// An unwind rule says, in one word, how to get from a frame to its caller's.
#pragma once

#include "frames.h"

#include <stdint.h>

enum rule_kind {
    // The caller's stack pointer is sp + offset, or bp + offset. These two come first, because the hot path
    // handles only them.
    RULE_FROM_SP = 0,
    RULE_FROM_BP = 1,
    RULE_GUESSED = 3, // no unwind data; works like RULE_FROM_BP, assuming a frame pointer
    RULE_OUTERMOST = 4,
    RULE_SIGNAL = 6,
    RULE_REALIGNED = 8, // the caller's stack pointer is stored at bp - offset, and its bp at bp
    RULE_UNSUPPORTED = 10,
};

// Only RULE_FROM_BP and RULE_GUESSED have this bit.
enum { RULE_USES_BP = 1 };

enum { RULE_MAX_OFFSET = (1 << 24) - 1, RULE_MAX_BP_DEPTH = 255 * 8 };

// From the lowest bit, a rule holds its kind (8 bits), bp depth in words (8), module tag (24) and offset
// (24).
typedef uint64_t unwind_rule;

// `bp_depth` says how far below the caller's stack pointer its bp is saved, and is 0 if bp is unchanged.
static inline unwind_rule rule_make(enum rule_kind kind, uint64_t offset, uint64_t bp_depth)
{
    return kind | bp_depth / 8 << 8 | offset << 40;
}

// The tag makes a stack's hash differ when another module takes the same address.
static inline unwind_rule rule_tagged(unwind_rule rule, uint32_t module_tag)
{
    return rule | (uint64_t)(module_tag & 0xffffff) << 16;
}

static inline enum rule_kind rule_kind(unwind_rule rule)
{
    return rule & 0xff;
}

static inline uint64_t rule_offset(unwind_rule rule)
{
    return rule >> 40;
}

static inline uint64_t rule_bp_depth(unwind_rule rule)
{
    return (rule >> 8 & 0xff) * 8;
}

static inline unwind_rule rule_guessed(void)
{
    return rule_make(RULE_GUESSED, FRAME_POINTER_DEPTH, FRAME_POINTER_DEPTH);
}
