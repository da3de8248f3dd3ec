// Follows the program's address space, for the mmap and brk sources.
#pragma once

#include "reader/record/catalogue.h"
#include "reader/record/layers.h"
#include "reader/record/spans.h"
#include "share/util/proc.h"

// The flags of a span in `mapped`.
enum {
    SPAN_RESERVED = 1, // PROT_NONE
    SPAN_FILE = 2,
    SPAN_SHARED = 4,
    SPAN_STACK = 8,
    SPAN_ALLOCATOR = 16,
    SPAN_OLDER = 32, // than the recording, so that its purpose is not known
};

// Starts zeroed. A span that is not counted has the origin ID_NONE.
struct mappings {
    struct spans mapped;
    struct spans heaps; // what the allocator's heaps grew by
    struct spans given_back; // of an arena, which can take it back without a system call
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
