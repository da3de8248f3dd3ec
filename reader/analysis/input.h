// One trace while it is being loaded. It is read twice: for its definitions, and then, with every
// symbol known and so every filter decided, for its chunks.
#pragma once

#include "reader/analysis/profile.h"
#include "reader/trace/index_reader.h"

struct origin {
    uint32_t stack, thread;
    uint32_t group; // a frame, or FRAME_NONE
    uint32_t owner; // an index into the profile's `allocating`; ID_NONE if it is not counted
    uint8_t size_class, source;
    bool is_realloc;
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
    uint32_t source_names[MAX_SOURCES]; // 0 where it has none of that id
    uint32_t counted_source; // an id, or MAX_SOURCES
    bool keeps_interpreter_frames;
    VECTOR(struct mark) marks;
    bool is_filtered; // some of that source's origins do not count
    uint64_t chunk_count;
    leaf_list leaves; // empty unless its index is used
    bool has_false_index; // the traces must be loaded anew, without this one's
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

// An input's own ids follow those that the profile has so far, and must not be interrupted by another's.
void input_begin(struct input *input, const struct profile *profile);
void input_deinit(struct input *input);

// Takes in one record; of a chunk, only its end time. Damage fails the cursor.
void input_read_record(struct input *input, struct profile *profile, uint64_t type, struct cursor *record);

// The first pass. False if the file is no trace.
bool input_read_definitions(struct input *input, bool may_use_index, struct profile *profile,
                            struct progress *progress, struct error *error);

// The second pass, over the inputs that are merged: those that are a base, or those that are not.
// With an observer, the rows go to it instead of into the profile.
void inputs_read_chunks(struct input *inputs, size_t count, bool is_base, struct profile *profile,
                        struct progress *progress, const struct observer *observer);

// The profile's id for one of the trace's own.
static inline uint32_t merged_id(uint64_t id, uint32_t predefined, uint32_t first)
{
    return (uint32_t)(id < predefined ? id : id - predefined + first);
}
