// Makes sense of the library's records, in the order of their stamps, and writes chunks of them.
#pragma once

#include "reader/record/sources/mappings.h"
#include "reader/trace/writer/catalogue.h"
#include "share/protocol/control.h"

// What is remembered of each stream's current thread.
struct event_stream {
    uint32_t thread; // ID_NONE until its first record
    bool is_active; // in the current chunk
    uint64_t last_block; // if its last event allocated one; else 0
    struct block resizing; // address 0 unless a realloc of a known block is under way
    bool resizing_older, resizing_is_temporary;
    // The same for the other layers, with addresses tagged by source. There the old block stays live.
    uint64_t last_layer_block, layer_resizing_address;
    struct block layer_resizing;
};

struct event_thread {
    uint64_t tid, name_hash;
    char *first_name; // until its first chunk ends, by when it may be gone
    bool is_active; // in the current chunk
};

// Where names come from. `thread_name` returns NULL where it has none; the caller frees the others.
struct events_listener {
    struct catalogue_listener catalogue;
    char *(*thread_name)(void *context, uint64_t tid);
    void (*mark)(void *context, const char *name);
    void (*note)(void *context, const char *text);
};

// Maps stamps to microseconds since the start: `stamp` was at `time_us`.
struct time_scale {
    uint64_t stamp, time_us;
    double us_per_stamp;
};

struct events {
    struct events_listener listener;
    struct catalogue catalogue;
    struct ledger ledger; // the heap's
    struct layers layers;
    struct mappings mappings;
    struct origins origins;
    uint64_t hook_hits[MAX_COUNTED_HOOKS];
    VECTOR(struct event_stream) streams;
    VECTOR(struct event_thread) threads;
    VECTOR(uint32_t) active_threads;
    uint32_t written_threads;
    char *program_path; // for the module that has no name

    struct time_scale scale;
    uint64_t now_us;
    bool broken; // no further record is taken
    enum end_reason breakage;
};

void events_init(struct events *events, struct events_listener listener);
void events_deinit(struct events *events);

// A new program image: the blocks of the old one, if any, go with it. Takes over `program_path`.
void events_start_image(struct events *events, char *program_path, uint64_t now_us);

// A new thread's id in the trace, or an earlier one's mark that it is still at work.
uint32_t events_add_thread(struct events *events, uint64_t tid);
void events_note_activity(struct events *events, uint32_t thread);

// False, and broken, once an id is about to outgrow its limit.
bool events_have_room(struct events *events);

// No further record is taken.
void events_break_off(struct events *events, enum end_reason reason);

// Makes the streams with lower numbers known.
void events_have_streams(struct events *events, size_t count);

// A whole record of a known stream.
struct due_record {
    const uint64_t *words;
    uint32_t stream;
};

void events_take(struct events *events, const struct due_record *records, size_t count);

// Whether the current chunk has anything in it.
bool events_are_pending(const struct events *events);

// Appends what is new and a chunk that ends now or at `end_us`, whichever is later. Empties `readings`.
void events_end_chunk(struct events *events, buffer *out, uint64_t end_us, struct table_writer *readings);
