// Lists the heap's blocks that an allocator may discard all at once, by arena. Frees do not come here, so
// that they cost no more: an entry counts only while the very block that it was made for is live.
#pragma once

#include "reader/record/sources/pools.h"
#include "reader/record/sources/tracker.h"

// A zeroed structure is ready for use.
struct arenas {
    struct pools members;
    struct blocks entries; // a copy of each member, whose size is 1 once a sweep has missed the block
    size_t count, sweep_at; // `sweep_at` is 0 until the tables are made
};

void arenas_deinit(struct arenas *arenas);

// Makes the live block at this address a member of the arena, and of no other. `arena` is not 0.
void arenas_enter(struct arenas *arenas, struct tracker *heap, uint64_t arena, uint64_t address);

// Removes the block from its arena, and returns that, or 0.
uint64_t arenas_leave(struct arenas *arenas, const struct block *block);

// Frees the members that were allocated before `before_us`.
void arenas_reset(struct arenas *arenas, struct tracker *heap, uint64_t arena, uint64_t before_us,
                  uint64_t now_us);
