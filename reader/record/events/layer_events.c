#include "reader/record/events/layer_events.h"

#include "reader/record/events/arena_events.h"

#include <string.h>

// Returns the block that is being resized, or NULL if another thread has been given its address meanwhile.
static const struct block *resized_block(const struct event_stream *stream, struct layer *layer,
                                         uint64_t address)
{
    const struct block *block = blocks_find(&layer->tracker.blocks, address);
    bool was_announced = stream->layer_resizing_address == wire_tag(layer->id, 0, address);
    return block && was_announced && memcmp(block, &stream->layer_resizing, sizeof *block) != 0 ? NULL
                                                                                                : block;
}

// Returns ID_NONE if the record is invalid, or if there are too many buckets.
__attribute__((noinline)) static uint32_t define_bucket(struct events *events, uint64_t key,
                                                        const struct bucket_fields *fields)
{
    if (fields->stack == ID_NONE || fields->thread == ID_NONE || fields->group == ID_NONE)
        return ID_NONE;
    return buckets_define(&events->buckets, key, fields);
}

static uint32_t group_named(const struct events *events, uint64_t name)
{
    return name ? intern_tables_named_frame(&events->intern_tables, name) : FRAME_NONE;
}

ALWAYS_INLINE bool add_block(struct events *events, struct event_stream *stream, struct layer *layer,
                             const struct wire_layer_block *record, uint64_t pool, uint32_t group)
{
    uint64_t address = wire_untagged(record->address);
    bool is_realloc = (record->stamp & WIRE_KIND_MASK) == WIRE_LAYER_RESIZE;
    uint64_t key = layer_bucket_key(record, stream->thread, layer->id, group);
    uint32_t bucket = id_map_find(&events->buckets.ids, key);
    if (unlikely(bucket == ID_NONE))
        bucket = define_bucket(events, key,
                               &(struct bucket_fields){
                                   intern_tables_stack(&events->intern_tables, record->stack), stream->thread,
                                   size_class_of(record->size), layer->id, is_realloc, group});
    if (unlikely(bucket == ID_NONE || !address || record->size >> BLOCK_FIELD_BITS))
        return false;
    layer_allocate(layer, bucket, address, record->size, pool, events->now_us);
    stream->last_layer_block = wire_tag(layer->id, 0, address);
    return true;
}

static bool take_resize(struct events *events, struct event_stream *stream, struct layer *layer,
                        const struct wire_layer_block *record)
{
    uint64_t old_address = wire_untagged(record->old_address), pool = wire_untagged(record->pool);
    uint32_t group = group_named(events, record->group),
             stack = intern_tables_stack(&events->intern_tables, record->stack);
    if (stack == ID_NONE)
        return false;
    const struct block *old = old_address ? resized_block(stream, layer, old_address) : NULL;
    if (old) {
        group = group ? group : buckets_group(&events->buckets, block_bucket(old));
        bool is_temporary = stream->last_layer_block == wire_tag(layer->id, 0, old_address);
        uint64_t old_pool = layer_free(
            layer, old_address, (struct free_info){events->now_us, stack, REASON_REALLOC, is_temporary});
        pool = pool ? pool : old_pool;
    }
    if (old_address)
        stream->layer_resizing_address = 0;
    return add_block(events, stream, layer, record, pool, group);
}

static void take_word(struct events *events, struct event_stream *stream, struct layer *layer,
                      enum wire_kind kind, uint64_t value)
{
    uint64_t tagged = wire_tag(layer->id, 0, value);
    const struct block *block;
    switch (kind) {
    case WIRE_LAYER_RESIZE_BEGIN:
        block = blocks_find(&layer->tracker.blocks, value);
        stream->layer_resizing = block ? *block : (struct block){0};
        stream->layer_resizing_address = tagged;
        break;
    case WIRE_LAYER_FREE:
        layer_free(
            layer, value,
            (struct free_info){events->now_us, STACK_EMPTY, REASON_FREE, stream->last_layer_block == tagged});
        stream->last_layer_block = 0;
        break;
    case WIRE_POOL_RESET:
        layer_reset(layer, value, events->now_us);
        stream->last_layer_block = 0;
        break;
    case WIRE_OWN_TOTAL:
        layer->own_total = value;
        break;
    default:
        break;
    }
}

bool layer_events_take(struct events *events, struct event_stream *stream, const uint64_t *at)
{
    enum wire_kind kind = at[0] & WIRE_KIND_MASK;
    if (unlikely(kind > WIRE_COLLECTIONS))
        return arena_events_take(events, stream, at);
    uint64_t source = at[1] >> (WIRE_VALUE_BITS + 8), hook = at[1] >> WIRE_VALUE_BITS & UINT8_MAX;
    struct layer *layer = source < TRACKABLE_SOURCES ? NULL : layers_find(&events->layers, source);
    if (kind == WIRE_COLLECTIONS && (layer || source == SOURCE_HEAP)) {
        // The collection gets a microsecond of its own, so that each block is clearly older or younger.
        tracker_note_collections(layer ? &layer->tracker : &events->tracker, wire_untagged(at[1]),
                                 ++events->now_us);
        return true;
    }
    if (!layer || hook >= MAX_COUNTED_HOOKS)
        return false;
    events->hook_hits[hook]++;
    const struct wire_layer_block *record = (const struct wire_layer_block *)at;
    if (kind == WIRE_LAYER_ALLOCATE)
        return add_block(events, stream, layer, record, 0, FRAME_NONE);
    if (kind == WIRE_POOL_ALLOCATE)
        return add_block(events, stream, layer, record, wire_untagged(record->pool),
                         group_named(events, record->group));
    if (kind == WIRE_LAYER_RESIZE)
        return take_resize(events, stream, layer, record);
    take_word(events, stream, layer, kind, wire_untagged(at[1]));
    return true;
}
