#include "preload/record.h"

#include "share/util/hash.h"

#include <string.h>

// Returns what to give thread_set_busy afterwards.
static uintptr_t start_recording(const struct recorder *recorder)
{
    uintptr_t outer = recorder->thread->busy;
    thread_set_busy(recorder->thread, outer | BUSY_RECORDING);
    return outer;
}

uint64_t record_stack(struct recorder *recorder, uintptr_t frame, uintptr_t old_block)
{
    uintptr_t outer = start_recording(recorder);
    uint64_t stack = stack_take(recorder, frame, false, old_block);
    thread_set_busy(recorder->thread, outer);
    return stack;
}

static uint64_t tagged(struct layer layer, uint64_t value)
{
    return wire_tag(layer.source, layer.hook, value);
}

static void put_word(struct recorder *recorder, enum wire_kind kind, uint64_t word)
{
    uintptr_t outer = start_recording(recorder);
    stream_put_word(&recorder->stream, kind, word);
    thread_set_busy(recorder->thread, outer);
}

// Pools stand among the blocks, told apart by the place of the hook's number.
static uint64_t pool_key(struct layer layer, uintptr_t pool)
{
    return wire_tag(layer.source, 1, pool);
}

static void remember_sample(struct layer layer, const struct new_block *block)
{
    sampling_remember(LAYER_SAMPLES, wire_tag(layer.source, 0, block->address));
    if (block->pool)
        sampling_remember(LAYER_SAMPLES, pool_key(layer, block->pool));
}

ALWAYS_INLINE void put_block(struct recorder *recorder, enum wire_kind kind, struct layer layer,
                             const struct new_block *block, uintptr_t old_block)
{
    uintptr_t outer = start_recording(recorder);
    uint32_t words = wire_layer_block_words(kind);
    struct wire_layer_block *record = stream_reserve(&recorder->stream, words);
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

// A pool that a program describes may hand out anything.
static bool admit_block(struct recorder *recorder, const struct new_block *block)
{
    if (block->stack == STACK_NOT_WANTED || !wire_untagged(block->address))
        return false;
    bool fits = !(block->size >> WIRE_VALUE_BITS);
    if (unlikely(!fits))
        channel_count_lost_event(recorder->stream.channel);
    return fits;
}

void record_allocation(struct recorder *recorder, struct layer layer, const struct new_block *block)
{
    if (!admit_block(recorder, block))
        return;
    if (block->pool || block->group)
        put_block(recorder, WIRE_POOL_ALLOCATE, layer, block, 0);
    else
        put_block(recorder, WIRE_LAYER_ALLOCATE, layer, block, 0);
}

void record_free(struct recorder *recorder, struct layer layer, uintptr_t block)
{
    if (release_is_wanted(LAYER_SAMPLES, wire_tag(layer.source, 0, block)))
        put_word(recorder, WIRE_LAYER_FREE, tagged(layer, block));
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
    if (admit_block(recorder, block))
        put_block(recorder, WIRE_LAYER_RESIZE, layer, block,
                  release_is_wanted(LAYER_SAMPLES, wire_tag(layer.source, 0, old_block)) ? old_block : 0);
    else
        record_free(recorder, layer, old_block);
}

void record_reset(struct recorder *recorder, struct layer layer, uintptr_t pool)
{
    if (release_is_wanted(LAYER_SAMPLES, pool_key(layer, pool)))
        put_word(recorder, WIRE_POOL_RESET, tagged(layer, pool));
}

void record_hit(struct recorder *recorder, struct layer layer)
{
    if (!sampling_is_on())
        put_word(recorder, WIRE_HIT, tagged(layer, 0));
}

void record_own_total(struct recorder *recorder, enum source source, uint64_t bytes)
{
    put_word(recorder, WIRE_OWN_TOTAL, wire_tag(source, 0, bytes));
}

void record_collections(struct recorder *recorder, enum source source, uint64_t runs)
{
    put_word(recorder, WIRE_COLLECTIONS, wire_tag(source, 0, runs));
}

// The record's text is the function, a NUL and the file. False if recording is over.
static bool put_text(struct recorder *recorder, enum wire_kind kind, uint64_t subject, uint64_t detail,
                     const struct frame_text *text)
{
    size_t first = MINIMUM(text->function_size, WIRE_MAX_PATH / 3);
    size_t second = MINIMUM(text->file_size, WIRE_MAX_PATH / 2), size = first + 1 + second;
    uintptr_t outer = start_recording(recorder);
    uint32_t words = WIRE_WORDS(struct wire_text) + (size + 7) / 8;
    struct wire_text *record = stream_reserve(&recorder->stream, words);
    if (record) {
        *record = (struct wire_text){stream_stamp(&recorder->stream, kind), size, subject, detail};
        memcpy(record->text, text->function, first);
        record->text[first] = '\0';
        memcpy(record->text + first + 1, text->file, second);
        stream_commit(&recorder->stream, words);
    }
    thread_set_busy(recorder->thread, outer);
    return record != NULL;
}

static void put_string(struct recorder *recorder, enum wire_kind kind, uint64_t subject, const char *text)
{
    put_text(recorder, kind, subject, 0, &(struct frame_text){text, "", strnlen(text, WIRE_MAX_PATH)});
}

void record_named_frame(struct recorder *recorder, uint64_t name, enum frame_kind kind,
                        const struct frame_text *text)
{
    if (put_text(recorder, WIRE_NAMED_FRAME, name, (uint64_t)text->line << 8 | kind, text))
        sent_stacks_insert(&recorder->session->sent, name);
}

uint64_t record_group(struct recorder *recorder, const char *name, size_t size)
{
    uint64_t group = wire_frame_name(hash_bytes(FRAME_GROUP, name, size));
    if (unlikely(!sent_stacks_contain(&recorder->session->sent, group)))
        record_named_frame(recorder, group, FRAME_GROUP, &(struct frame_text){name, "", size});
    return group;
}

void record_source(struct recorder *recorder, enum source source, const char *name)
{
    put_string(recorder, WIRE_SOURCE, source, name);
}

void record_mark(struct recorder *recorder, const char *name)
{
    put_string(recorder, WIRE_MARK, 0, name);
}

void record_note(struct recorder *recorder, const char *text)
{
    put_string(recorder, WIRE_NOTE, 0, text);
}
