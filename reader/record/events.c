#include "reader/record/events.h"

#include "reader/record/layer_events.h"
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

static void break_off(struct events *events, enum end_reason reason)
{
    if (!events->broken)
        events->breakage = reason;
    events->broken = true;
}

// The record's length in words, or 0 if it is not one or does not fit.
ALWAYS_INLINE size_t record_length(const uint64_t *at, size_t available)
{
    size_t length;
    switch (at[0] & WIRE_KIND_MASK) {
    case WIRE_ALLOCATE:
    case WIRE_RESIZE_DONE:
        length = WIRE_WORDS(struct wire_allocate);
        break;
    case WIRE_FREE_WITH_STACK:
        length = WIRE_WORDS(struct wire_free_with_stack);
        break;
    case WIRE_STACK:
        length = available > 1 && at[1] < WIRE_PACKET_WORDS
                     ? WIRE_WORDS(struct wire_stack) + at[1] * WIRE_WORDS(struct wire_frame)
                     : SIZE_MAX;
        break;
    case WIRE_MODULE:
        length = available > 1 && at[1] <= WIRE_MAX_PATH ? WIRE_WORDS(struct wire_module) + (at[1] + 7) / 8
                                                         : SIZE_MAX;
        break;
    case WIRE_MAPPING:
        length = WIRE_WORDS(struct wire_mapping);
        break;
    case WIRE_NAMED_FRAME ... WIRE_NOTE:
        length = available > 1 && at[1] <= WIRE_MAX_PATH ? WIRE_WORDS(struct wire_text) + (at[1] + 7) / 8
                                                         : SIZE_MAX;
        break;
    case WIRE_LAYER_ALLOCATE ... WIRE_LAYER_RESIZE:
        length = wire_layer_block_words(at[0] & WIRE_KIND_MASK);
        break;
    default:
        length = WIRE_WORDS(struct wire_free);
    }
    return length <= available ? length : 0;
}

// The stack's hash is already random, and the rest is spread over all its bits.
ALWAYS_INLINE uint64_t origin_key(const struct wire_allocate *record, uint32_t thread)
{
    uint64_t rest =
        (uint64_t)thread << 16 | size_class_of(record->size) << 8 | (record->stamp & WIRE_KIND_MASK);
    return record->stack + rest * 0xc2b2ae3d27d4eb4f;
}

__attribute__((noinline)) static uint32_t define_origin(struct events *events,
                                                        const struct wire_allocate *record, uint32_t thread)
{
    uint32_t stack = catalogue_stack(&events->catalogue, record->stack);
    if (stack == ID_NONE || thread == ID_NONE)
        return ID_NONE;
    return origins_define(&events->origins, origin_key(record, thread),
                          &(struct origin_facts){stack, thread, size_class_of(record->size), SOURCE_HEAP,
                                                 (record->stamp & WIRE_KIND_MASK) == WIRE_RESIZE_DONE});
}

ALWAYS_INLINE void take_allocation(struct events *events, struct event_stream *stream,
                                   const struct wire_allocate *record)
{
    uint32_t origin = id_map_find(&events->origins.ids, origin_key(record, stream->thread));
    if (unlikely(origin == ID_NONE))
        origin = define_origin(events, record, stream->thread);
    if (unlikely(origin == ID_NONE || !record->address || record->size >> BLOCK_FIELD_BITS)) {
        break_off(events, events->origins.count >= TRACE_MAX_ITEMS ? END_READER_LIMIT : END_BAD_EVENTS);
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
    case WIRE_LAYER_ALLOCATE ... WIRE_COLLECTIONS:
        return layer_events_take(events, stream, at);
    default:
        return false;
    }
}

bool events_have_room(struct events *events)
{
    if (!catalogue_has_room(&events->catalogue) ||
        MAXIMUM(events->origins.count, events->threads.count) >= TRACE_MAX_ITEMS)
        break_off(events, END_READER_LIMIT);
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
            break_off(events, END_BAD_EVENTS);
        events_have_room(events);
    }
}

static struct event_stream *stream_at(struct events *events, uint32_t index)
{
    while (events->streams.count <= index)
        vector_push(&events->streams, (struct event_stream){ID_NONE});
    return &events->streams.items[index];
}

void events_prefetch(struct events *events, uint32_t stream, const uint64_t *at, const uint64_t *end)
{
    uint32_t thread = stream_at(events, stream)->thread;
    for (size_t length; at < end && (length = record_length(at, (size_t)(end - at))); at += length) {
        enum wire_kind kind = at[0] & WIRE_KIND_MASK;
        const struct wire_stack *stacks = (const struct wire_stack *)at;
        uint64_t source = at[1] >> (WIRE_VALUE_BITS + 8);
        if (likely(kind < WIRE_STACK))
            blocks_prefetch(&events->ledger.blocks, at[1]);
        else if (kind >= WIRE_LAYER_ALLOCATE && source < MAX_SOURCES && events->layers.by_number[source])
            blocks_prefetch(&events->layers.by_number[source]->ledger.blocks, wire_untagged(at[1]));
        if (kind == WIRE_ALLOCATE)
            id_map_prefetch(&events->origins.ids, origin_key((const struct wire_allocate *)at, thread));
        for (uint64_t i = 0; kind == WIRE_STACK && i <= stacks->count; i++)
            id_map_prefetch(&events->catalogue.stack_ids, i ? stacks->frames[i - 1].stack : stacks->parent);
    }
}

// A record that was published late is concurrent with all that came since, so it may count as now.
ALWAYS_INLINE void advance_time(struct events *events, uint64_t stamp)
{
    const struct time_scale *scale = &events->scale;
    int64_t age = (int64_t)(scale->stamp - stamp);
    int64_t time_us = (int64_t)scale->time_us - (int64_t)((double)MAXIMUM(age, 0) * scale->us_per_stamp);
    events->now_us = (uint64_t)MAXIMUM(time_us, (int64_t)events->now_us);
}

const uint64_t *events_take(struct events *events, uint32_t index, const uint64_t *at, const uint64_t *end,
                            uint64_t limit)
{
    struct event_stream *stream = stream_at(events, index);
    events_note_activity(events, stream->thread);
    do {
        size_t length = record_length(at, (size_t)(end - at));
        if (unlikely(!length || events->broken)) {
            break_off(events, END_BAD_EVENTS);
            return end;
        }
        enum wire_kind kind = at[0] & WIRE_KIND_MASK;
        advance_time(events, at[0]);
        if (kind == WIRE_ALLOCATE) {
            take_allocation(events, stream, (const struct wire_allocate *)at);
        } else if (kind == WIRE_FREE) {
            take_free(events, stream, at[1], STACK_EMPTY);
        } else {
            take_rare_record(events, stream, at);
        }
        at += length;
    } while (at < end && wire_before(at[0], limit));
    return at;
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
    events->written_threads = (uint32_t)events->threads.count;
}

bool events_are_pending(const struct events *events)
{
    bool pending = events->ledger.births.count;
    for (enum source id = 0; id < MAX_SOURCES; id++)
        pending |= events->layers.by_id[id] && events->layers.by_id[id]->ledger.births.count;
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
    ledger_end_chunk(&events->ledger, SOURCE_HEAP, &payload, events->now_us);
    layers_end_chunk(&events->layers, &payload, events->now_us);
    put_record(out, RECORD_CHUNK, &payload);
    vector_deinit(&payload);
}
