// Finds jemalloc's thread caches. To an extent, the freed blocks in them are still in use.
#pragma once

#include "reader/heap/malloc/jemalloc/state.h"

enum block_role {
    BLOCK_USED,
    BLOCK_CACHED,
    BLOCK_OF_CACHE, // a cache's own slots, where the addresses of blocks stay after they were handed out
};

// Sets an enum block_role for each of the result's blocks.
void caches_find(struct jemalloc_heap *heap, uint8_t *roles);
