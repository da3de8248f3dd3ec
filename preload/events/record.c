#include "preload/events/record.h"

uint64_t record_stack(struct recorder *recorder, uintptr_t frame, uintptr_t old_block)
{
    uintptr_t outer = thread_mark_recording(recorder->thread);
    uint64_t stack = stack_take(recorder, frame, false, old_block);
    thread_set_busy(recorder->thread, outer);
    return stack;
}

static uint64_t tagged(struct layer layer, uint64_t value)
{
    return wire_tag(layer.source, layer.hook, value);
}

ALWAYS_INLINE void put_word(struct recorder *recorder, enum wire_kind kind, uint64_t word)
{
    uintptr_t outer = thread_mark_recording(recorder->thread);
    stream_put_word(&recorder->stream, kind, word);
    thread_set_busy(recorder->thread, outer);
}

static void remember_sample(struct layer layer, const struct new_block *block)
{
    sampling_remember(LAYER_SAMPLES, wire_tag(layer.source, 0, block->address));
    if (block->pool)
        sampling_remember(LAYER_SAMPLES, wire_pool_key(layer.source, block->pool));
}

ALWAYS_INLINE void put_block(struct recorder *recorder, enum wire_kind kind, struct layer layer,
                             const struct new_block *block, uintptr_t old_block)
{
    uintptr_t outer = thread_mark_recording(recorder->thread);
    uint32_t words = wire_layer_block_words(kind);
    struct wire_layer_block *record = stream_reserve_release(
        &recorder->stream, words, old_block ? wire_tag(layer.source, 0, old_block) : WIRE_RELEASES_NOTHING);
    if (likely(record)) {
        record->stamp = stream_stamp(&recorder->stream, kind);
        record->address = tagged(layer, block->address);
        record->size = block->size;
        record->stack = block->stack;
        if (kind != WIRE_LAYER_ALLOCATE) {
            record->pool = block->pool;
            record->group = block->group;
        }
        if (kind == WIRE_LAYER_RESIZE)
            record->old_address = old_block;
        stream_commit(&recorder->stream, words);
        if (unlikely(sampling_is_on()))
            remember_sample(layer, block);
    }
    thread_set_busy(recorder->thread, outer);
}

void record_heap_sample(struct recorder *recorder, uintptr_t block, uint64_t size)
{
    sampling_remember(HEAP_SAMPLES, block);
    if (!wire_reports_cover(size, recorder->session->settings.sample_interval))
        return;
    // A pool's large block fills slowly, while other samples come and go.
    struct heap_sample *last = &recorder->last_sample, *filling = &recorder->filling_sample;
    if (last->uncovered < last->size && sampling_may_have(HEAP_SAMPLES, last->address) &&
        (last->uncovered > filling->uncovered || !sampling_may_have(HEAP_SAMPLES, filling->address)))
        *filling = *last;
    *last = (struct heap_sample){block, size, size};
}

RARELY_CALLED static void record_cover(struct recorder *recorder, struct heap_sample *sample, uint64_t size)
{
    uintptr_t outer = thread_mark_recording(recorder->thread);
    // Without this record the sample's bytes would count twice, so it goes the way of a block that is freed.
    struct wire_covered *record =
        stream_reserve_release(&recorder->stream, WIRE_WORDS(*record), sample->address);
    size = MINIMUM(size, sample->uncovered);
    if (record) {
        *record = (struct wire_covered){stream_stamp(&recorder->stream, WIRE_COVERED), sample->address, size};
        stream_commit(&recorder->stream, WIRE_WORDS(*record));
    }
    sample->uncovered -= size;
    sample->size = sample->uncovered ? sample->size : 0;
    thread_set_busy(recorder->thread, outer);
}

ALWAYS_INLINE void check_cover(struct recorder *recorder, const struct new_block *block)
{
    if (unlikely(block->address - recorder->last_sample.address < recorder->last_sample.size))
        record_cover(recorder, &recorder->last_sample, block->size);
    else if (unlikely(block->address - recorder->filling_sample.address < recorder->filling_sample.size))
        record_cover(recorder, &recorder->filling_sample, block->size);
}

RARELY_CALLED static void count_unrecordable(struct recorder *recorder, const struct new_block *block)
{
    if (block->stack == WIRE_STACK_DROPPED)
        channel_count_dropped_event(recorder->stream.channel);
    else
        channel_count_lost_event(recorder->stream.channel);
}

// A user-defined pool may hand out any address and size.
static bool is_recordable(struct recorder *recorder, const struct new_block *block)
{
    if (block->stack == STACK_NOT_WANTED || !wire_untagged(block->address))
        return false;
    bool fits = !(block->size >> WIRE_VALUE_BITS) && block->stack != WIRE_STACK_DROPPED;
    if (unlikely(!fits))
        count_unrecordable(recorder, block);
    return fits;
}

void record_allocation(struct recorder *recorder, struct layer layer, const struct new_block *block)
{
    check_cover(recorder, block);
    if (!is_recordable(recorder, block))
        return;
    if (block->pool || block->group)
        put_block(recorder, WIRE_POOL_ALLOCATE, layer, block, 0);
    else
        put_block(recorder, WIRE_LAYER_ALLOCATE, layer, block, 0);
}

// This is apart, so that the free of a block that is no sample saves no registers.
__attribute__((noinline)) static void put_free(struct recorder *recorder, uint64_t word)
{
    put_word(recorder, WIRE_LAYER_FREE, word);
}

void record_free(struct recorder *recorder, struct layer layer, uintptr_t block)
{
    if (release_is_wanted(LAYER_SAMPLES, wire_tag(layer.source, 0, block)))
        put_free(recorder, tagged(layer, block));
}

void record_resize_begin(struct recorder *recorder, struct layer layer, uintptr_t old_block)
{
    uint64_t address = wire_tag(layer.source, 0, old_block);
    if (!sampling_is_on() || sampling_may_have(LAYER_SAMPLES, address))
        put_word(recorder, WIRE_LAYER_RESIZE_BEGIN, address);
}

void record_resize(struct recorder *recorder, struct layer layer, uintptr_t old_block,
                   const struct new_block *block)
{
    check_cover(recorder, block);
    if (is_recordable(recorder, block))
        put_block(recorder, WIRE_LAYER_RESIZE, layer, block,
                  release_is_wanted(LAYER_SAMPLES, wire_tag(layer.source, 0, old_block)) ? old_block : 0);
    else
        record_free(recorder, layer, old_block);
}

void record_reset(struct recorder *recorder, struct layer layer, uintptr_t pool)
{
    if (release_is_wanted(LAYER_SAMPLES, wire_pool_key(layer.source, pool)))
        put_word(recorder, WIRE_POOL_RESET, tagged(layer, pool));
}

void record_hit(struct recorder *recorder, struct layer layer)
{
    if (!sampling_is_on())
        put_word(recorder, WIRE_HIT, tagged(layer, 0));
}

void record_counter(struct recorder *recorder, enum wire_kind kind, enum source source, uint64_t value)
{
    put_word(recorder, kind, wire_tag(source, 0, value));
}
