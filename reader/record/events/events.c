#include "reader/record/events/events.h"

#include "reader/heap/malloc/allocators.h"
#include "reader/record/events/layer_events.h"
#include "reader/record/events/threads.h"
#include "reader/trace/writer/records.h"
#include "share/util/text.h"

#include <string.h>

void events_init(struct events *events, struct events_listener listener)
{
    *events = (struct events){listener};
    intern_tables_init(&events->intern_tables, listener.intern_tables);
    tracker_init(&events->tracker);
    events->layers.heap = &events->tracker;
}

void events_deinit(struct events *events)
{
    intern_tables_deinit(&events->intern_tables);
    tracker_deinit(&events->tracker);
    arenas_deinit(&events->arenas);
    layers_deinit(&events->layers);
    mappings_deinit(&events->mappings);
    buckets_deinit(&events->buckets);
    vector_deinit(&events->streams);
    id_map_deinit(&events->shared_threads);
    vector_deinit(&events->threads);
    vector_deinit(&events->active_threads);
    free(events->program_path);
}

// Restores the block of a realloc that failed or never returned.
static void abandon_resize(struct events *events, struct event_stream *stream)
{
    if (stream->resizing.address)
        tracker_put_back(&events->tracker, &stream->resizing, events->now_us);
    stream->resizing.address = 0;
    stream->resizing_older = false;
}

struct mapping_context events_mapping_context(struct events *events, uint32_t thread)
{
    return (struct mapping_context){
        &events->intern_tables,           &events->buckets, events->layers.by_id[SOURCE_MMAP],
        events->layers.by_id[SOURCE_BRK], thread,           events->now_us};
}

void events_start_image(struct events *events, char *program_path, uint64_t now_us)
{
    events->now_us = MAXIMUM(events->now_us, now_us);
    vector_for_each(stream, &events->streams)
        abandon_resize(events, stream);
    struct free_info info = {events->now_us, .reason = REASON_EXEC};
    tracker_free_all(&events->tracker, info);
    struct mapping_context context = events_mapping_context(events, ID_NONE);
    mappings_free_all(&events->mappings, &context);
    layers_free_all(&events->layers, info);
    events->streams.count = 0;
    id_map_clear(&events->buckets.ids);
    intern_tables_forget_image(&events->intern_tables);
    free(events->program_path);
    events->program_path = program_path;
}

void events_stop(struct events *events, enum end_reason reason)
{
    if (!events->is_stopped)
        events->stop_reason = reason;
    events->is_stopped = true;
}

__attribute__((noinline)) static uint32_t define_bucket(struct events *events,
                                                        const struct wire_allocate *record, uint32_t thread)
{
    uint32_t stack = intern_tables_stack(&events->intern_tables, record->stack);
    if (stack == ID_NONE || thread == ID_NONE)
        return ID_NONE;
    return buckets_define(&events->buckets,
                          bucket_key(record->stack, thread, record->size, record->stamp & WIRE_KIND_MASK),
                          &(struct bucket_fields){stack, thread, size_class_of(record->size), SOURCE_HEAP,
                                                  (record->stamp & WIRE_KIND_MASK) == WIRE_RESIZE_DONE});
}

RARELY_CALLED static void refuse_allocation(struct events *events, const struct wire_allocate *record)
{
    if (record->stack == WIRE_STACK_DROPPED)
        events->stackless_events++;
    else
        events_stop(events, events->buckets.count >= TRACE_MAX_ITEMS ? END_READER_LIMIT : END_BAD_EVENTS);
}

ALWAYS_INLINE void take_allocation(struct events *events, struct event_stream *stream,
                                   const struct wire_allocate *record)
{
    uint32_t bucket =
        id_map_find(&events->buckets.ids,
                    bucket_key(record->stack, stream->thread, record->size, record->stamp & WIRE_KIND_MASK));
    if (unlikely(bucket == ID_NONE))
        bucket = define_bucket(events, record, stream->thread);
    if (unlikely(bucket == ID_NONE || !record->address || record->size >> BLOCK_FIELD_BITS)) {
        refuse_allocation(events, record);
        return;
    }
    tracker_allocate(&events->tracker, bucket, record->address, record->size, events->now_us);
    stream->last_block = record->address;
    if (unlikely(stream->arena))
        arenas_enter(&events->arenas, &events->tracker, stream->arena, record->address);
}

ALWAYS_INLINE void take_free(struct events *events, struct event_stream *stream, uint64_t address,
                             uint32_t stack)
{
    tracker_free(&events->tracker, address,
                 (struct free_info){events->now_us, stack, REASON_FREE, stream->last_block == address});
    stream->last_block = 0;
}

static uint32_t stack_or_empty(const struct events *events, uint64_t hash)
{
    uint32_t stack = intern_tables_stack(&events->intern_tables, hash);
    return stack == ID_NONE ? STACK_EMPTY : stack;
}

static void begin_resize(struct events *events, struct event_stream *stream, uint64_t address)
{
    abandon_resize(events, stream);
    stream->resizing_older = !blocks_take(&events->tracker.blocks, address, &stream->resizing);
    stream->resizing_is_temporary = stream->last_block == address;
}

static void complete_resize(struct events *events, struct event_stream *stream, uint32_t stack)
{
    if (stream->resizing.address)
        tracker_count_free(
            &events->tracker, &stream->resizing,
            (struct free_info){events->now_us, stack, REASON_REALLOC, stream->resizing_is_temporary});
    events->tracker.older_frees += stream->resizing_older && !events->tracker.sample_interval;
    stream->resizing.address = stream->last_block = 0;
    stream->resizing_older = false;
}

static void take_module(struct events *events, const struct wire_module *module)
{
    AUTO_FREE char *path = must_strndup(module->path, module->path_size);
    bool is_program = !*path && module->flags & WIRE_MODULE_IS_PROGRAM && events->program_path;
    const char *name = is_program ? events->program_path : path;
    const struct allocator *allocator = allocator_of_library(path_file_name(name));
    intern_tables_load(&events->intern_tables, module, name, allocator ? allocator->arena_size : 0);
    if (events->intern_tables.has_unnamed_modules)
        events->listener.note(
            events->listener.context,
            "more than 65535 modules were loaded; frames in the further ones have no names");
}

static bool take_text(struct events *events, const struct wire_text *record)
{
    AUTO_FREE char *text = must_strndup(record->text, record->size);
    size_t used = MINIMUM(strlen(text) + 1, record->size);
    AUTO_FREE char *file = must_strndup(record->text + used, record->size - used);
    enum frame_kind kind = (record->detail & UINT8_MAX) == FRAME_GROUP ? FRAME_GROUP : FRAME_SCRIPT;
    switch (record->stamp & WIRE_KIND_MASK) {
    case WIRE_NAMED_FRAME:
        id_map_intern(&events->intern_tables.frames_by_name, record->subject,
                      intern_tables_frame_of_text(&events->intern_tables, kind, text, file,
                                                  (uint32_t)(record->detail >> 8)));
        return true;
    case WIRE_SOURCE:
        return layers_name(&events->layers, record->subject, text);
    case WIRE_MARK:
        events->listener.mark(events->listener.context, text);
        return true;
    default:
        events->listener.note(events->listener.context, text);
        return true;
    }
}

// Returns false if the record is invalid.
static bool take_other_record(struct events *events, struct event_stream *stream, const uint64_t *at)
{
    struct mapping_context context;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_STACK:
        return intern_tables_define_stacks(&events->intern_tables, (const struct wire_stack *)at);
    case WIRE_THREAD:
        abandon_resize(events, stream);
        threads_start(events, stream, at[1]);
        return true;
    case WIRE_THREAD_NAME:
        threads_rename(events, stream, (const struct wire_thread_name *)at);
        return true;
    case WIRE_MODULE:
        take_module(events, (const struct wire_module *)at);
        return true;
    case WIRE_MODULE_GONE:
        intern_tables_unload(&events->intern_tables, at[1]);
        return true;
    case WIRE_MAPPING:
        context = events_mapping_context(events, stream->thread);
        return mappings_take(&events->mappings, &context, (const struct wire_mapping *)at);
    case WIRE_COVERED:
        if (events->layers.combined)
            combined_cover(events->layers.combined, at[1], ((const struct wire_covered *)at)->size,
                           events->now_us);
        return true;
    case WIRE_NAMED_FRAME ... WIRE_NOTE:
        return take_text(events, (const struct wire_text *)at);
    default:
        return false;
    }
}

bool events_have_room(struct events *events)
{
    if (!intern_tables_has_room(&events->intern_tables) ||
        MAXIMUM(events->buckets.count, events->threads.count) >= TRACE_MAX_ITEMS)
        events_stop(events, END_READER_LIMIT);
    return !events->is_stopped;
}

__attribute__((noinline)) static void take_rare_record(struct events *events, struct event_stream *stream,
                                                       const uint64_t *at)
{
    const struct wire_allocate *allocation = (const struct wire_allocate *)at;
    uint64_t arena = 0;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_FREE_WITH_STACK:
        take_free(events, stream, at[1],
                  stack_or_empty(events, ((const struct wire_free_with_stack *)at)->stack));
        break;
    case WIRE_RESIZE_BEGIN:
        begin_resize(events, stream, at[1]);
        break;
    case WIRE_RESIZE_DONE:
        // A block that has not moved stays in its arena.
        if (events->arenas.count && stream->resizing.address == at[1])
            arena = arenas_leave(&events->arenas, &stream->resizing);
        complete_resize(events, stream, stack_or_empty(events, allocation->stack));
        take_allocation(events, stream, allocation);
        if (arena)
            arenas_enter(&events->arenas, &events->tracker, arena, at[1]);
        break;
    case WIRE_RESIZE_FREED:
        complete_resize(events, stream, STACK_EMPTY);
        break;
    case WIRE_RESIZE_FAILED:
        abandon_resize(events, stream);
        break;
    default:
        if (!take_other_record(events, stream, at))
            events_stop(events, END_BAD_EVENTS);
        events_have_room(events);
    }
}

void events_have_streams(struct events *events, size_t count)
{
    while (events->streams.count < count)
        vector_push(&events->streams, (struct event_stream){ID_NONE});
}

static void note_stream_activity(struct events *events, struct event_stream *stream)
{
    threads_note_activity(events, stream->thread);
    stream->is_active = true;
}

// Time never goes back. A record that was published late is concurrent with all since, so it can take the
// current time.
ALWAYS_INLINE void advance_time(struct events *events, uint64_t stamp)
{
    const struct time_scale *scale = &events->scale;
    int64_t age = (int64_t)(scale->stamp - stamp);
    int64_t time_us = (int64_t)scale->time_us - (int64_t)((double)MAXIMUM(age, 0) * scale->us_per_stamp);
    events->now_us = (uint64_t)MAXIMUM(time_us, (int64_t)events->now_us);
}

void events_advance_time(struct events *events, uint64_t stamp)
{
    advance_time(events, stamp);
}

void events_take(struct events *events, const struct due_record *records, size_t count)
{
    struct event_stream *streams = events->streams.items;
    for (const struct due_record *due = records; due < records + count && likely(!events->is_stopped);
         due++) {
        struct event_stream *stream = &streams[due->stream];
        const uint64_t *at = due->words;
        enum wire_kind kind = at[0] & WIRE_KIND_MASK;
        if (unlikely(!stream->is_active))
            note_stream_activity(events, stream);
        advance_time(events, at[0]);
        if (kind == WIRE_ALLOCATE)
            take_allocation(events, stream, (const struct wire_allocate *)at);
        else if (kind == WIRE_FREE)
            take_free(events, stream, at[1], STACK_EMPTY);
        else if (kind < WIRE_LAYER_ALLOCATE)
            take_rare_record(events, stream, at);
        else if (unlikely(!layer_events_take(events, stream, at)))
            events_stop(events, events->buckets.count >= TRACE_MAX_ITEMS ? END_READER_LIMIT : END_BAD_EVENTS);
    }
}

bool events_are_pending(const struct events *events)
{
    bool pending = sums_are_pending(&events->tracker.sums);
    for (enum source id = 0; id < MAX_SOURCES; id++)
        pending |= events->layers.by_id[id] && sums_are_pending(&events->layers.by_id[id]->tracker.sums);
    return pending;
}

void events_list_sums(struct events *events, struct sums *sums[MAX_SOURCES])
{
    sums[SOURCE_HEAP] = &events->tracker.sums;
    for (enum source id = SOURCE_HEAP + 1; id < MAX_SOURCES; id++)
        sums[id] = events->layers.by_id[id] ? &events->layers.by_id[id]->tracker.sums : NULL;
    if (events->layers.combined)
        sums[SOURCE_ALL] = combined_sums(events->layers.combined);
}

void events_end_chunk(struct events *events, buffer *out, uint64_t end_us, struct table_writer *metrics)
{
    struct sums *sums[MAX_SOURCES];
    events_list_sums(events, sums);
    intern_tables_flush(&events->intern_tables, out);
    threads_end_chunk(events, out);
    layers_put_definitions(&events->layers, out);
    put_table_record(out, RECORD_BUCKETS, &events->buckets.pending);
    // Each microsecond belongs to one chunk only, so that a block's allocation time identifies its chunk.
    events->now_us = MAXIMUM(events->now_us, end_us) + 1;
    put_chunk_record(out, events->now_us, metrics, sums);
}
