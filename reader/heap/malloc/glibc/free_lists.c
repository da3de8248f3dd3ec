#include "reader/heap/malloc/glibc/free_lists.h"

static uint64_t bin_of(uint64_t chunk_size)
{
    enum { LARGEST_SMALL = SMALLEST_CHUNK + (SMALL_BINS - 1) * CHUNK_ALIGNMENT };
    if (chunk_size <= LARGEST_SMALL)
        return (chunk_size - SMALLEST_CHUNK) / CHUNK_ALIGNMENT;
    return SMALL_BINS + (uint64_t)(__builtin_clzll(LARGEST_SMALL) - __builtin_clzll(chunk_size));
}

uint32_t free_lists_block_at(const struct free_lists *lists, uint64_t address)
{
    uint32_t id = block_index_find(&lists->index, address);
    return id != ID_NONE && lists->index.blocks[id].start == address && !lists->listings[id] ? id : ID_NONE;
}

static uint32_t block_of_bin(const struct free_lists *lists, uint64_t address, unsigned bin)
{
    uint32_t id = free_lists_block_at(lists, address);
    return id != ID_NONE && bin_of((uint64_t)lists->index.blocks[id].size + CHUNK_OVERHEAD) == bin ? id
                                                                                                   : ID_NONE;
}

bool free_lists_follow(struct free_lists *lists, uint64_t link, unsigned bin, enum listing listing)
{
    // A fastbin links chunks, and a cache links blocks.
    uint64_t bias = listing == IN_FASTBIN ? CHUNK_HEADER : 0;
    for (uint32_t id = block_of_bin(lists, link + bias, bin); link;) {
        if (id == ID_NONE)
            return false;
        lists->listings[id] = (uint8_t)listing;
        vector_push(&lists->listed, id);
        uint64_t address = link + bias, word = space_word(lists->heap->space, address);
        link = chunk_unmix(word, address);
        id = block_of_bin(lists, link + bias, bin);
        if (link && id == ID_NONE)
            id = block_of_bin(lists, (link = word) + bias, bin);
    }
    return true;
}

void free_lists_init(struct free_lists *lists, struct glibc_heap *heap)
{
    *lists = (struct free_lists){heap, .listings = must_calloc(heap->result->block_count, 1)};
    block_index_init(&lists->index, heap->result->blocks, (uint32_t)heap->result->block_count);
    vector_for_each(arena, &heap->arenas) {
        for (unsigned bin = 0; bin < FASTBIN_COUNT; bin++) {
            lists->listed.count = 0;
            if (!free_lists_follow(lists, arena->fastbins[bin], bin, IN_FASTBIN))
                heap_note_damage(heap->result, arena->state.start,
                                 "an arena's list of freed blocks is broken");
        }
    }
}

void free_lists_deinit(struct free_lists *lists)
{
    block_index_deinit(&lists->index);
    vector_deinit(&lists->listed);
    free(lists->listings);
}
