#include "reader/heap/malloc/glibc/thread_caches.h"

#include "reader/arch/threads.h"
#include "reader/heap/control_blocks.h"

enum { MOST_BINS = SMALL_BINS + 12, LARGEST_CACHE = MOST_BINS * (2 + WORD_SIZE) };

// A cache holds a count for each bin, and then each bin's first block.
static const struct cache_layout {
    unsigned bins, count_size;
    bool counts_room; // for how many more blocks the bin has room, rather than how many it has
} cache_layouts[] = {
    {MOST_BINS, 2, true}, // glibc 2.42
    {SMALL_BINS, 2}, // 2.30
    {SMALL_BINS, 1}, // 2.26
};

// In the order of how well a block fits a layout.
enum fit { FIT_NONE, FIT_BROKEN, FIT_DRAINING, FIT_EMPTY, FIT_CHANGING, FIT_WHOLE };

static uint64_t size_of(const struct cache_layout *layout)
{
    return (uint64_t)layout->bins * (layout->count_size + WORD_SIZE);
}

static uint64_t median(uint64_t a, uint64_t b, uint64_t c)
{
    return MAXIMUM(MINIMUM(a, b), MINIMUM(MAXIMUM(a, b), c));
}

// Marks the blocks of the lists, and compares those with the counts. They differ by one block while the
// thread moves that block.
static enum fit try_layout(struct free_lists *lists, const uint8_t *bytes, const struct cache_layout *layout)
{
    uint64_t heads[MOST_BINS], counts[MOST_BINS] = {0}, lengths[MOST_BINS] = {0}, difference = 0,
                               agreeing = 0;
    bool is_whole = true, is_out_of_order = false;
    memcpy(heads, bytes + (size_t)layout->bins * layout->count_size, (size_t)layout->bins * WORD_SIZE);
    for (unsigned bin = 0; bin < layout->bins; bin++) {
        size_t before = lists->listed.count;
        is_whole &= free_lists_follow(lists, heads[bin], bin, IN_THREAD_CACHE);
        lengths[bin] = lists->listed.count - before;
        if (heads[bin] && !lengths[bin])
            return FIT_NONE;
        memcpy(&counts[bin], bytes + (size_t)bin * layout->count_size, layout->count_size);
    }
    // The last bins are the last that an ending thread empties, without updating their counts.
    const uint64_t *room = counts + layout->bins - 3, *held = lengths + layout->bins - 3;
    uint64_t limit = median(room[0] + held[0], room[1] + held[1], room[2] + held[2]);
    for (unsigned bin = 0; bin < layout->bins; bin++) {
        uint64_t count = layout->counts_room ? limit - counts[bin] : counts[bin];
        difference += count == lengths[bin]                                    ? 0
                      : count - lengths[bin] == 1 || lengths[bin] - count == 1 ? 1
                                                                               : 2;
        agreeing += count && lengths[bin];
        is_out_of_order |= lengths[bin] > count || (count != lengths[bin] && agreeing > (lengths[bin] != 0));
    }
    if (!is_whole || difference > 1)
        return !agreeing ? FIT_NONE : is_whole && !is_out_of_order ? FIT_DRAINING : FIT_BROKEN;
    return !lists->listed.count ? FIT_EMPTY : difference ? FIT_CHANGING : FIT_WHOLE;
}

// Takes the block for a cache if it fits some layout at least as well as `wanted`. Returns its best fit.
static enum fit try_cache(struct free_lists *lists, uint32_t id, enum fit wanted)
{
    struct heap_block *block = &lists->heap->result->blocks[id];
    uint8_t bytes[LARGEST_CACHE];
    enum fit best = FIT_NONE;
    if (block->size < size_of(&cache_layouts[LENGTH(cache_layouts) - 1]))
        return FIT_NONE;
    space_read(lists->heap->space, block->start, bytes, sizeof bytes);
    for (size_t i = 0; i < LENGTH(cache_layouts); i++) {
        lists->listed.count = 0;
        enum fit fit =
            block->size < size_of(&cache_layouts[i]) ? FIT_NONE : try_layout(lists, bytes, &cache_layouts[i]);
        best = MAXIMUM(best, fit);
        if (fit >= wanted && fit != FIT_EMPTY)
            break;
        vector_for_each(listed, &lists->listed)
            lists->listings[*listed] = NOT_LISTED;
    }
    // After a fork, the child still has the caches of the other threads, and nothing points to those.
    block->is_root |= best >= wanted && (best != FIT_EMPTY || wanted == FIT_EMPTY);
    return best;
}

// glibc's own thread-local data takes some 150 bytes. In a static program it is at the ends of a larger
// block.
enum { END_SIZE = 1024 };

struct local_words {
    uint64_t words[2 * END_SIZE / WORD_SIZE];
    size_t count;
};

static struct local_words read_ends(struct space *space, struct range data)
{
    struct local_words local = {0};
    uint64_t start = ROUND_UP(data.start, WORD_SIZE), end = MAXIMUM(ROUND_DOWN(data.end, WORD_SIZE), start);
    uint64_t first = MINIMUM(end - start, END_SIZE), last = MINIMUM(end - start - first, END_SIZE);
    space_read(space, start, local.words, first);
    space_read(space, end - last, local.words + first / WORD_SIZE, last);
    local.count = (first + last) / WORD_SIZE;
    return local;
}

// glibc's thread-local data is that which also names the thread's arena.
static void search_local_data(struct free_lists *lists, const struct id_map *arenas, struct range data)
{
    enum { SMALLEST_SUSPECT = 400 };
    struct local_words local = read_ends(lists->heap->space, data);
    bool names_arena = false, has_cache = false, has_suspect = false;
    for (size_t i = 0; i < local.count; i++)
        names_arena |= id_map_find(arenas, local.words[i]) != ID_NONE;
    for (size_t i = 0; i < local.count && names_arena; i++) {
        uint32_t id = free_lists_block_at(lists, local.words[i]);
        enum fit fit = id == ID_NONE ? FIT_NONE : try_cache(lists, id, FIT_EMPTY);
        if (fit == FIT_BROKEN || fit == FIT_DRAINING)
            heap_note_damage(lists->heap->result, local.words[i],
                             "a thread's list of freed blocks is broken");
        has_cache |= fit >= FIT_EMPTY;
        has_suspect |= id != ID_NONE && lists->index.blocks[id].size >= SMALLEST_SUSPECT;
    }
    lists->heap->has_unknown_cache |= has_suspect && !has_cache;
}

static void search_threads(struct free_lists *lists)
{
    struct space *space = lists->heap->space;
    struct byte_source memory = space_bytes(space);
    AUTO(id_map) arenas = {0};
    AUTO(control_blocks) controls;
    control_blocks_init(&controls, space);
    vector_for_each(arena, &lists->heap->arenas)
        id_map_add(&arenas, arena->state.start);
    vector_for_each(control, &controls.addresses) {
        AUTO_FREE range_list blocks = {0};
        thread_local_blocks(&memory, *control, &blocks);
        vector_for_each(data, &blocks)
            search_local_data(lists, &arenas, *data);
    }
}

// Where glibc's pointer does not vouch for a block, its size must.
static bool has_likely_size(const struct free_lists *lists, uint32_t id)
{
    for (size_t i = 0; i < LENGTH(cache_layouts); i++) {
        if (lists->index.blocks[id].size - size_of(&cache_layouts[i]) <= SMALLEST_CHUNK)
            return true;
    }
    return false;
}

static void try_address(struct free_lists *lists, uint64_t address)
{
    uint32_t id = free_lists_block_at(lists, address);
    if (id != ID_NONE && has_likely_size(lists, id))
        try_cache(lists, id, FIT_DRAINING);
}

// A thread that is ending drops the pointer, and then empties the bins in order without updating the counts.
static void search_ending_thread(struct free_lists *lists, const struct thread_registers *thread)
{
    enum { FRAMES_SIZE = 256 };
    for (size_t i = 0; i < GENERAL_WORDS; i++)
        try_address(lists, thread->words[i]);
    for (uint64_t at = thread->sp; at - thread->sp < FRAMES_SIZE; at += WORD_SIZE)
        try_address(lists, space_word(lists->heap->space, at));
}

// The thread pointer of a thread that was not stopped is unknown, so every block of a likely size is tried.
static void search_all_blocks(struct free_lists *lists)
{
    for (uint32_t id = 0; id < lists->index.count; id++) {
        if (has_likely_size(lists, id) && !lists->listings[id])
            try_cache(lists, id, FIT_WHOLE);
    }
}

void thread_caches_find(struct free_lists *lists)
{
    bool knows_all = true;
    search_threads(lists);
    vector_for_each(thread, &lists->heap->space->threads) {
        search_ending_thread(lists, thread);
        knows_all &= thread->thread_pointer != 0;
    }
    if (!knows_all || lists->heap->space->lacks_roots)
        search_all_blocks(lists);
}
