// A hash map from 64-bit keys to 32-bit ids, which only grows.
#pragma once

#include "machine.h"
#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

struct id_map_entry {
    uint64_t key;
    uint32_t id; // + 1, so that 0 is empty
} __attribute__((packed, aligned(4)));

// Starts zeroed.
struct id_map {
    struct id_map_entry *entries;
    size_t count, capacity;
    unsigned shift;
};

enum { ID_NONE = -1U };

void id_map_deinit(struct id_map *map);
void id_map_clear(struct id_map *map);
void id_map_grow(struct id_map *map);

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
    return map->capacity ? id_map_slot(map, key)->id - 1 : ID_NONE;
}

// Returns the key's id. A key that is new gets `fresh_id`.
static inline uint32_t id_map_intern(struct id_map *map, uint64_t key, uint32_t fresh_id)
{
    if (unlikely(map->count * 4 >= map->capacity * 3))
        id_map_grow(map);
    struct id_map_entry *entry = id_map_slot(map, key);
    if (!entry->id) {
        *entry = (struct id_map_entry){key, fresh_id + 1};
        map->count++;
    }
    return entry->id - 1;
}

static inline void id_map_prefetch(const struct id_map *map, uint64_t key)
{
    if (map->capacity)
        machine_prefetch(&map->entries[id_map_home(map, key)]);
}
