// A bump allocator over static memory, which malloc never sees.
#pragma once

#include "target.h"

struct region {
    size_t used;
    char memory[1 << 20];
};

static inline void *region_bump(struct region *region, size_t size)
{
    CHECK(size <= sizeof region->memory - region->used);
    region->used += size;
    return region->memory + region->used - size;
}
