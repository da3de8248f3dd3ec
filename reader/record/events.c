#include "reader/record/events.h"

#include "reader/record/sources/layer_events.h"
#include "share/util/hash.h"

#include <string.h>

void events_init(struct events *events, struct events_listener listener)
{
    *events = (struct events){listener};
    catalogue_init(&events->catalogue, listener.catalogue);
    ledger_init(&events->ledger);
}

void events_deinit(struct events *events)
{
    catalogue_deinit(&events->catalogue);
    ledger_deinit(&events->ledger);
    layers_deinit(&events->layers);
    mappings_deinit(&events->mappings);
    origins_deinit(&events->origins);
    vector_deinit(&events->streams);
    vector_for_each(thread, &events->threads)
        free(thread->first_name);
    vector_deinit(&events->threads);
    vector_deinit(&events->active_threads);
    free(events->program_path);
}

// For a realloc that failed, or that never came back.
static void abandon_resize(struct events *events, struct event_stream *stream)
{
    if (stream->resizing.address)
        ledger_put_back(&events->ledger, &stream->resizing, events->now_us);
    stream->resizing.address = 0;
    stream->resizing_older = false;
}

static struct mapping_books books_for(struct events *events, uint32_t thread)
{
    return (struct mapping_books){&events->catalogue,
                                  &events->origins,
                                  events->layers.by_id[SOURCE_MMAP],
                                  events->layers.by_id[SOURCE_BRK],
                                  thread,
                                  events->now_us};
}

void events_start_image(struct events *events, char *program_path, uint64_t now_us)
{
    events->now_us = MAXIMUM(events->now_us, now_us);
    vector_for_each(stream, &events->streams)
        abandon_resize(events, stream);
    struct release release = {events->now_us, .manner = MANNER_EXEC};
    ledger_release_all(&events->ledger, release);
    struct mapping_books books = books_for(events, ID_NONE);
    mappings_release_all(&events->mappings, &books);
    layers_release_all(&events->layers, release);
    events->streams.count = 0;
    id_map_clear(&events->origins.ids);
    catalogue_forget_image(&events->catalogue);
    free(events->program_path);
    events->program_path = program_path;
}

void events_break_off(struct events *events, enum end_reason reason)
{
    if (!events->broken)
        events->breakage = reason;
    events->broken = true;
}

__attribute__((noinline)) static uint32_t define_origin(struct events *events,
                                                        const struct wire_allocate *record, uint32_t thread)
{
    uint32_t stack = catalogue_stack(&events->catalogue, record->stack);
    if (stack == ID_NONE || thread == ID_NONE)
        return ID_NONE;
    return origins_define(&events->origins,
                          origin_key(record->stack, thread, record->size, record->stamp & WIRE_KIND_MASK),
                          &(struct origin_facts){stack, thread, size_class_of(record->size), SOURCE_HEAP,
                                                 (record->stamp & WIRE_KIND_MASK) == WIRE_RESIZE_DONE});
}

ALWAYS_INLINE void take_allocation(struct events *events, struct event_stream *stream,
                                   const struct wire_allocate *record)
{
    uint32_t origin =
        id_map_find(&events->origins.ids,
                    origin_key(record->stack, stream->thread, record->size, record->stamp & WIRE_KIND_MASK));
    if (unlikely(origin == ID_NONE))
        origin = define_origin(events, record, stream->thread);
    if (unlikely(origin == ID_NONE || !record->address || record->size >> BLOCK_FIELD_BITS)) {
        events_break_off(events,
                         events->origins.count >= TRACE_MAX_ITEMS ? END_READER_LIMIT : END_BAD_EVENTS);
        return;
    }
    ledger_allocate(&events->ledger, origin, record->address, record->size, events->now_us);
    stream->last_block = record->address;
}

ALWAYS_INLINE void take_free(struct events *events, struct event_stream *stream, uint64_t address,
                             uint32_t stack)
{
    ledger_free(&events->ledger, address,
                (struct release){events->now_us, stack, MANNER_FREE, stream->last_block == address});
    stream->last_block = 0;
}

static uint32_t stack_or_empty(const struct events *events, uint64_t hash)
{
    uint32_t stack = catalogue_stack(&events->catalogue, hash);
    return stack == ID_NONE ? STACK_EMPTY : stack;
}

static void begin_resize(struct events *events, struct event_stream *stream, uint64_t address)
{
    abandon_resize(events, stream);
    stream->resizing_older = !blocks_take(&events->ledger.blocks, address, &stream->resizing);
    stream->resizing_is_temporary = stream->last_block == address;
}

static void complete_resize(struct events *events, struct event_stream *stream, uint32_t stack)
{
    if (stream->resizing.address)
        ledger_release(
            &events->ledger, &stream->resizing,
            (struct release){events->now_us, stack, MANNER_REALLOC, stream->resizing_is_temporary});
    events->ledger.older_frees += stream->resizing_older && !events->ledger.sample_interval;
    stream->resizing.address = stream->last_block = 0;
    stream->resizing_older = false;
}

void events_note_activity(struct events *events, uint32_t thread)
{
    if (thread != ID_NONE && !events->threads.items[thread].is_active) {
        events->threads.items[thread].is_active = true;
        vector_push(&events->active_threads, thread);
    }
}

uint32_t events_add_thread(struct events *events, uint64_t tid)
{
    uint32_t id = (uint32_t)events->threads.count;
    char *name = events->listener.thread_name(events->listener.catalogue.context, tid);
    vector_push(&events->threads, (struct event_thread){tid, .first_name = name});
    events_note_activity(events, id);
    return id;
}

static void take_module(struct events *events, const struct wire_module *module)
{
    AUTO_FREE char *path = must_strndup(module->path, module->path_size);
    bool is_program = !*path && module->flags & WIRE_MODULE_IS_PROGRAM && events->program_path;
    catalogue_load(&events->catalogue, module, is_program ? events->program_path : path);
}

static bool take_text(struct events *events, const struct wire_text *record)
{
    AUTO_FREE char *text = must_strndup(record->text, record->size);
    size_t used = MINIMUM(strlen(text) + 1, record->size);
    AUTO_FREE char *file = must_strndup(record->text + used, record->size - used);
    enum frame_kind kind = (record->detail & UINT8_MAX) == FRAME_GROUP ? FRAME_GROUP : FRAME_SCRIPT;
    switch (record->stamp & WIRE_KIND_MASK) {
    case WIRE_NAMED_FRAME:
        id_map_intern(
            &events->catalogue.frames_by_name, record->subject,
            catalogue_frame_of_text(&events->catalogue, kind, text, file, (uint32_t)(record->detail >> 8)));
        return true;
    case WIRE_SOURCE:
        return layers_name(&events->layers, record->subject, text);
    case WIRE_MARK:
        events->listener.mark(events->listener.catalogue.context, text);
        return true;
    default:
        events->listener.note(events->listener.catalogue.context, text);
        return true;
    }
}

// False if it makes no sense.
static bool take_other_record(struct events *events, struct event_stream *stream, const uint64_t *at)
{
    struct mapping_books books;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_STACK:
        return catalogue_define_stacks(&events->catalogue, (const struct wire_stack *)at);
    case WIRE_THREAD:
        abandon_resize(events, stream);
        *stream = (struct event_stream){events_add_thread(events, at[1])};
        return true;
    case WIRE_MODULE:
        take_module(events, (const struct wire_module *)at);
        return true;
    case WIRE_MODULE_GONE:
        catalogue_unload(&events->catalogue, at[1]);
        return true;
    case WIRE_MAPPING:
        books = books_for(events, stream->thread);
        return mappings_take(&events->mappings, &books, (const struct wire_mapping *)at);
    case WIRE_NAMED_FRAME ... WIRE_NOTE:
        return take_text(events, (const struct wire_text *)at);
    default:
        return false;
    }
}

bool events_have_room(struct events *events)
{
    if (!catalogue_has_room(&events->catalogue) ||
        MAXIMUM(events->origins.count, events->threads.count) >= TRACE_MAX_ITEMS)
        events_break_off(events, END_READER_LIMIT);
    return !events->broken;
}

__attribute__((noinline)) static void take_rare_record(struct events *events, struct event_stream *stream,
                                                       const uint64_t *at)
{
    const struct wire_allocate *allocation = (const struct wire_allocate *)at;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_FREE_WITH_STACK:
        take_free(events, stream, at[1],
                  stack_or_empty(events, ((const struct wire_free_with_stack *)at)->stack));
        break;
    case WIRE_RESIZE_BEGIN:
        begin_resize(events, stream, at[1]);
        break;
    case WIRE_RESIZE_DONE:
        complete_resize(events, stream, stack_or_empty(events, allocation->stack));
        take_allocation(events, stream, allocation);
        break;
    case WIRE_RESIZE_FREED:
        complete_resize(events, stream, STACK_EMPTY);
        break;
    case WIRE_RESIZE_FAILED:
        abandon_resize(events, stream);
        break;
    default:
        if (!take_other_record(events, stream, at))
            events_break_off(events, END_BAD_EVENTS);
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
    events_note_activity(events, stream->thread);
    stream->is_active = true;
}

// A record that was published late is concurrent with all that came since, so it may count as now.
ALWAYS_INLINE void advance_time(struct events *events, uint64_t stamp)
{
    const struct time_scale *scale = &events->scale;
    int64_t age = (int64_t)(scale->stamp - stamp);
    int64_t time_us = (int64_t)scale->time_us - (int64_t)((double)MAXIMUM(age, 0) * scale->us_per_stamp);
    events->now_us = (uint64_t)MAXIMUM(time_us, (int64_t)events->now_us);
}

void events_take(struct events *events, const struct due_record *records, size_t count)
{
    struct event_stream *streams = events->streams.items;
    for (const struct due_record *due = records; due < records + count && likely(!events->broken); due++) {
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
            events_break_off(events,
                             events->origins.count >= TRACE_MAX_ITEMS ? END_READER_LIMIT : END_BAD_EVENTS);
    }
}

// A thread is defined in its first chunk, and again whenever its name has changed.
static void put_threads(struct events *events, buffer *out, buffer *payload)
{
    vector_for_each(id, &events->active_threads) {
        struct event_thread *thread = &events->threads.items[*id];
        AUTO_FREE char *present_name =
            events->listener.thread_name(events->listener.catalogue.context, thread->tid);
        AUTO_FREE char *first_name = thread->first_name;
        const char *name = present_name ? present_name : first_name;
        uint64_t name_hash = name ? hash_bytes(0, name, strlen(name)) : thread->name_hash;
        if (*id >= events->written_threads || name_hash != thread->name_hash) {
            put_varint(payload, *id);
            put_varint(payload, thread->tid);
            put_text(payload, name ? name : "");
            put_record(out, RECORD_THREAD, payload);
        }
        *thread = (struct event_thread){thread->tid, name_hash};
    }
    events->active_threads.count = 0;
    vector_for_each(stream, &events->streams)
        stream->is_active = false;
    events->written_threads = (uint32_t)events->threads.count;
}

bool events_are_pending(const struct events *events)
{
    bool pending = sums_are_pending(&events->ledger.sums);
    for (enum source id = 0; id < MAX_SOURCES; id++)
        pending |= events->layers.by_id[id] && sums_are_pending(&events->layers.by_id[id]->ledger.sums);
    return pending;
}

void events_end_chunk(struct events *events, buffer *out, uint64_t end_us, struct table_writer *readings)
{
    buffer payload = {0};
    catalogue_flush(&events->catalogue, out);
    put_threads(events, out, &payload);
    layers_put_definitions(&events->layers, out);
    put_table_record(out, RECORD_ORIGINS, &events->origins.unwritten);
    // A time belongs to one chunk only, which is how a block's chunk of birth is known.
    events->now_us = MAXIMUM(events->now_us, end_us) + 1;
    put_varint(&payload, events->now_us);
    put_table(&payload, readings);
    sums_end_chunk(&events->ledger.sums, SOURCE_HEAP, &payload, events->now_us);
    layers_end_chunk(&events->layers, &payload, events->now_us);
    put_record(out, RECORD_CHUNK, &payload);
    vector_deinit(&payload);
}
