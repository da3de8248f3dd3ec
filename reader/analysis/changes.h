// A stack's curve, as how much its live bytes changed up to each of some sample times.
#pragma once

#include "share/util/memory.h"

#include <stdint.h>

enum { MAX_SAMPLES = 64 };

// NULL stands for one that is all zeros.
struct changes {
    uint64_t bytes[MAX_SAMPLES];
};

static inline void changes_add_at(struct changes **changes, size_t sample, uint64_t bytes)
{
    if (!*changes)
        *changes = must_calloc(1, sizeof **changes);
    (*changes)->bytes[sample] += bytes;
}

static inline void changes_add(struct changes **sum, const struct changes *part, size_t sample_count)
{
    for (size_t i = 0; part && i < sample_count; i++)
        changes_add_at(sum, i, part->bytes[i]);
}
