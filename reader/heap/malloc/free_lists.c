#include "reader/heap/malloc/free_lists.h"

enum { CACHE_BINS = 64, LARGEST_CACHE = 760 };

// A thread's cache is a block itself: a count for each bin, and then each bin's first block.
static const struct cache_layout {
    uint64_t block_size;
    unsigned count_size, heads_at; // a count size of 0 where the counts are of the places left
} cache_layouts[] = {
    {584, 1, CACHE_BINS}, // glibc 2.26
    {648, 2, 2 * CACHE_BINS}, // 2.30
    {LARGEST_CACHE, 0, 2 * (CACHE_BINS + 12)}, // 2.42
};

struct lists {
    struct heap *heap;
    struct space *space;
    struct block_index index;
    uint8_t *listings;
    VECTOR(uint32_t) listed;
};

static uint32_t block_of_bin(const struct lists *lists, uint64_t address, unsigned bin)
{
    uint32_t id = block_index_find(&lists->index, address);
    const struct heap_block *block = id == ID_NONE ? NULL : &lists->heap->blocks[id];
    uint64_t size = SMALLEST_CHUNK + (uint64_t)bin * CHUNK_ALIGNMENT - CHUNK_OVERHEAD;
    return block && block->start == address && block->size == size && !lists->listings[id] ? id : ID_NONE;
}

// Links point `bias` bytes before a block. False if the list is broken.
static bool follow(struct lists *lists, uint64_t link, uint64_t bias, unsigned bin, enum listing listing)
{
    for (uint32_t id = block_of_bin(lists, link + bias, bin); link;) {
        if (id == ID_NONE)
            return false;
        lists->listings[id] = (uint8_t)listing;
        vector_push(&lists->listed, id);
        uint64_t address = link + bias, word = space_word(lists->space, address);
        link = chunk_unmix(word, address);
        id = block_of_bin(lists, link + bias, bin);
        if (link && id == ID_NONE)
            id = block_of_bin(lists, (link = word) + bias, bin);
    }
    return true;
}

// libc's own thread-local data is among the first below the thread pointer, after the program's.
static bool is_in_thread_local_data(struct space *space, uint64_t value)
{
    enum { REACH = 64 << 10 };
    vector_for_each(thread, &space->threads) {
        uint64_t word, top = thread->thread_pointer;
        for (uint64_t at = top - WORD_SIZE; top - at <= REACH && at != thread->sp; at -= WORD_SIZE) {
            if (!space_read(space, at, &word, sizeof word))
                break;
            if (word == value)
                return true;
        }
    }
    return false;
}

// Any block of a cache's size whose lists agree with its counts is one. If a thread has it as its own,
// they may differ by the block that it was just moving; more than that is damage.
static void try_cache(struct lists *lists, uint64_t address, const struct cache_layout *layout)
{
    uint8_t bytes[LARGEST_CACHE];
    uint64_t heads[CACHE_BINS], difference = 0, counted = 0;
    space_read(lists->space, address, bytes, layout->block_size);
    memcpy(heads, bytes + layout->heads_at, sizeof heads);
    for (unsigned bin = 0; bin < CACHE_BINS; bin++) {
        if (heads[bin] && block_of_bin(lists, heads[bin], bin) == ID_NONE)
            return;
    }
    bool is_whole = true;
    lists->listed.count = 0;
    for (unsigned bin = 0; bin < CACHE_BINS; bin++) {
        uint64_t before = lists->listed.count, count = 0;
        is_whole &= follow(lists, heads[bin], 0, bin, IN_THREAD_CACHE);
        memcpy(&count, bytes + (size_t)bin * layout->count_size, layout->count_size);
        uint64_t length = lists->listed.count - before;
        difference += MAXIMUM(length, count) - MINIMUM(length, count);
        counted += count && length;
    }
    if (!lists->listed.count || (is_whole && !difference))
        return;
    bool is_owned = is_in_thread_local_data(lists->space, address);
    if (is_owned && is_whole && (difference == 1 || !layout->count_size))
        return;
    if (is_owned && counted)
        heap_note_damage(lists->heap, address, "a thread's list of freed blocks is broken");
    vector_for_each(id, &lists->listed)
        lists->listings[*id] = NOT_LISTED;
}

void free_lists_find(struct heap *heap, struct space *space, uint8_t *listings)
{
    struct lists lists = {heap, space, .listings = listings};
    block_index_init(&lists.index, heap->blocks, (uint32_t)heap->block_count);
    vector_for_each(arena, &heap->arenas) {
        for (unsigned bin = 0; bin < FASTBIN_COUNT; bin++) {
            lists.listed.count = 0;
            if (!follow(&lists, arena->fastbins[bin], CHUNK_HEADER, bin, IN_FASTBIN))
                heap_note_damage(heap, arena->state.start, "an arena's list of freed blocks is broken");
        }
    }
    for (size_t i = 0; i < heap->block_count; i++) {
        for (const struct cache_layout *layout = cache_layouts;
             layout < cache_layouts + LENGTH(cache_layouts); layout++) {
            if (heap->blocks[i].size == layout->block_size && !listings[i])
                try_cache(&lists, heap->blocks[i].start, layout);
        }
    }
    block_index_deinit(&lists.index);
    vector_deinit(&lists.listed);
}
