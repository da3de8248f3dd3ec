// A tree of address ranges that do not overlap and can be split anywhere, as mappings can.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

struct extent {
    uint64_t start, end;
    uint64_t stamp, allocated_us;
    uint64_t caller; // the code that mapped it or made it usable; 0 if that was not seen
    uint32_t bucket, flags; // for the owner's use
    size_t *pieces; // a count, shared by all pieces of the original extent, of those that are left
};

typedef VECTOR(struct extent) extent_list;

// A zeroed structure is ready for use.
struct extents {
    void *tree;
    extent_list cut;
};

void extents_deinit(struct extents *extents);

// The extent must not overlap another. `pieces` is NULL in a new extent.
void extents_put(struct extents *extents, struct extent extent);

// Removes and returns everything between `start` and `end`. The caller must put back or drop each piece. The
// list is valid until the next cut.
const extent_list *extents_cut(struct extents *extents, uint64_t start, uint64_t end);

// Returns true if this was the last piece of its extent.
bool extent_drop(struct extent *piece);

const struct extent *extents_find(const struct extents *extents, uint64_t address);

// Returns copies of all extents, by address. The caller frees the list.
extent_list extents_list(const struct extents *extents);
