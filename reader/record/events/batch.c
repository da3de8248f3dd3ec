#include "reader/record/events/batch.h"

#include "reader/record/events/gaps.h"
#include "reader/record/events/layer_events.h"

_Static_assert(WIRE_ALLOCATE == 1 && WIRE_FREE == 2, "batch_add counts on these");

// Returns NULL unless the record names a block of a known layer.
static struct layer *layer_of(const struct events *events, const uint64_t *at)
{
    uint64_t kind = at[0] & WIRE_KIND_MASK, source = at[1] >> (WIRE_VALUE_BITS + 8);
    bool has_block = kind >= WIRE_LAYER_ALLOCATE && kind <= WIRE_LAYER_FREE;
    return has_block && source < MAX_SOURCES ? events->layers.by_number[source] : NULL;
}

static void prefetch_places(struct batch *batch)
{
    struct events *events = batch->events;
    bool heap_is_large = blocks_are_many(&events->tracker.blocks);
    if (!heap_is_large && !batch->has_large_layer)
        return;
    for (const struct due_record *due = batch->records; due < batch->records + batch->count; due++) {
        struct layer *layer;
        if (likely((due->words[0] & WIRE_KIND_MASK) < WIRE_STACK))
            blocks_prefetch_place(&events->tracker.blocks, due->words[1]);
        else if ((layer = layer_of(events, due->words)))
            blocks_prefetch_place(&layer->tracker.blocks, wire_untagged(due->words[1]));
    }
}

void batch_flush(struct batch *batch)
{
    prefetch_places(batch);
    if (unlikely(batch->events->gap))
        gap_take(batch->events, batch->records, batch->count);
    else
        events_take(batch->events, batch->records, batch->count);
    batch->count = 0;
    batch->has_large_layer = false;
}

size_t batch_look_at(struct batch *batch, uint32_t thread, const uint64_t *at, const uint64_t *end)
{
    struct events *events = batch->events;
    size_t length = wire_record_length(at, (size_t)(end - at));
    if (!length) {
        batch_flush(batch);
        events_stop(events, END_BAD_EVENTS);
        return 0;
    }
    enum wire_kind kind = at[0] & WIRE_KIND_MASK;
    struct layer *layer = layer_of(events, at);
    if (layer) {
        blocks_prefetch_group(&layer->tracker.blocks, wire_untagged(at[1]));
        batch->has_large_layer |= blocks_are_many(&layer->tracker.blocks);
        if (kind == WIRE_LAYER_ALLOCATE)
            id_map_prefetch(&events->buckets.ids, layer_bucket_key((const struct wire_layer_block *)at,
                                                                   thread, layer->id, FRAME_NONE));
    } else if (kind < WIRE_STACK) {
        blocks_prefetch_group(&events->tracker.blocks, at[1]);
        if (kind == WIRE_RESIZE_DONE)
            id_map_prefetch(&events->buckets.ids, bucket_key(at[3], thread, at[2], kind));
    } else if (kind == WIRE_STACK) {
        const struct wire_stack *stacks = (const struct wire_stack *)at;
        id_map_prefetch(&events->intern_tables.stack_ids, stacks->parent);
        for (uint64_t i = 0; i < stacks->count; i++)
            id_map_prefetch(&events->intern_tables.stack_ids, stacks->frames[i].stack);
    }
    return length;
}
