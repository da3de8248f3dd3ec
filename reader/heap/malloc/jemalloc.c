#include "reader/heap/malloc/jemalloc.h"

enum { BASE_ALIGNMENT = 2 << 20, EXTENT_ALIGNMENT = 64 };

struct extent {
    uint64_t bits, address, size;
};

// jemalloc's own structures lie in mappings that start with this.
struct base_block {
    uint64_t size, next;
    struct extent unused; // the rest of the mapping
};

static bool is_base_block(const struct base_block *block, uint64_t at, const struct region *region)
{
    return block->size && block->size % BASE_ALIGNMENT == 0 && block->size <= region->end - at &&
           block->next % BASE_ALIGNMENT == 0 && block->unused.size < block->size &&
           block->unused.address + block->unused.size == at + block->size;
}

// Other structures there may point to a block of the program's, as its extent hooks are.
static void add_extents(struct space *space, uint64_t at, uint64_t end, span_list *words)
{
    for (const struct piece *piece; at < end && (piece = space_next_piece(space, at, end)); at = piece->end) {
        for (uint64_t place = piece->start; place < piece->end; place += EXTENT_ALIGNMENT) {
            struct extent extent;
            uint64_t word = place + offsetof(struct extent, address);
            memcpy(&extent, piece->words + (place - piece->start) / WORD_SIZE, sizeof extent);
            if (extent.address && extent.size >= MACHINE_PAGE_SIZE)
                spans_add(words, word, word + WORD_SIZE);
        }
    }
}

void jemalloc_find_extent_pointers(struct space *space, span_list *words)
{
    vector_for_each(region, &space->regions) {
        if (!region_is_anonymous_data(region) || region->flags & REGION_NO_POINTERS)
            continue;
        for (uint64_t at = ROUND_UP(region->start, BASE_ALIGNMENT); at < region->end; at += BASE_ALIGNMENT) {
            struct base_block block;
            if (space_read(space, at, &block, sizeof block) && is_base_block(&block, at, region))
                add_extents(space, at, block.unused.address, words);
        }
    }
}
