// Gives trace ids to origins: what the blocks have in common that are summed up together.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/id_map.h"

struct origin_facts {
    uint32_t stack, thread, size_class, source, is_realloc, group;
};

// Starts zeroed.
struct origins {
    struct id_map ids; // by any key that stands for the facts
    VECTOR(uint32_t) groups; // by id, as far as the last that has one
    uint32_t count;
    struct table_writer unwritten;
};

void origins_deinit(struct origins *origins);

// The stack's hash is already random, and the rest is spread over all its bits. `variety` has 16 bits.
static inline uint64_t origin_key(uint64_t stack_hash, uint32_t thread, uint64_t size, uint64_t variety)
{
    return stack_hash + ((uint64_t)thread << 24 | variety << 8 | size_class_of(size)) * 0xc2b2ae3d27d4eb4f;
}

// `key` is not known yet. ID_NONE at the limit.
uint32_t origins_define(struct origins *origins, uint64_t key, const struct origin_facts *facts);

// Finds or defines it, where there is no cheaper key.
uint32_t origins_intern(struct origins *origins, const struct origin_facts *facts);

static inline uint32_t origins_group(const struct origins *origins, uint32_t id)
{
    return id < origins->groups.count ? origins->groups.items[id] : FRAME_NONE;
}
