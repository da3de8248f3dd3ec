#include "share/util/id_map.h"

#include <string.h>

enum { SMALLEST_BITS = 6 };

void id_map_deinit(struct id_map *map)
{
    table_memory_free(map->entries, map->capacity * sizeof *map->entries);
    *map = (struct id_map){0};
}

void id_map_clear(struct id_map *map)
{
    // A map that one burst has blown up should not be wiped at that size for ever.
    if (map->count * 8 < map->capacity)
        id_map_deinit(map);
    else if (map->count)
        memset(map->entries, 0, map->capacity * sizeof *map->entries);
    map->count = 0;
}

void id_map_grow(struct id_map *map)
{
    struct id_map old = *map;
    map->shift = old.capacity ? old.shift - 1 : 64 - SMALLEST_BITS;
    map->capacity = (size_t)1 << (64 - map->shift);
    map->entries = table_memory_new(map->capacity * sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++) {
        if (old.entries[i].id)
            *id_map_slot(map, old.entries[i].key) = old.entries[i];
    }
    id_map_deinit(&old);
}
