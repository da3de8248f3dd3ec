// Finds what holds each block of a still heap: a path from a variable, through members and containers.
#pragma once

#include "reader/heap/holders/groups.h"
#include "reader/heap/holders/native/places.h"
#include "reader/heap/holders/paths.h"
#include "reader/heap/holders/scripts/scripts.h"

// A zeroed structure may be deinitialised.
struct holders {
    struct places places; // to be filled in before the program's memory is released
    struct scripts scripts; // likewise
    struct steps steps;
    struct holder_graph graph;
    struct paths paths;
};

// Reads the modules' files, but not the program's memory. Adds a note to the space where the answer is
// partial. Unless the scan has kept chains, it frees the edges of both graphs, except the lost blocks'.
void holders_find(struct holders *holders, struct graph *scanned, const struct groups *groups,
                  const struct types *types, struct space *space);
void holders_deinit(struct holders *holders);

// Returns the position of a block, whose path is NO_STEPS if nothing holds it.
static inline const struct position *holders_position(const struct holders *holders, uint32_t block)
{
    return &holders->paths.positions.items[holders->paths.position_of[block]];
}
