// Follows the program's address space, for the mmap and brk sources.
#pragma once

#include "reader/record/sources/extents.h"
#include "reader/record/sources/layers.h"
#include "reader/trace/writer/catalogue.h"
#include "share/util/proc.h"

// The flags of an extent in `mapped`.
enum {
    EXTENT_RESERVED = 1, // PROT_NONE
    EXTENT_FILE = 2,
    EXTENT_SHARED = 4,
    EXTENT_STACK = 8,
    EXTENT_ALLOCATOR = 16,
    EXTENT_OLDER = 32, // than the recording, so that its purpose is not known
};

// Starts zeroed. An extent that is not counted has the origin ID_NONE.
struct mappings {
    struct extents mapped;
    struct extents heaps; // what the allocator's heaps grew by
    struct extents given_back; // of an arena, which can take it back without a system call
};

// What a record is taken with. A layer is NULL where it is not tracked.
struct mapping_books {
    struct catalogue *catalogue;
    struct origins *origins;
    struct layer *mmap, *brk;
    uint32_t thread;
    uint64_t now_us;
};

// Leaves it as if zeroed.
void mappings_deinit(struct mappings *mappings);

// Notes the reservations that exist already, which the program may make usable later.
void mappings_seed(struct mappings *mappings, const struct memory_map *map);

// False if the record makes no sense.
bool mappings_take(struct mappings *mappings, const struct mapping_books *books,
                   const struct wire_mapping *record);

// After an exec.
void mappings_release_all(struct mappings *mappings, const struct mapping_books *books);
