// Describes the pools of --pool to the tracking library.
#pragma once

#include "share/protocol/sources.h"

#include <stdint.h>

enum { MAX_POOL_SPECS = 16, POOL_ARGUMENTS = 6, POOL_FIXED_SIZE_BITS = 28 };

// Pool i is recorded as the source FIRST_POOL_SOURCE + i.
struct pool_settings {
    uint32_t count;
    char names[MAX_POOL_SPECS][SOURCE_NAME_SIZE];
};

enum pool_action { POOL_ALLOC, POOL_REALLOC, POOL_FREE, POOL_RESET, POOL_DESTROY, POOL_ACTIONS };

// This holds all that HOOK_POOL needs to know about a function. It is stored in the thunk and not in the
// session, because a call may outlast the session.
union pool_hook {
    struct {
        uint64_t action : 3, source : 6, number : 7;
        // These are positions of arguments, counted from 1. A 0 means that the function has no such argument.
        uint64_t pool_at : 3, block_at : 3, size_at : 3, count_at : 3;
        uint64_t size_is_32_bits : 1, count_is_32_bits : 1;
        uint64_t can_be_reset : 1;
        uint64_t fixed_size : POOL_FIXED_SIZE_BITS; // used if there is no `size_at`
    };
    uint64_t datum;
};

_Static_assert(sizeof(union pool_hook) == sizeof(uint64_t) && MAX_SOURCES <= 1 << 6 &&
                   MAX_COUNTED_HOOKS <= 1 << 7,
               "the widths above");

// This address stands for a pool that is NULL, or that is not an argument of its functions.
#define NAMELESS_POOL UINTPTR_MAX
