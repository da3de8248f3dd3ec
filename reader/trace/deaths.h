// A row of deaths: the blocks of one origin and age that ended in the same way, summed.
#pragma once

#include "reader/trace/format.h"
#include "share/util/hash.h"
#include "share/util/id_map.h"

struct death_entry {
    uint64_t birth; // its origin, as an index into the births
    uint64_t age; // in chunks
    uint64_t manner, releaser, count, bytes, temporary, lifetimes_us, longest_us;
    uint64_t collections, most_collections; // the same two, in runs of a collector
};

static inline bool is_same_death(const struct death_entry *a, const struct death_entry *b)
{
    return a->birth == b->birth && a->age == b->age && a->manner == b->manner && a->releaser == b->releaser;
}

// The index in `rows` of the one that `death` belongs to. If `ids` knows none, it gets `fresh`.
static inline uint32_t death_intern(struct id_map *ids, const struct death_entry *rows,
                                    const struct death_entry *death, uint32_t fresh)
{
    for (uint64_t key = hash_pair(death->birth << 32 ^ death->age, death->releaser << 8 | death->manner);;
         key++) {
        uint32_t id = id_map_intern(ids, key, fresh);
        if (id == fresh || is_same_death(&rows[id], death))
            return id;
    }
}

static inline struct death_entry empty_death_like(const struct death_entry *death)
{
    return (struct death_entry){death->birth, death->age, death->manner, death->releaser};
}

static inline void death_add(struct death_entry *sum, const struct death_entry *death)
{
    sum->count += death->count;
    sum->bytes += death->bytes;
    sum->temporary += death->temporary;
    sum->lifetimes_us += death->lifetimes_us;
    sum->longest_us = MAXIMUM(sum->longest_us, death->longest_us);
    sum->collections += death->collections;
    sum->most_collections = MAXIMUM(sum->most_collections, death->most_collections);
}

// Fills in a table's row, from its age on. At age 0, the count and the bytes are stored as differences from
// the births', which they mostly equal.
static inline void death_to_row(const struct death_entry *death, uint64_t born_count, uint64_t born_bytes,
                                uint64_t *row)
{
    row[DEATH_AGE] = death->age;
    row[DEATH_MANNER] = death->manner;
    row[DEATH_RELEASER] = death->releaser;
    row[DEATH_COUNT] = death->age ? death->count : born_count - death->count;
    row[DEATH_BYTES] = death->age ? death->bytes : born_bytes - death->bytes;
    row[DEATH_TEMPORARY] = death->temporary;
    row[DEATH_LONGEST] = death->longest_us;
    row[DEATH_OTHER_LIFETIMES] = death->lifetimes_us - death->longest_us;
    row[DEATH_COLLECTIONS] = death->collections;
    row[DEATH_MOST_COLLECTIONS] = death->most_collections;
}
