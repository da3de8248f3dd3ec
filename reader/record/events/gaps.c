#include "reader/record/events/gaps.h"

#include "reader/record/sources/weight.h"

bool gap_close(struct gap *gap, struct wire_header *header)
{
    uint64_t state = atomic_load(&header->gap), start = state & ~(uint64_t)WIRE_KIND_MASK;
    if (!state)
        return false;
    if (!gap->released)
        *gap = (struct gap){must_calloc(WIRE_RELEASED_WORDS, sizeof *gap->released), start};
    atomic_store(&header->gap, start | WIRE_GAP_CLOSING);
    for (size_t i = 0; i < WIRE_RELEASED_WORDS; i++) {
        if (atomic_load(&header->released[i]))
            gap->released[i] |= atomic_exchange(&header->released[i], 0);
    }
    atomic_compare_exchange_strong(&header->gap, &(uint64_t){start | WIRE_GAP_CLOSING}, 0);
    return true;
}

void gaps_take_kept_texts(struct events *events, const struct wire_header *header, bool taken[KEPT_TEXTS])
{
    for (size_t i = 0; i < KEPT_TEXTS; i++) {
        const struct wire_kept_text *kept =
            i < MAX_SOURCES ? &header->kept_sources[i] : &header->kept_notes[i - MAX_SOURCES];
        if (taken[i] || !atomic_load_explicit(&kept->is_written, memory_order_acquire))
            continue;
        AUTO_FREE char *text = must_strndup(kept->text, sizeof kept->text);
        taken[i] = true;
        if (i < MAX_SOURCES)
            layers_name(&events->layers, i, text);
        else
            events->listener.note(events->listener.context, text);
    }
}

static bool has_bits(const struct gap *gap, uint64_t key)
{
    struct wire_released_bits bits = wire_released_bits(key);
    return !(bits.mask & ~gap->released[bits.word]);
}

static bool may_be_released(const struct gap *gap, uint64_t key)
{
    return has_bits(gap, key) || has_bits(gap, WIRE_RELEASES_ANYTHING);
}

// `layer` is NULL for the heap. The block need not be known.
static void untrack(struct events *events, struct layer *layer, uint64_t address)
{
    struct tracker *tracker = layer ? &layer->tracker : &events->tracker;
    const struct block *block = blocks_find(&tracker->blocks, address);
    struct free_info info = {events->now_us, .reason = REASON_GAP};
    if (!block)
        return;
    events->gap->facts.untracked_blocks += weight_of(block, tracker->sample_interval).count;
    if (layer)
        layer_free(layer, address, info);
    else
        tracker_free(tracker, address, info);
}

// `number` is the library's for the layer.
static void untrack_if_released(struct events *events, struct layer *layer, uint64_t number, uint64_t address)
{
    if (may_be_released(events->gap, layer ? wire_tag(number, 0, address) : address))
        untrack(events, layer, address);
}

static void untrack_source(struct events *events, struct layer *layer, uint64_t number)
{
    const struct blocks *blocks = layer ? &layer->tracker.blocks : &events->tracker.blocks;
    uint64_t position = 0;
    for (const struct block *block; (block = blocks_next(blocks, &position));)
        untrack_if_released(events, layer, number, block->address);
    if (!layer)
        return;
    vector_for_each(pool, &layer->pools.list) {
        while (pool->members.count && has_bits(events->gap, wire_pool_key(number, pool->address)))
            untrack(events, layer, pool->members.items[pool->members.count - 1]);
    }
}

// The record that says how the resize ended may have been dropped.
static void untrack_resize(struct events *events, struct event_stream *stream)
{
    struct tracker *heap = &events->tracker;
    if (!stream->resizing.address)
        return;
    events->gap->facts.untracked_blocks += weight_of(&stream->resizing, heap->sample_interval).count;
    tracker_count_free(heap, &stream->resizing, (struct free_info){events->now_us, .reason = REASON_GAP});
    stream->resizing.address = 0;
}

static void untrack_all(struct events *events)
{
    for (uint64_t number = TRACKABLE_SOURCES; number < MAX_SOURCES; number++) {
        if (events->layers.by_number[number])
            untrack_source(events, events->layers.by_number[number], number);
    }
    untrack_source(events, NULL, SOURCE_HEAP);
    vector_for_each(stream, &events->streams)
        untrack_resize(events, stream);
    struct mapping_context context = events_mapping_context(events, ID_NONE);
    if (may_be_released(events->gap, WIRE_RELEASES_MAPPINGS))
        events->gap->facts.untracked_blocks += mappings_untrack_all(&events->mappings, &context);
}

// The blocks go at the start already, or they could add to a peak after they were freed.
void gap_begin(struct gap *gap, struct events *events)
{
    events_advance_time(events, gap->start);
    gap->facts.start_us = events->now_us;
    events->gap = gap;
    untrack_all(events);
}

void gap_take(struct events *events, const struct due_record *records, size_t count)
{
    for (const struct due_record *due = records; due < records + count; due++) {
        enum wire_kind kind = due->words[0] & WIRE_KIND_MASK;
        uint64_t word = due->words[1], number = word >> (WIRE_VALUE_BITS + 8);
        if (kind == WIRE_RESIZE_BEGIN || kind == WIRE_THREAD)
            untrack_resize(events, &events->streams.items[due->stream]);
        events_take(events, due, 1);
        if (kind == WIRE_ALLOCATE || kind == WIRE_RESIZE_DONE)
            untrack_if_released(events, NULL, SOURCE_HEAP, word);
        else if (kind >= WIRE_LAYER_ALLOCATE && kind <= WIRE_LAYER_RESIZE && !events->is_stopped)
            untrack_if_released(events, events->layers.by_number[number], number, wire_untagged(word));
    }
}

struct trace_gap gap_end(struct gap *gap, struct events *events, uint64_t end)
{
    events_advance_time(events, end);
    untrack_all(events);
    struct trace_gap facts = gap->facts;
    facts.end_us = events->now_us;
    free(gap->released);
    *gap = (struct gap){0};
    events->gap = NULL;
    return facts;
}
