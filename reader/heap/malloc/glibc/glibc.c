#include "reader/heap/malloc/glibc/glibc.h"

#include "reader/heap/malloc/glibc/segments.h"
#include "reader/heap/malloc/glibc/thread_caches.h"
#include "reader/heap/malloc/glibc/versions.h"
#include "reader/trace/format.h"

// The last word of a block lies in the next chunk.
static uint64_t end_with_blocks(const struct segment *segment, const block_list *found)
{
    if (!segment->block_count || !found->items)
        return segment->range.end;
    const struct heap_block *last = &found->items[segment->first_block + segment->block_count - 1];
    return MAXIMUM(segment->range.end, last->start + last->size);
}

static void put_in_order(struct glibc_heap *heap)
{
    const block_list *found = &heap->found;
    struct heap *result = heap->result;
    size_t kept = 0;
    uint64_t end = 0;
    result->capacity = found->count;
    result->blocks = table_memory_new(result->capacity * sizeof *result->blocks);
    vector_sort(&heap->segments, compare_starts);
    vector_for_each(segment, &heap->segments) {
        if (segment->range.start < end || result->block_count + segment->block_count > MOST_BLOCKS) {
            heap_note_damage(result, segment->range.start,
                             segment->range.start < end ? "two of its parts overlap"
                                                        : "it has more blocks than we can count");
            continue;
        }
        end = end_with_blocks(segment, found);
        if (segment->block_count && found->items)
            memcpy(result->blocks + result->block_count, found->items + segment->first_block,
                   segment->block_count * sizeof *result->blocks);
        segment->first_block = result->block_count;
        result->block_count += segment->block_count;
        heap->segments.items[kept++] = *segment;
    }
    heap->segments.count = kept;
}

static void count_free_chunk(struct heap *result, uint64_t size)
{
    struct snapshot_sum *sum = &result->free_by_class[size_class_of(size)];
    sum->blocks += size != 0;
    sum->bytes += size;
}

// glibc merges adjacent free chunks, so each gap between blocks is one chunk, and so is the remainder.
static void count_free_chunks(struct heap *result, const struct segment *segment, const uint8_t *listings)
{
    uint64_t chunk = segment->first_chunk, rest = segment->free_bytes;
    for (size_t i = segment->first_block; i < segment->first_block + segment->block_count; i++) {
        const struct heap_block *block = &result->blocks[i];
        uint64_t gap = block->start - CHUNK_HEADER - chunk;
        if (gap)
            count_free_chunk(result, gap);
        if (listings[i])
            count_free_chunk(result, block->size + CHUNK_OVERHEAD);
        rest -= gap;
        chunk = block->start + block->size - CHUNK_OVERHEAD;
    }
    count_free_chunk(result, rest);
}

// Sums up each arena, and removes the blocks that are on free lists.
static void sum_up(struct glibc_heap *heap, const uint8_t *listings)
{
    size_t kept = 0;
    struct heap *result = heap->result;
    vector_for_each(arena, &heap->arenas)
        vector_push(&result->arenas, (struct arena_use){arena->is_main ? ARENA_MAIN : ARENA_THREADS});
    vector_push(&result->arenas, (struct arena_use){ARENA_MAPPED});
    vector_for_each(segment, &heap->segments) {
        struct arena_use *use = &result->arenas.items[MINIMUM(segment->arena, heap->arenas.count)];
        size_t first = segment->first_block;
        if (segment->arena != ID_NONE)
            count_free_chunks(result, segment, listings);
        else if (listings[first])
            count_free_chunk(result, result->blocks[first].size + CHUNK_OVERHEAD);
        segment->first_block = kept;
        for (size_t i = first; i < first + segment->block_count; i++) {
            uint64_t size = result->blocks[i].size;
            if (listings[i]) {
                *(listings[i] == IN_FASTBIN ? &use->free_bytes : &use->cached_bytes) += size + CHUNK_OVERHEAD;
                continue;
            }
            use->used_bytes += size;
            result->blocks[kept++] = result->blocks[i];
        }
        segment->block_count = kept - segment->first_block;
        use->used_blocks += segment->block_count;
        use->free_bytes += segment->free_bytes;
        use->system_bytes += segment->range.end - segment->range.start;
        use->resident_bytes += heap->space->is_live ? space_resident(heap->space, segment->range) : 0;
        ranges_add(&result->accounted, segment->range.start, segment->range.end);
    }
    result->block_count = kept;
    vector_for_each(arena, &heap->arenas)
        ranges_add(&result->accounted, arena->state.start, arena->state.end);
    ranges_merge(&result->accounted);
}

static bool walk(struct heap *result, struct space *space)
{
    struct glibc_heap heap = {result, space};
    char name[ALLOCATOR_VERSION_SIZE];
    unsigned version = glibc_version(space, name);
    if (version > NEWEST_KNOWN_MINOR)
        memcpy(result->unknown_version, name, sizeof name);
    if (!arenas_find(space, &heap.arenas))
        heap_note_damage(result, 0, "the list of its arenas is broken");
    if (!heap.arenas.count) {
        vector_deinit(&heap.arenas);
        return false;
    }
    segments_walk(&heap);
    // From 2.43 on, the main arena is set up even in a program that never calls glibc's malloc.
    if (!heap.segments.count && !result->damage.text[0] && !result->unknown_version[0]) {
        vector_deinit(&heap.found);
        vector_deinit(&heap.arenas);
        return false;
    }
    put_in_order(&heap);
    vector_deinit(&heap.found);
    struct free_lists lists;
    free_lists_init(&lists, &heap);
    thread_caches_find(&lists);
    // A static program does not tell its version, and keeps its own thread-local data together with glibc's.
    heap.has_unknown_cache &= version != 0;
    if (version ? version > NEWEST_KNOWN_MINOR : !heap.arenas.items[0].has_fastbins)
        versions_check_walk(&lists);
    sum_up(&heap, lists.listings);
    free_lists_deinit(&lists);
    vector_deinit(&heap.arenas);
    vector_deinit(&heap.segments);
    return true;
}

static uint32_t block_of_chunk(const struct block_index *index, uint64_t chunk)
{
    uint32_t block = block_index_find(index, chunk + CHUNK_HEADER);
    return block != ID_NONE && index->blocks[block].start == chunk + CHUNK_HEADER ? block : ID_NONE;
}

static uint32_t next_in_fastbin(const struct block_index *index, struct space *space, uint32_t block)
{
    const struct heap_block *blocks = index->blocks;
    uint64_t word = space_word(space, blocks[block].start);
    uint32_t next = block_of_chunk(index, chunk_unmix(word, blocks[block].start));
    next = next == ID_NONE ? block_of_chunk(index, word) : next;
    return next != ID_NONE && blocks[next].size == blocks[block].size ? next : ID_NONE;
}

// glibc's heap_info names its arena and the previous heap, and then gives the bytes in use and the usable
// ones.
static bool is_arena_header(const uint64_t words[ARENA_HEADER_WORDS], uint64_t usable)
{
    enum { ARENA, PREVIOUS, SIZE, USABLE_SIZE };
    return words[ARENA] && words[PREVIOUS] % ARENA_HEAP_SIZE == 0 && words[SIZE] &&
           words[SIZE] <= words[USABLE_SIZE] && words[USABLE_SIZE] <= ARENA_HEAP_SIZE &&
           words[USABLE_SIZE] >= usable;
}

static uint64_t mapped_block_size(const uint64_t words[ARENA_HEADER_WORDS], uint64_t page_size)
{
    enum { PREVIOUS_SIZE, SIZE, MAPPED_FLAG = 2 };
    return !words[PREVIOUS_SIZE] && words[SIZE] % page_size == MAPPED_FLAG ? words[SIZE] - MAPPED_FLAG : 0;
}

const struct allocator glibc_allocator = {
    .name = "glibc",
    .libraries = {"libc.so", "libc-2."},
    // The loader, which exports _r_debug, has a minimal malloc of its own in older versions.
    .symbols = {"gnu_get_libc_version", "_r_debug"},
    .arena_size = ARENA_HEAP_SIZE,
    .is_arena_header = is_arena_header,
    .mapped_block_size = mapped_block_size,
    .walk = walk,
    .block_of_handle = block_of_chunk,
    .next_in_free_list = next_in_fastbin,
};
