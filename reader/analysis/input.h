// One trace while it is being loaded. It is read twice: for its definitions, and then, with every
// symbol known and so every filter decided, for its chunks.
#pragma once

#include "reader/analysis/profile.h"

struct origin {
    uint32_t stack, thread;
    uint32_t owner; // an index into the profile's `allocating`; ID_NONE if it is not counted
    uint8_t size_class;
    bool is_realloc, is_heap;
};

struct thread_name {
    uint32_t thread, name;
    uint64_t tid;
};

struct input {
    const struct trace_file *source;
    struct trace_facts *facts;
    // Where its own modules, frames and stacks start among the profile's.
    uint32_t first_module, first_frame, first_stack, stack_count;
    VECTOR(struct origin) origins;
    VECTOR(struct thread_name) thread_names;
    uint64_t chunk_count;
    uint64_t offset_us; // when it began, among traces that are merged
};

// Tells of bytes read, over both passes.
struct progress {
    const struct query *query;
    uint64_t done, total;
};

static inline void progress_advance(struct progress *progress, uint64_t bytes)
{
    progress->done += bytes;
    if (bytes && progress->query->show_progress)
        progress->query->show_progress(progress->query->context, progress->done, progress->total);
}

// The first pass. False if the file is no trace.
bool input_read_definitions(struct input *input, struct profile *profile, struct progress *progress,
                            struct error *error);

// The second pass, over the inputs that are merged: those that are a base, or those that are not.
void inputs_read_chunks(struct input *inputs, size_t count, bool is_base, struct profile *profile,
                        struct progress *progress);

// The profile's id for one of the trace's own.
static inline uint32_t merged_id(uint64_t id, uint32_t predefined, uint32_t first)
{
    return (uint32_t)(id < predefined ? id : id - predefined + first);
}
