#include "reader/heap/malloc/jemalloc/caches.h"

#include "reader/arch/threads.h"
#include "reader/heap/control_blocks.h"
#include "reader/heap/malloc/jemalloc/busy_threads.h"
#include "reader/heap/malloc/jemalloc/extents.h"
#include "reader/heap/malloc/jemalloc/radix_tree.h"

// A cache has a bin for each size class. A bin is a stack of addresses that grows downwards, and the slots of
// each bin follow those of the one before.
enum { BIN_SIZE = 24, MOST_BINS = 128 };

// These words follow the last slot, in 5.3.0 and in 5.3.1.
static bool is_end_mark(uint64_t word)
{
    return word == 0xa7a7a7a7a7a7a7a7 || word == 0x7a7a7a7a7a7a7a7b;
}

struct bin {
    uint64_t address, size_class;
    uint64_t start, top, end; // of its slots; those from `top` on are in use
};

struct cache {
    struct bin bins[MOST_BINS];
    size_t count;
};

struct search {
    struct jemalloc_heap *heap;
    uint8_t *roles;
    struct block_index index;
    struct id_map seen_links, seen_slots;
};

static bool read_since_5_3(struct space *space, uint64_t address, struct cache *cache)
{
    for (uint64_t size_class = 0; size_class < MOST_BINS; size_class++, address += BIN_SIZE) {
        struct {
            uint64_t top, requests;
            uint16_t low_water, start, end; // only the low bits of these addresses
        } bin;
        space_read(space, address, &bin, sizeof bin);
        uint64_t end = bin.top + (uint16_t)(bin.end - bin.top), start = end - (uint16_t)(bin.end - bin.start);
        if (start == end) // it is turned off
            continue;
        if (bin.top >= SPACE_END || bin.top < start || (bin.top | start | end) % WORD_SIZE ||
            (cache->count && start != cache->bins[cache->count - 1].end))
            break;
        cache->bins[cache->count++] = (struct bin){address, size_class, start, bin.top, end};
    }
    return cache->count && is_end_mark(space_word(space, cache->bins[cache->count - 1].end));
}

static bool add_bin_before_5_3(struct space *space, uint64_t address, struct cache *cache)
{
    struct {
        int32_t low_water, count;
        uint64_t requests, end;
    } bin;
    space_read(space, address, &bin, sizeof bin);
    // The first bin is that of the smallest blocks, and has the most slots that a bin can have.
    enum { MOST_SLOTS = 200 };
    uint64_t most = (uint64_t)MOST_SLOTS * WORD_SIZE, used = (uint64_t)bin.count * WORD_SIZE;
    uint64_t start = cache->count ? cache->bins[cache->count - 1].end : bin.end - most;
    if (cache->count == MOST_BINS || bin.end >= SPACE_END || bin.end % WORD_SIZE || bin.end <= start ||
        bin.end - start > most || used > bin.end - start || bin.low_water < -1 || bin.low_water > MOST_SLOTS)
        return false;
    cache->bins[cache->count] = (struct bin){address, cache->count, start, bin.end - used, bin.end};
    cache->count++;
    return true;
}

// Other members lie between the bins for small blocks and those for large ones.
static bool read_before_5_3(const struct jemalloc_heap *heap, uint64_t address, struct cache *cache)
{
    enum { MOST_BETWEEN = 192 };
    for (size_t small = heap->layout.quantum == 8 ? 39 : 36; cache->count < small; address += BIN_SIZE) {
        if (!add_bin_before_5_3(heap->space, address, cache))
            return false;
    }
    uint64_t limit = address + MOST_BETWEEN;
    while (address < limit && !add_bin_before_5_3(heap->space, address, cache))
        address += WORD_SIZE;
    while (address < limit && add_bin_before_5_3(heap->space, address + BIN_SIZE, cache))
        address += BIN_SIZE, limit += BIN_SIZE;
    return true;
}

static bool read_cache(const struct jemalloc_heap *heap, uint64_t address, struct cache *cache)
{
    cache->count = 0;
    return heap->layout.is_before_5_3 ? read_before_5_3(heap, address, cache)
                                      : read_since_5_3(heap->space, address, cache);
}

// Returns the block that the slot names, if it has the bin's size, or ID_NONE.
static uint32_t block_in_slot(const struct search *search, const struct bin *bin, uint64_t slot)
{
    uint64_t address = space_word(search->heap->space, slot);
    uint32_t id = block_index_find(&search->index, address);
    const struct jemalloc_layout *layout = &search->heap->layout;
    if (id == ID_NONE || search->index.blocks[id].start != address)
        return ID_NONE;
    uint64_t size = search->index.blocks[id].size;
    return size <= jemalloc_class_size(layout, bin->size_class) &&
                   size > jemalloc_class_size(layout, bin->size_class - 1)
               ? id
               : ID_NONE;
}

// Before 5.3, free counts a slot before it fills it, and then may have only the block in a register.
static bool may_be_pushing(const struct search *search, const struct bin *bin)
{
    const struct jemalloc_heap *heap = search->heap;
    vector_for_each(thread, &heap->space->threads) {
        struct range local = thread_local_area(thread);
        if (thread->syscall >= 0 || bin->address < local.start || bin->address >= local.end)
            continue;
        for (size_t i = 0; i < GENERAL_WORDS; i++) {
            uint32_t id = block_index_find(&search->index, thread->words[i]);
            if (id != ID_NONE &&
                search->index.blocks[id].size == jemalloc_class_size(&heap->layout, bin->size_class))
                return true;
        }
    }
    return false;
}

static void keep(struct search *search, uint32_t id)
{
    if (id != ID_NONE)
        search->heap->result->blocks[id].is_root = true;
}

// While a bin is filled, its new blocks lie in slots that do not count yet. While it is flushed, its slots
// name blocks that other threads may have got since. So all blocks that such a bin names are used, and held.
static void take_bin(struct search *search, const struct bin *bin)
{
    struct jemalloc_heap *heap = search->heap;
    uint64_t slot = bin->top;
    ranges_add(&heap->result->accounted, bin->address, bin->address + BIN_SIZE);
    if (busy_threads_point_to(heap, bin->address, BIN_SIZE, FLUSH_FRAMES) ||
        busy_threads_point_to(heap, bin->start, bin->end + 1 - bin->start, FLUSH_FRAMES)) {
        for (slot = bin->start; slot < bin->end; slot += WORD_SIZE)
            keep(search, block_in_slot(search, bin, slot));
    } else if (slot < bin->end && heap->layout.is_before_5_3 && may_be_pushing(search, bin)) {
        keep(search, block_in_slot(search, bin, slot));
        slot += WORD_SIZE;
    }
    for (; slot < bin->end; slot += WORD_SIZE) {
        uint32_t id = block_in_slot(search, bin, slot);
        if (id != ID_NONE && search->roles[id] == BLOCK_USED)
            search->roles[id] = BLOCK_CACHED;
        else
            heap_note_damage(heap->result, slot, "a thread's list of freed blocks is broken");
    }
}

static void take_cache(struct search *search, const struct cache *cache)
{
    uint64_t start = cache->bins[0].start, end = cache->bins[cache->count - 1].end;
    uint32_t id = block_index_find(&search->index, end - 1);
    if (!id_map_add(&search->seen_slots, end))
        return;
    if (id != ID_NONE && search->index.blocks[id].start <= start && search->roles[id] == BLOCK_USED) {
        struct heap_block *blocks = search->heap->result->blocks;
        search->roles[id] = BLOCK_OF_CACHE;
        // The cache's pointer to its slots is no pointer to the end of the block before them.
        if (id && blocks[id - 1].start + blocks[id - 1].size == blocks[id].start)
            blocks[id - 1].slack = 1;
    } else if (jemalloc_base_contains(search->heap->base, start, end - start)) {
        ranges_add(&search->heap->result->accounted, start, end);
    } else {
        heap_note_damage(search->heap->result, start, "a thread's cache lies outside the heap");
        return;
    }
    for (size_t i = 0; i < cache->count; i++)
        take_bin(search, &cache->bins[i]);
}

// now.
static bool has_blocks(const struct search *search, const struct cache *cache)
{
    for (const struct bin *bin = cache->bins; bin < cache->bins + cache->count; bin++) {
        if (bin->top < bin->end && block_in_slot(search, bin, bin->top) != ID_NONE)
            return true;
    }
    return false;
}

static bool is_own(const struct search *search, const struct cache *cache)
{
    return block_index_find(&search->index, cache->bins[0].end - 1) != ID_NONE || has_blocks(search, cache);
}

// If jemalloc was built with statistics, each arena has a ring of its caches. That includes those that the
// program has made itself, and those of threads that were not stopped.
static void search_ring(struct search *search, uint64_t link)
{
    enum { NEXT, PREVIOUS, BINS, ARENA, NEAR = 8 << 10 };
    struct jemalloc_heap *heap = search->heap;
    uint64_t words[ARENA + 2];
    struct cache cache;
    for (; id_map_add(&search->seen_links, link); link = words[NEXT]) {
        if (!space_read(heap->space, link, words, sizeof words) ||
            words[BINS] - link + NEAR > 2 * (uint64_t)NEAR ||
            !jemalloc_base_contains(heap->base, words[ARENA + heap->layout.is_before_5_3], 1))
            return;
        bool is_read = read_cache(heap, words[BINS], &cache);
        if (heap->is_one_of_several && !(is_read && is_own(search, &cache)))
            continue;
        if (is_read)
            take_cache(search, &cache);
        else
            heap_note_damage(heap->result, words[BINS], "a thread's cache makes no sense");
    }
}

// A cache counts only if it has blocks. One that was destroyed is empty, and still points to its slots, which
// may be the program's block by now.
static void search_local_data(struct search *search, struct range data)
{
    enum { MOST_SEARCHED = 64 << 10 };
    struct jemalloc_heap *heap = search->heap;
    uint64_t slots_offset = heap->layout.is_before_5_3 ? 2 * WORD_SIZE : 0, cache_end = 0;
    struct cache cache;
    for (uint64_t at = ROUND_UP(data.start, WORD_SIZE); at < data.end && at - data.start < MOST_SEARCHED;
         at += WORD_SIZE) {
        uint64_t word = space_word(heap->space, at), slots = space_word(heap->space, at + slots_offset);
        // A thread also remembers some leaves of the radix tree, each with the first address that it covers.
        if (word && word % SHORTEST_LEAF_SPAN == 0 &&
            jemalloc_base_contains(heap->base, space_word(heap->space, at + WORD_SIZE), SMALLEST_LEAF))
            ranges_add(&heap->result->accounted, at, at + WORD_SIZE);
        if (at >= cache_end && block_index_find(&search->index, slots) != ID_NONE &&
            read_cache(heap, at, &cache) && !cache.bins[0].size_class && has_blocks(search, &cache)) {
            take_cache(search, &cache);
            cache_end = cache.bins[cache.count - 1].address + BIN_SIZE;
        }
    }
}

// This finds the caches of a build without statistics, and those that a fork has left without their threads.
static void search_threads(struct search *search)
{
    struct byte_source memory = space_bytes(search->heap->space);
    AUTO(control_blocks) controls;
    control_blocks_init(&controls, search->heap->space);
    vector_for_each(control, &controls.addresses) {
        AUTO_FREE range_list blocks = {0};
        thread_local_blocks(&memory, *control, &blocks);
        vector_for_each(data, &blocks)
            search_local_data(search, *data);
    }
}

void caches_find(struct jemalloc_heap *heap, uint8_t *roles)
{
    struct search search = {heap};
    search.roles = roles;
    block_index_init(&search.index, heap->result->blocks, (uint32_t)heap->result->block_count);
    vector_for_each(pointer, &heap->base->pointers)
        search_ring(&search, *pointer);
    search_threads(&search);
    block_index_deinit(&search.index);
    id_map_deinit(&search.seen_links);
    id_map_deinit(&search.seen_slots);
}
