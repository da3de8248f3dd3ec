// Tracks the program's address space, for the sources "mmap" and "brk".
#pragma once

#include "reader/record/sources/extents.h"
#include "reader/record/sources/layers.h"
#include "reader/trace/writer/intern_tables.h"
#include "share/linux/proc.h"
#include "share/protocol/control.h"

// The flags of an extent in `mapped`.
enum {
    EXTENT_RESERVED = 1, // PROT_NONE
    EXTENT_FILE = 2,
    EXTENT_SHARED = 4,
    EXTENT_STACK = 8,
    EXTENT_ALLOCATOR = 16,
    EXTENT_OLDER = 32, // mapped before the recording, so its use is not known
};

// A zeroed structure is ready for use. An extent that is not counted has the bucket ID_NONE.
struct mappings {
    struct extents mapped;
    struct extents heaps; // what the allocator's heaps grew by
    struct extents given_back; // returned by an arena, which can reuse it without a system call
};

// The parts of the decoder that a mapping record needs. A layer is NULL if it is not tracked.
struct mapping_context {
    struct intern_tables *intern_tables;
    struct buckets *buckets;
    struct layer *mmap, *brk;
    uint32_t thread;
    uint64_t now_us;
};

// Leaves the structure zeroed, and so ready for use again.
void mappings_deinit(struct mappings *mappings);

// Notes the reservations that exist already, which the program may make usable later.
void mappings_seed(struct mappings *mappings, const struct memory_map *map);
void mappings_seed_range(struct mappings *mappings, struct reserved_range range);

// Returns false if the record is invalid.
bool mappings_take(struct mappings *mappings, const struct mapping_context *context,
                   const struct wire_mapping *record);

// Frees all mappings, after an exec.
void mappings_free_all(struct mappings *mappings, const struct mapping_context *context);

// Stops counting all mappings, after a gap, but remembers what they are used for. Returns how many there
// were.
uint64_t mappings_untrack_all(struct mappings *mappings, const struct mapping_context *context);
