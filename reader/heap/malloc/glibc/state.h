// The state that the steps of a walk over glibc's heap share.
#pragma once

#include "reader/heap/heap.h"
#include "reader/heap/malloc/glibc/chunks.h"

struct glibc_heap {
    struct heap *result;
    struct space *space;
    arena_list arenas;
    VECTOR(struct segment) segments;
    block_list found; // the blocks of all segments, including those in fastbins and thread caches

    // These are left for the checks of an unknown version.
    bool knows_mapped_count, has_unknown_cache;
};
