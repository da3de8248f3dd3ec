#include "reader/record/events/threads.h"

#include "reader/trace/writer/records.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <ctype.h>
#include <stdio.h>

enum {
    MOST_SUCCESSORS = 256,
    // Without streams, nothing says how many threads live at once.
    MOST_WITHOUT_STREAM = 4096,
    // Names may be made for each request too. Past the first limit they lose their numbers, and past the
    // second everything.
    MOST_EXACT_NAMES = 256,
    MOST_NAMES = 512,
};

void threads_note_activity(struct events *events, uint32_t thread)
{
    if (thread != ID_NONE && !events->threads.items[thread].is_active) {
        events->threads.items[thread].is_active = true;
        vector_push(&events->active_threads, thread);
    }
}

// `name` may be NULL.
static void set_name(struct events *events, uint32_t id, const char *name)
{
    struct event_thread *thread = &events->threads.items[id];
    threads_note_activity(events, id);
    if (!name || text_equal(name, thread->name))
        return;
    snprintf(thread->name, sizeof thread->name, "%s", name);
    thread->is_written = false;
}

static uint32_t new_thread(struct events *events, uint64_t tid, const char *name)
{
    uint32_t id = (uint32_t)events->threads.count;
    vector_push(&events->threads, (struct event_thread){tid});
    set_name(events, id, name);
    return id;
}

// Turns "request-123" into "request-#".
static char *without_numbers(const char *name)
{
    char *general = must_strdup(name), *end = general;
    for (const char *at = name; *at; at++) {
        if (!isdigit((unsigned char)*at))
            *end++ = *at;
        else if (!isdigit((unsigned char)at[1]))
            *end++ = '#';
    }
    *end = '\0';
    return general;
}

// Returns ID_NONE if the name is new, and there are `most` names already.
static uint32_t shared_thread_within(struct events *events, const char *name, size_t most)
{
    uint64_t key = hash_bytes(0, name, strlen(name));
    uint32_t id = id_map_find(&events->shared_threads, key);
    if (id == ID_NONE && events->shared_threads.count < most)
        id = id_map_intern(&events->shared_threads, key, new_thread(events, 0, name));
    return id;
}

static uint32_t shared_thread(struct events *events, const char *name)
{
    uint32_t id = shared_thread_within(events, name, MOST_EXACT_NAMES);
    if (id != ID_NONE)
        return id;
    AUTO_FREE char *general = without_numbers(name);
    id = shared_thread_within(events, general, MOST_NAMES);
    return id != ID_NONE ? id : shared_thread_within(events, "", SIZE_MAX);
}

// Returns NULL if the thread has ended.
static char *present_name(const struct events *events, uint64_t tid)
{
    return events->listener.thread_name(events->listener.context, tid);
}

uint32_t threads_add(struct events *events, uint64_t tid)
{
    AUTO_FREE char *name = present_name(events, tid);
    return events->threads.count < MOST_WITHOUT_STREAM + events->streams.count
               ? new_thread(events, tid, name)
               : shared_thread(events, name ? name : "");
}

void threads_start(struct events *events, struct event_stream *stream, uint64_t tid)
{
    bool is_successor = stream->tid != 0,
         shares = is_successor && events->successor_threads == MOST_SUCCESSORS;
    events->successor_threads += is_successor && !shares;
    // A shared id comes with the name, which is the stream's next record.
    *stream = (struct event_stream){shares ? ID_NONE : new_thread(events, tid, NULL), .tid = tid,
                                    .shares_thread = shares};
}

static struct event_stream *stream_of(struct events *events, struct event_stream *likeliest, uint64_t tid)
{
    if (likeliest->tid == tid)
        return likeliest;
    vector_for_each(stream, &events->streams) {
        if (stream->tid == tid)
            return stream;
    }
    return NULL;
}

void threads_rename(struct events *events, struct event_stream *stream, const struct wire_thread_name *record)
{
    stream = record->tid ? stream_of(events, stream, record->tid) : NULL;
    if (!stream || (stream->name_stamp && wire_before(record->stamp, stream->name_stamp)))
        return;
    AUTO_FREE char *name = record->name[0] ? must_strndup(record->name, sizeof record->name - 1)
                                           : present_name(events, record->tid);
    stream->name_stamp = record->stamp;
    if (stream->shares_thread)
        stream->thread = shared_thread(events, name ? name : "");
    else
        set_name(events, stream->thread, name);
}

void threads_end_chunk(struct events *events, buffer *out)
{
    vector_for_each(id, &events->active_threads) {
        struct event_thread *thread = &events->threads.items[*id];
        // No hook sees a name that is written to /proc.
        AUTO_FREE char *name = thread->tid ? present_name(events, thread->tid) : NULL;
        set_name(events, *id, name);
        if (!thread->is_written)
            put_thread_record(out, *id, thread->tid, thread->name);
        thread->is_written = true;
        thread->is_active = false;
    }
    events->active_threads.count = 0;
    vector_for_each(stream, &events->streams)
        stream->is_active = false;
}
