// Decides which words point to which blocks. A plain pointer is an aligned word that points into a block or
// to its end. A pointer may also be unaligned, or have a tag in its top 17 bits. Other data takes those forms
// much more often, so they count only where that is unlikely to be chance.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/space.h"

struct pointer {
    uint64_t place;
    uint32_t target, target_offset; // as in struct edge
};

struct pointer_finder;

struct pointer_finder *pointer_finder_new(const struct block_index *index);
void pointer_finder_free(struct pointer_finder *finder);

// Returns the pointers that end in the piece, by place. They are valid until the next call. A pointer may
// start in the piece before.
const struct pointer *pointer_finder_search(struct pointer_finder *finder, const struct piece *piece,
                                            size_t *count);

// Returns the block that a word at this place holds, or ID_NONE. The place of a register is 0.
uint32_t pointer_target(const struct block_index *index, uint64_t word, uint64_t place);
