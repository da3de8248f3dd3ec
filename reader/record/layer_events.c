#include "reader/record/layer_events.h"

#include <string.h>

// A thread that was handed the old address meanwhile has replaced the block, which is then not ours.
static const struct block *resized_block(const struct event_stream *stream, struct layer *layer,
                                         uint64_t address)
{
    const struct block *block = blocks_find(&layer->ledger.blocks, address);
    bool was_announced = stream->layer_resizing_address == wire_tag(layer->id, 0, address);
    return block && was_announced && memcmp(block, &stream->layer_resizing, sizeof *block) != 0 ? NULL
                                                                                                : block;
}

static bool take_block(struct events *events, struct event_stream *stream, struct layer *layer,
                       const uint64_t *at)
{
    enum wire_kind kind = at[0] & WIRE_KIND_MASK;
    struct wire_layer_block record = {0};
    memcpy(&record, at, wire_layer_block_words(kind) * sizeof *at);
    uint64_t address = wire_untagged(record.address), old_address = wire_untagged(record.old_address);
    uint64_t pool = wire_untagged(record.pool);
    struct origin_facts facts = {catalogue_stack(&events->catalogue, record.stack),
                                 stream->thread,
                                 size_class_of(record.size),
                                 layer->id,
                                 kind == WIRE_LAYER_RESIZE,
                                 record.group ? catalogue_named_frame(&events->catalogue, record.group) : 0};
    if (facts.stack == ID_NONE || facts.thread == ID_NONE || facts.group == ID_NONE || !address ||
        record.size >> BLOCK_FIELD_BITS)
        return false;
    const struct block *old = old_address ? resized_block(stream, layer, old_address) : NULL;
    if (old) {
        facts.group = facts.group ? facts.group : origins_group(&events->origins, block_origin(old));
        bool is_temporary = stream->last_layer_block == wire_tag(layer->id, 0, old_address);
        uint64_t old_pool = layer_free(
            layer, old_address, (struct release){events->now_us, facts.stack, MANNER_REALLOC, is_temporary});
        pool = pool ? pool : old_pool;
    }
    if (old_address)
        stream->layer_resizing_address = 0;
    uint32_t origin = origins_intern(&events->origins, &facts);
    if (origin != ID_NONE)
        layer_allocate(layer, origin, address, record.size, pool, events->now_us);
    stream->last_layer_block = wire_tag(layer->id, 0, address);
    return true;
}

static void take_word(struct events *events, struct event_stream *stream, struct layer *layer,
                      enum wire_kind kind, uint64_t value)
{
    uint64_t tagged = wire_tag(layer->id, 0, value);
    const struct block *block;
    switch (kind) {
    case WIRE_LAYER_RESIZE_BEGIN:
        block = blocks_find(&layer->ledger.blocks, value);
        stream->layer_resizing = block ? *block : (struct block){0};
        stream->layer_resizing_address = tagged;
        break;
    case WIRE_LAYER_FREE:
        layer_free(
            layer, value,
            (struct release){events->now_us, STACK_EMPTY, MANNER_FREE, stream->last_layer_block == tagged});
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
    uint64_t source = at[1] >> (WIRE_VALUE_BITS + 8), hook = at[1] >> WIRE_VALUE_BITS & UINT8_MAX;
    struct layer *layer = source < TRACKABLE_SOURCES ? NULL : layers_find(&events->layers, source);
    if (kind == WIRE_COLLECTIONS && (layer || source == SOURCE_HEAP)) {
        // A moment of its own, so that each block is either older or younger.
        ledger_note_collections(layer ? &layer->ledger : &events->ledger, wire_untagged(at[1]),
                                ++events->now_us);
        return true;
    }
    if (!layer || hook >= MAX_COUNTED_HOOKS)
        return false;
    events->hook_hits[hook]++;
    if (kind <= WIRE_LAYER_RESIZE)
        return take_block(events, stream, layer, at);
    take_word(events, stream, layer, kind, wire_untagged(at[1]));
    return true;
}
