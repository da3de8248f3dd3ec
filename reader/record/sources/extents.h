// Ranges of addresses that do not overlap, and that can be cut anywhere.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

struct extent {
    uint64_t start, end;
    uint64_t stamp, born_us;
    uint32_t origin, flags; // the owner's to use
    size_t *pieces; // how many pieces are left of the extent that was first put
};

typedef VECTOR(struct extent) extent_list;

// Starts zeroed.
struct extents {
    void *tree;
    extent_list cut;
};

void extents_deinit(struct extents *extents);

// Into a gap. `pieces` is NULL in a new one.
void extents_put(struct extents *extents, struct extent extent);

// Takes out all between the two. Each piece must be put back or dropped; the list lasts until the next cut.
const extent_list *extents_cut(struct extents *extents, uint64_t start, uint64_t end);

// True if it was the last piece of its extent.
bool extent_drop(struct extent *piece);

const struct extent *extents_find(const struct extents *extents, uint64_t address);

// Copies of all, by address. The caller frees the list.
extent_list extents_list(const struct extents *extents);
