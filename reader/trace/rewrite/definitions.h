// The modules, frames, stacks, threads, sources and buckets of a trace that is being rewritten. Each has an
// `id`, which is its id in the new trace, or ID_NONE until something there has needed it.
#pragma once

#include "reader/trace/format.h"
#include "share/elf/build_id.h"
#include "share/util/string_pool.h"

struct old_module {
    uint32_t id, path;
    struct build_id build_id;
};

struct old_location {
    uint32_t function, file, line;
};

struct old_frame {
    uint32_t id, module, kind, first_location, location_count;
    uint64_t offset;
};

struct old_stack {
    uint32_t id, parent, frame;
};

struct old_thread {
    uint32_t id, name;
    uint64_t tid;
};

struct old_bucket {
    uint32_t id, stack, thread, group;
    // Where there was no room for its stack, the blocks of this many first chunks count under "[other
    // stacks]". It is ALL_CHUNKS for as long as that goes on.
    uint32_t folded_chunks;
    uint8_t size_class, source, is_realloc;
    uint64_t live_bytes; // kept only for a live trace
};

enum { ALL_CHUNKS = UINT32_MAX };

struct definitions {
    struct string_pool texts;
    VECTOR(struct old_module) modules;
    VECTOR(struct old_location) locations;
    VECTOR(struct old_frame) frames;
    VECTOR(struct old_stack) stacks;
    VECTOR(struct old_thread) threads;
    struct id_map thread_indexes;
    VECTOR(struct old_bucket) buckets;
    uint32_t source_names[MAX_SOURCES]; // 0 for a source that the trace lacks
    // These have got symbols or a name since the caller last emptied the lists.
    VECTOR(uint32_t) named_frames, named_threads;
};

void definitions_init(struct definitions *definitions);
void definitions_deinit(struct definitions *definitions);

// Skips records that define nothing. Damage fails the cursor.
void definitions_read(struct definitions *definitions, uint64_t type, struct cursor *record);
bool record_is_definition(uint64_t type);

// Forgets the ids, for another new trace.
void definitions_forget_ids(struct definitions *definitions);

// A frame takes about as much of a file as this many stacks or buckets.
enum { FRAME_WEIGHT = 8 };

static inline uint64_t definitions_weight(const struct definitions *definitions)
{
    return FRAME_WEIGHT * definitions->frames.count + definitions->stacks.count + definitions->buckets.count;
}
