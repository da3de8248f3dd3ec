// cmocka, and seeded randomness for the property tests.
#pragma once

#include "share/util/compiler.h"
#include "share/util/hash.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
// cmocka's macro of this name is not the one in share/util/error.h.
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#pragma pop_macro("fail")

#define UNIT_TEST(name) static void name(void **state __attribute__((unused)))

struct random {
    uint64_t state;
};

static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return hash_pair(hash_pair(++random->state, 0), 0) % limit;
}
