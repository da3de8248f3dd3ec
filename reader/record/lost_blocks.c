#include "reader/record/lost_blocks.h"

#include "reader/heap/live.h"
#include "reader/heap/malloc/heap.h"
#include "reader/heap/malloc/jemalloc.h"
#include "reader/heap/scan/reach.h"

_Static_assert((int)FROZEN_FD_COUNT <= (int)IMAGE_FD_COUNT, "one message carries them");

static int compare_blocks(const void *a, const void *b)
{
    return COMPARE(((const struct heap_block *)a)->start, ((const struct heap_block *)b)->start);
}

static uint64_t end_of(const struct heap_block *block)
{
    return block->start + MAXIMUM((uint64_t)block->size, 1);
}

// Blocks that overlap show a free that went unseen. Neither is judged, and both stay roots.
static void list_recorded(const struct ledger *ledger, block_list *recorded)
{
    uint64_t position = 0;
    for (const struct block *block; (block = blocks_next(&ledger->blocks, &position));) {
        if (block->address < SPACE_END)
            vector_push(recorded, (struct heap_block){block->address, block->size});
    }
    vector_sort(recorded, compare_blocks);
    size_t kept = 0;
    uint64_t end = 0;
    for (size_t i = 0; i < recorded->count; i++) {
        struct heap_block block = recorded->items[i];
        if (block.start >= end &&
            (i + 1 == recorded->count || end_of(&block) <= recorded->items[i + 1].start))
            recorded->items[kept++] = block;
        end = MAXIMUM(end, end_of(&block));
    }
    recorded->count = kept;
}

static void add_root(block_list *blocks, uint64_t start, uint64_t end)
{
    if (start < end)
        vector_push(blocks, (struct heap_block){start, end - start, .is_root = true});
}

// One of glibc's chunks is a recorded block with its slack, or else a root but for the blocks in it.
static const struct heap_block *add_chunk(block_list *blocks, const struct heap_block *chunk,
                                          const struct heap_block *next, const struct heap_block *last)
{
    uint64_t at = chunk->start, end = end_of(chunk);
    for (; next < last && next->start < end; next++) {
        struct heap_block block = *next;
        if (end_of(&block) > end)
            continue;
        add_root(blocks, at, block.start);
        if (block.start == chunk->start && (next + 1 == last || next[1].start >= end)) {
            block.slack = MINIMUM((uint64_t)chunk->size - block.size, MOST_SLACK);
            block.size += block.slack;
        }
        vector_push(blocks, block);
        at = end_of(&block);
    }
    add_root(blocks, at, end);
    return next;
}

// A recorded block in glibc's free memory was freed unseen, and is left out.
static void merge(block_list *blocks, const block_list *recorded, const struct heap *heap)
{
    const struct heap_block *next = recorded->items, *last = next ? next + recorded->count : NULL;
    for (size_t i = 0; i <= heap->block_count; i++) {
        uint64_t limit = i < heap->block_count ? heap->blocks[i].start : UINT64_MAX;
        for (; next < last && next->start < limit; next++) {
            if (end_of(next) <= limit && !spans_contain(&heap->accounted, next->start))
                vector_push(blocks, *next);
        }
        if (i < heap->block_count)
            next = add_chunk(blocks, &heap->blocks[i], next, last);
    }
}

static void mark_lost(struct ledger *ledger, const block_list *blocks, const uint8_t *fates)
{
    for (size_t i = 0; i < blocks->count; i++) {
        const struct block *block =
            fate_is_lost(fates[i]) ? blocks_find(&ledger->blocks, blocks->items[i].start) : NULL;
        if (block)
            sums_add_lost(&ledger->sums, block_origin(block), block->size, block->born_us,
                          fates[i] == FATE_LOST_INDIRECTLY ? MANNER_LOST_INDIRECTLY : MANNER_LOST);
    }
}

// glibc's heap tells freed memory, whose stale pointers hold nothing, from blocks older than the recording.
static void list_blocks(const struct ledger *ledger, struct space *space, struct heap *heap,
                        block_list *blocks)
{
    block_list recorded = {0};
    heap_init(heap, space);
    if (heap->damage.text[0]) {
        space_note(
            space,
            "glibc's heap was corrupt, or in mid-change: %s. So freed memory was searched too, and may "
            "hide lost blocks",
            heap->damage.text);
        heap->block_count = heap->accounted.count = 0;
    }
    list_recorded(ledger, &recorded);
    merge(blocks, &recorded, heap);
    vector_deinit(&recorded);
}

static bool scan(struct ledger *ledger, struct space *space, struct error *error)
{
    struct heap heap;
    struct reach reach = {0};
    block_list blocks = {0};
    list_blocks(ledger, space, &heap, &blocks);
    jemalloc_find_extent_pointers(space, &heap.accounted);
    struct reach_query query = {blocks.items, (uint32_t)blocks.count, &heap.accounted};
    bool scanned = blocks.count <= MOST_BLOCKS ? reach_init(&reach, space, &query, error)
                                               : fail(error, "it has more blocks than we can count");
    if (scanned)
        mark_lost(ledger, &blocks, reach.fates);
    reach_deinit(&reach);
    heap_deinit(&heap);
    vector_deinit(&blocks);
    return scanned;
}

bool lost_blocks_find(struct ledger *ledger, const struct lost_blocks_request *request, struct error *error)
{
    struct space space;
    space_init(&space);
    bool found = live_load(&space, request->fds, error) && scan(ledger, &space, error);
    for (size_t i = 0; i < space.notes.count && found && request->note; i++)
        request->note(request->context, space.notes.items[i]);
    space_deinit(&space);
    return found;
}
