#include "reader/record/lost_blocks.h"

#include "reader/heap/holders/lost_holders.h"
#include "reader/heap/malloc/allocators.h"
#include "reader/heap/malloc/callees.h"
#include "reader/heap/scan/reach.h"

static uint64_t end_of(const struct heap_block *block)
{
    return block->start + MAXIMUM((uint64_t)block->size, 1);
}

// Overlapping blocks show that a free was missed. Both are left out, so that their memory counts as a root.
static void list_recorded(const struct tracker *tracker, block_list *recorded)
{
    uint64_t position = 0;
    for (const struct block *block; (block = blocks_next(&tracker->blocks, &position));) {
        if (block->address < SPACE_END)
            vector_push(recorded, (struct heap_block){block->address, block->size});
    }
    vector_sort(recorded, compare_starts);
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

// Adds one of the allocator's blocks. If it matches a recorded block, the excess is slack. Otherwise it is a
// root, except for any recorded blocks inside it.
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

// Merges the recorded blocks with the allocator's. A recorded block in free memory had a free that was
// missed, and is left out.
static void merge(block_list *blocks, const struct tracker *tracker, const struct heap *heap)
{
    AUTO_FREE block_list recorded = {0};
    list_recorded(tracker, &recorded);
    const struct heap_block *next = recorded.items, *last = next ? next + recorded.count : NULL;
    for (size_t i = 0; i <= heap->block_count; i++) {
        uint64_t limit = i < heap->block_count ? heap->blocks[i].start : UINT64_MAX;
        for (; next < last && next->start < limit; next++) {
            if (end_of(next) <= limit && !ranges_contain(&heap->accounted, next->start))
                vector_push(blocks, *next);
        }
        if (i < heap->block_count)
            next = add_chunk(blocks, &heap->blocks[i], next, last);
    }
}

static void mark_lost(struct tracker *tracker, const block_list *blocks, const uint8_t *reachabilities)
{
    for (size_t i = 0; i < blocks->count; i++) {
        const struct block *block = reachability_is_lost(reachabilities[i])
                                        ? blocks_find(&tracker->blocks, blocks->items[i].start)
                                        : NULL;
        if (block)
            tracker_count_lost(tracker, block,
                               reachabilities[i] == REACH_LOST_INDIRECTLY ? REASON_LOST_INDIRECTLY
                                                                          : REASON_LOST);
    }
}

uint64_t lost_blocks_chunk_end(const struct tracker *tracker, const struct block *block)
{
    const uint64_t *starts = tracker->sums.chunk_starts.items;
    size_t count = tracker->sums.chunk_starts.count;
    return starts[MINIMUM(count_keys_up_to(starts, count, sizeof *starts, 0, block->allocated_us),
                          count - 1)];
}

struct recorded_heap {
    struct tracker *tracker;
    const struct heap_block *blocks;
};

// Only recorded blocks can be lost, since the others are roots.
static struct traced_block describe(const void *context, uint32_t id)
{
    const struct recorded_heap *heap = context;
    const struct block *block = blocks_find(&heap->tracker->blocks, heap->blocks[id].start);
    return (struct traced_block){block_bucket(block), block->size,
                                 lost_blocks_chunk_end(heap->tracker, block)};
}

static void put_callees(buffer *out, const struct intern_tables *tables, struct space *space)
{
    AUTO_FREE range_list calls = {0};
    AUTO(callees) callees;
    struct table_writer table = {0};
    callees_init(&callees, space);
    intern_tables_list_calls(tables, &calls);
    ranges_sort(&calls);
    vector_for_each(call, &calls) {
        uint32_t callee = callees_find(&callees, call->end);
        if (callee)
            table_add_row(&table, (uint64_t[]){[CALLEE_FRAME] = call->value, [CALLEE_NAMES] = callee},
                          CALLEE_COLUMNS);
    }
    put_varint(out, callees.names.count);
    vector_for_each(names, &callees.names)
        put_text(out, *names);
    put_table(out, &table);
}

static void put_holders_record(struct trace_writer *trace, struct space *space, const struct reach *reach)
{
    buffer payload = {0};
    lost_holders_put(&payload, &reach->graph, describe,
                     &(struct recorded_heap){&trace->events.tracker, reach->index.blocks});
    put_callees(&payload, &trace->events.intern_tables, space);
    put_record(&trace->annotations, RECORD_LOST_HOLDERS, &payload);
}

bool lost_blocks_find(struct trace_writer *trace, struct space *space, const struct script_graph *scripts,
                      struct error *error)
{
    struct tracker *tracker = &trace->events.tracker;
    struct heap heap;
    struct reach reach = {0};
    AUTO_FREE block_list blocks = {0};
    // Walking the heap tells freed memory, whose stale pointers hold nothing, from blocks that are older than
    // the recording.
    allocators_walk(&heap, space);
    if (heap.unknown_version[0] && (heap.damage.text[0] || !heap.allocator))
        space_note(space,
                   "the heap of %s is not laid out as in the versions that this memattach knows. So freed "
                   "memory was searched too, and may hide lost blocks",
                   heap.unknown_version);
    else if (heap.damage.text[0] && heap.allocator)
        space_note(space,
                   "%s's heap was corrupt, or in mid-change: %s. So freed memory was searched too, and may "
                   "hide lost blocks",
                   heap.allocator->name, heap.damage.text);
    if (heap.damage.text[0])
        heap.block_count = heap.accounted.count = 0;
    merge(&blocks, tracker, &heap);
    for (size_t i = 0; scripts->flags && i < blocks.count; i++) {
        uint32_t walked = script_block(scripts, blocks.items[i].start);
        blocks.items[i].is_root |= walked != ID_NONE && scripts->flags[walked] & SCRIPT_HELD;
    }
    for (size_t i = 0; allocators[i]; i++) {
        if (allocators[i]->find_metadata)
            allocators[i]->find_metadata(space, &heap.accounted);
    }
    struct reach_query query = {blocks.items, (uint32_t)blocks.count, &heap.accounted};
    bool scanned = blocks.count <= MOST_BLOCKS ? reach_init(&reach, space, &query, error)
                                               : fail(error, "it has more blocks than we can count");
    if (scanned) {
        mark_lost(tracker, &blocks, reach.reachabilities);
        put_holders_record(trace, space, &reach);
    }
    reach_deinit(&reach);
    heap_deinit(&heap);
    return scanned;
}
