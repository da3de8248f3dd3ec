// Gives trace ids to buckets. A bucket is what a set of blocks have in common: stack, thread, size class,
// source and group.
#pragma once

#include "reader/trace/buffer.h"
#include "share/util/id_map.h"

struct bucket_fields {
    uint32_t stack, thread, size_class, source, is_realloc, group;
};

// A zeroed structure is ready for use.
struct buckets {
    struct id_map ids; // by any key that identifies the fields
    VECTOR(uint32_t) groups; // each bucket's group, up to the last bucket that has one
    uint32_t count;
    struct table_writer pending;
};

void buckets_deinit(struct buckets *buckets);

// The stack's hash is already random, so only the other fields need mixing. `variety` has 16 bits.
static inline uint64_t bucket_key(uint64_t stack_hash, uint32_t thread, uint64_t size, uint64_t variety)
{
    return stack_hash + ((uint64_t)thread << 24 | variety << 8 | size_class_of(size)) * 0xc2b2ae3d27d4eb4f;
}

// Defines a bucket under a key that is not in use yet. Returns ID_NONE if there are too many buckets.
uint32_t buckets_define(struct buckets *buckets, uint64_t key, const struct bucket_fields *fields);

// Finds or defines a bucket, for callers that have no cheaper key than a hash of its fields.
uint32_t buckets_intern(struct buckets *buckets, const struct bucket_fields *fields);

static inline uint32_t buckets_group(const struct buckets *buckets, uint32_t id)
{
    return id < buckets->groups.count ? buckets->groups.items[id] : FRAME_NONE;
}
