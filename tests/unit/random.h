// Seeded randomness for property tests.
#pragma once

#include "share/util/hash.h"

struct random {
    uint64_t state;
};

static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return hash_pair(hash_pair(++random->state, 0), 0) % limit;
}
