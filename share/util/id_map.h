// A hash map from 64-bit keys to 32-bit ids. Single keys cannot be removed.
#pragma once

#include "machine.h"
#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

struct id_map_entry {
    uint64_t key;
    uint32_t id; // + 1, so that 0 is empty
} __attribute__((packed, aligned(4)));

// A large map splits into parts that grow separately, so that growing never pauses the reader for long.
enum { ID_MAP_PART_BITS = 4 };

// A zeroed structure is ready for use.
struct id_map {
    struct id_map_entry *entries;
    struct id_map *parts; // replace the entries once the map has split
    size_t count, capacity;
    unsigned shift;
};

enum { ID_NONE = -1U };

void id_map_deinit(struct id_map *map);
void id_map_clear(struct id_map *map);
// Makes room in the part that the key belongs to, and returns that part.
struct id_map *id_map_grow(struct id_map *map, uint64_t key);

// Returns the key's part, which is the map itself unless it has split. Slots are chosen by a different hash,
// so that a part fills evenly.
static inline struct id_map *id_map_part(const struct id_map *map, uint64_t key)
{
    for (uint64_t path = key * 0xff51afd7ed558ccd; unlikely(map->parts); path <<= ID_MAP_PART_BITS)
        map = &map->parts[path >> (64 - ID_MAP_PART_BITS)];
    return (struct id_map *)map;
}

static inline size_t id_map_home(const struct id_map *map, uint64_t key)
{
    return key * 0x9e3779b97f4a7c15 >> map->shift;
}

static inline struct id_map_entry *id_map_slot(const struct id_map *map, uint64_t key)
{
    size_t at = id_map_home(map, key);
    while (map->entries[at].id && map->entries[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

static inline uint32_t id_map_find(const struct id_map *map, uint64_t key)
{
    const struct id_map *part = id_map_part(map, key);
    return part->capacity ? id_map_slot(part, key)->id - 1 : ID_NONE;
}

// Returns the key's id. A key that is new gets `fresh_id`.
static inline uint32_t id_map_intern(struct id_map *map, uint64_t key, uint32_t fresh_id)
{
    struct id_map *part = id_map_part(map, key);
    if (unlikely(part->count * 4 >= part->capacity * 3))
        part = id_map_grow(map, key);
    struct id_map_entry *entry = id_map_slot(part, key);
    if (!entry->id) {
        *entry = (struct id_map_entry){key, fresh_id + 1};
        part->count++;
        map->count += part != map;
    }
    return entry->id - 1;
}

// Uses the map as a set. Returns true if the key is new.
static inline bool id_map_add(struct id_map *map, uint64_t key)
{
    uint32_t fresh_id = (uint32_t)map->count;
    return id_map_intern(map, key, fresh_id) == fresh_id;
}

static inline void id_map_prefetch(const struct id_map *map, uint64_t key)
{
    const struct id_map *part = id_map_part(map, key);
    if (part->capacity)
        machine_prefetch(&part->entries[id_map_home(part, key)]);
}
