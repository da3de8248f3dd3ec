// Finds the live block that contains a range of addresses, in any of several sources. The search is quick
// when it fails, as it does for every object of an interpreter that maps its own arenas.
#pragma once

#include "reader/record/sources/blocks.h"
#include "share/protocol/sources.h"

enum { CONTAINER_REGIONS = 1 << 16 };

struct containers {
    struct contained_source {
        struct blocks *blocks; // its tracker's table; NULL for a source that is not searched
        uint64_t size_classes; // has a bit for each size class that has been in `cells`
        unsigned last_class; // the size class of the last match
    } sources[MAX_SOURCES];
    // Holds the address of each large block in its size field, by source, size class and rounded address.
    struct blocks cells;
    uint32_t region_counts[CONTAINER_REGIONS]; // how many blocks touch the regions that share each entry
};

void containers_init(struct containers *containers);
void containers_deinit(struct containers *containers);

void containers_add(struct containers *containers, enum source source, const struct block *block);
void containers_remove(struct containers *containers, enum source source, const struct block *block);

// Returns the block of this source that contains `inner`, or NULL. A small block is found only if both start
// at the same address.
const struct block *containers_find(struct containers *containers, enum source source,
                                    const struct block *inner);

static inline bool block_contains(const struct block *outer, const struct block *inner)
{
    return inner->size <= outer->size &&
           inner->address - outer->address <= (uint64_t)outer->size - inner->size;
}
