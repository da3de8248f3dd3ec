// A row of frees, which sums the blocks that have the same bucket, age, reason and free stack.
#pragma once

#include "reader/trace/format.h"
#include "share/util/hash.h"
#include "share/util/id_map.h"

struct free_entry {
    uint64_t alloc; // its bucket, as an index into the allocations
    uint64_t age; // in chunks
    uint64_t reason, free_stack, count, bytes, temporary, lifetimes_us, longest_us;
    uint64_t collections, most_collections; // the sum and the maximum of lifetimes in garbage collections
};

static inline bool is_same_free(const struct free_entry *a, const struct free_entry *b)
{
    return a->alloc == b->alloc && a->age == b->age && a->reason == b->reason &&
           a->free_stack == b->free_stack;
}

// Returns the index of the row in `rows` to which `freed` belongs. If there is none, it records and returns
// `fresh`.
static inline uint32_t free_intern(struct id_map *ids, const struct free_entry *rows,
                                   const struct free_entry *freed, uint32_t fresh)
{
    for (uint64_t key = hash_pair(freed->alloc << 32 ^ freed->age, freed->free_stack << 8 | freed->reason);;
         key++) {
        uint32_t id = id_map_intern(ids, key, fresh);
        if (id == fresh || is_same_free(&rows[id], freed))
            return id;
    }
}

static inline struct free_entry empty_free_like(const struct free_entry *freed)
{
    return (struct free_entry){freed->alloc, freed->age, freed->reason, freed->free_stack};
}

static inline void free_add(struct free_entry *sum, const struct free_entry *freed)
{
    sum->count += freed->count;
    sum->bytes += freed->bytes;
    sum->temporary += freed->temporary;
    sum->lifetimes_us += freed->lifetimes_us;
    sum->longest_us = MAXIMUM(sum->longest_us, freed->longest_us);
    sum->collections += freed->collections;
    sum->most_collections = MAXIMUM(sum->most_collections, freed->most_collections);
}

// Fills in a table's row from the column FREE_AGE on. At age 0, the count and the bytes are stored as
// differences from those of the allocations, which they usually equal.
static inline void free_to_row(const struct free_entry *freed, uint64_t allocated_count,
                               uint64_t allocated_bytes, uint64_t *row)
{
    row[FREE_AGE] = freed->age;
    row[FREE_REASON] = freed->reason;
    row[FREE_STACK] = freed->free_stack;
    row[FREE_COUNT] = freed->age ? freed->count : allocated_count - freed->count;
    row[FREE_BYTES] = freed->age ? freed->bytes : allocated_bytes - freed->bytes;
    row[FREE_TEMPORARY] = freed->temporary;
    row[FREE_LONGEST] = freed->longest_us;
    row[FREE_OTHER_LIFETIMES] = freed->lifetimes_us - freed->longest_us;
    row[FREE_COLLECTIONS] = freed->collections;
    row[FREE_MOST_COLLECTIONS] = freed->most_collections;
}
