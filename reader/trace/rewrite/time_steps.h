// Chooses which chunks are merged. A step is a fixed part of its age, so that recent time stays fine and the
// number of chunks grows with the logarithm of a trace's length.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

// At coarseness 0 a step is a thousandth of its age, and each further one makes it four times as long.
enum { COARSEST = 5 };

static inline uint64_t steps_in_age(unsigned coarseness)
{
    return (uint64_t)1 << 2 * (COARSEST - coarseness);
}

struct time_rule {
    unsigned coarseness;
    uint64_t since_end_us; // how long ago the last chunk ended
    bool keeps_end_fine; // ages count from the last chunk, as for a process that was killed
    bool is_fold; // no time stays as it is, and there is no life whose trend must stay visible
};

// The end of an old chunk.
struct chunk_end {
    uint64_t wall_us;
    uint64_t bytes; // how much memory was in use then
    uint32_t input;
    bool ends_step; // it is the end of a new chunk too
};

typedef VECTOR(struct chunk_end) chunk_ends;

// Sets `ends_step` where it is not set already. The ends are in order of time.
void time_steps_choose(chunk_ends *ends, const struct time_rule *rule);
