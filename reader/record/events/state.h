// The decoder's state, which the modules of this folder share.
#pragma once

#include "reader/record/sources/arenas.h"
#include "reader/record/sources/mappings.h"
#include "reader/trace/writer/intern_tables.h"
#include "share/protocol/control.h"

// What the decoder remembers of each stream's current thread.
struct event_stream {
    uint32_t thread; // ID_NONE until its first record
    bool is_active; // in the current chunk
    uint64_t last_block; // the block that its last event allocated, or 0
    struct block resizing; // address 0 unless a realloc of a known block is under way
    bool resizing_older, resizing_is_temporary;
    // These do the same for layers, with addresses tagged by source. A layer's old block stays live during a
    // resize.
    uint64_t last_layer_block, layer_resizing_address;
    struct block layer_resizing;
    uint64_t tid, name_stamp; // the second is that of its newest name
    bool shares_thread; // see threads.h
    // arena_events.c keeps these.
    uint16_t arena;
    uint64_t reset_began_us;
    struct block moving;
};

struct event_thread {
    uint64_t tid; // 0 if it stands for many threads
    char name[WIRE_THREAD_NAME_SIZE];
    bool is_written; // with this name
    bool is_active; // in the current chunk
};

// The decoder's callbacks. `thread_name` returns a name that the caller frees, or NULL.
struct events_listener {
    struct intern_tables_listener intern_tables;
    char *(*thread_name)(void *context, uint64_t tid);
    void (*mark)(void *context, const char *name);
    void (*note)(void *context, const char *text);
    void *context;
};

// Converts stamps to microseconds since the start. `stamp` was taken at `time_us`.
struct time_scale {
    uint64_t stamp, time_us;
    double us_per_stamp;
};

struct events {
    struct events_listener listener;
    struct intern_tables intern_tables;
    struct tracker tracker; // the heap's
    struct arenas arenas;
    struct layers layers;
    struct mappings mappings;
    struct buckets buckets;
    uint64_t hook_hits[MAX_COUNTED_HOOKS];
    VECTOR(struct event_stream) streams;
    VECTOR(struct event_thread) threads;
    VECTOR(uint32_t) active_threads;
    struct id_map shared_threads; // by a hash of the name
    uint32_t successor_threads; // those with an id of their own that took over a stream
    char *program_path; // the path for the main program's module, which comes without one

    struct time_scale scale;
    uint64_t now_us;
    struct gap *gap; // NULL unless the records lie in a gap
    uint64_t stackless_events; // those that came with WIRE_STACK_DROPPED
    bool is_stopped; // no further record is taken
    enum end_reason stop_reason;
};
