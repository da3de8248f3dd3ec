// Names the C++ type of a block whose first word points to a vtable. A name is taken only from a
// module's read-only data, so none of the program's own data can get into it.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/space.h"
#include "share/util/string_pool.h"

struct types {
    struct space *space;
    const struct heap_block *blocks;
    uint32_t count, next;
    uint32_t *of_block; // each block's type, as an id in `names`; 0 for none
    struct string_pool names;
    struct id_map by_vtable;
    VECTOR(uint64_t) vtables; // those that gave a name
    range_list module_data;
};

void types_init(struct types *types, struct space *space, const struct heap_block *blocks, uint32_t count);
void types_deinit(struct types *types);

// Pieces must come in order of address.
void types_take_piece(struct types *types, const struct piece *piece);
