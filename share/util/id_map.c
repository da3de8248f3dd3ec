#include "share/util/id_map.h"

#include <string.h>

enum { SMALLEST_BITS = 6, LARGEST_BITS = 20, PARTS = 1 << ID_MAP_PART_BITS };

void id_map_deinit(struct id_map *map)
{
    for (size_t i = 0; map->parts && i < PARTS; i++)
        id_map_deinit(&map->parts[i]);
    free(map->parts);
    table_memory_free(map->entries, map->capacity * sizeof *map->entries);
    *map = (struct id_map){0};
}

void id_map_clear(struct id_map *map)
{
    // A map that grew in one burst is freed, so that it is not cleared at that size ever after.
    if (map->parts || map->count * 8 < map->capacity)
        id_map_deinit(map);
    else if (map->count)
        memset(map->entries, 0, map->capacity * sizeof *map->entries);
    map->count = 0;
}

// Returns a table that is at most half full with `count` keys.
static struct id_map table_for(size_t count)
{
    unsigned bits = SMALLEST_BITS;
    while ((size_t)1 << bits < 2 * count)
        bits++;
    size_t capacity = (size_t)1 << bits;
    return (struct id_map){table_memory_new(capacity * sizeof(struct id_map_entry)), .count = count,
                           .capacity = capacity, .shift = 64 - bits};
}

// The parts are sized beforehand. Keys move in the order of their slots, and would pile up in a part that is
// too small.
static void split(struct id_map *map, struct id_map *full, const struct id_map *old)
{
    *full = (struct id_map){.parts = must_calloc(PARTS, sizeof *full), .count = old->count};
    for (size_t i = 0; i < old->capacity; i++) {
        if (old->entries[i].id)
            id_map_part(map, old->entries[i].key)->count++;
    }
    for (size_t i = 0; i < PARTS; i++)
        full->parts[i] = table_for(full->parts[i].count);
}

struct id_map *id_map_grow(struct id_map *map, uint64_t key)
{
    struct id_map *full = id_map_part(map, key), old = *full;
    if (old.capacity < (size_t)1 << LARGEST_BITS)
        *full = table_for(old.count);
    else
        split(map, full, &old);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.entries[i].id)
            *id_map_slot(id_map_part(map, old.entries[i].key), old.entries[i].key) = old.entries[i];
    }
    id_map_deinit(&old);
    return id_map_part(map, key);
}
