// One trace while it is being loaded. This module adds its definitions to the profile: modules, frames,
// symbols, stacks, buckets and a snapshot's groups. The rows of chunks are left to window_sum.h.
#pragma once

#include "reader/analysis/profile.h"
#include "reader/trace/index_reader.h"
#include "reader/trace/snapshot_format.h"

struct bucket {
    uint32_t stack, thread;
    uint32_t group; // a frame, or FRAME_NONE
    uint32_t owner; // an index into the profile's `allocating`; ID_NONE if it is not counted
    uint8_t size_class, source;
    bool is_realloc;
    uint32_t owner_in_all; // takes the place of `owner` when the source "all" is counted
    uint32_t suppressed_by; // 1 + the index of one of the query's suppressions, or 0
};

// The blocks of a snapshot that have one reachability, type and size. No two groups share an owner.
struct snapshot_group {
    uint32_t bucket;
    enum reachability reachability;
    uint32_t type, size_name; // string ids; the type is 0 for blocks without one
    uint64_t size;
};

struct held_sum {
    uint64_t bytes, blocks;
};

struct path_holder {
    uint32_t path; // as a stack
    uint32_t type; // a string id, or 0
};

// The blocks that share a holder, a bucket and the chunk that allocated them, when the trace ends.
struct holding {
    uint32_t holder, bucket; // the second is ID_NONE for blocks that were not recorded
    enum reachability reachability;
    uint64_t allocated_us; // on the trace's own clock
    struct held_sum own, in_all; // in their own source, and in the source "all"
    // The selection sets the rest. `stack` allocated them, and is ID_NONE if that is unknown.
    uint32_t stack, owner;
    bool passes_filters;
};

struct thread_name {
    uint32_t thread, name;
    uint64_t tid;
};

struct input {
    const struct trace_file *source;
    struct trace_facts *facts;
    // The trace's own modules, frames and stacks start at these ids in the profile, until sharing.h renumbers
    // them.
    uint32_t first_module, first_frame, first_location, first_stack, stack_count;
    VECTOR(uint32_t) stack_ids; // after that, the profile's id for each of its stacks, if they were kept
    VECTOR(struct bucket) buckets;
    VECTOR(struct snapshot_group) groups;
    buffer holder_record; // until holdings.h has decoded it
    VECTOR(struct path_holder) holders;
    VECTOR(struct holding) holdings;
    VECTOR(struct thread_name) thread_names;
    uint32_t source_names[MAX_SOURCES]; // string ids; 0 for a source that the trace lacks
    uint32_t counted_source; // a source id, or MAX_SOURCES if the trace lacks the source
    bool keeps_interpreter_frames, has_holders, is_by_holder;
    VECTOR(struct mark) marks;
    buffer lost_holders; // the first two tables of that record
    bool knows_callees;
    uint64_t from_us, older_than_us, end_us; // of the window that it was summed for
    uint64_t last_chunk_end_us; // of the chunks in that window
    bool is_filtered; // some of that source's buckets do not count
    uint64_t chunk_count;
    uint64_t budget; // its share of the query's
    segment_list segments; // empty unless its index is used
    bool has_bad_index; // the traces must be loaded again, without this one's index
};

// Reports how many bytes have been read, over both passes.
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

// Places the input's ids after those that the profile already has. They must be contiguous, so no other input
// may add definitions until this one has finished.
void input_begin(struct input *input, const struct profile *profile);
void input_deinit(struct input *input);

// Adds one record to the profile. From a chunk it takes only the end time. Damage fails the cursor.
void input_read_record(struct input *input, struct profile *profile, uint64_t type, struct cursor *record);

typedef VECTOR(uint32_t) text_list;

// Reads the texts that precede a table. Its rows count them from 1, and use 0 for none.
text_list input_read_texts(struct profile *profile, struct cursor *record);

// Returns the stack that is `parent` with a frame of this name. `known` holds the stacks so far by parent and
// name, and the frames by name alone.
uint32_t input_extend_stack(struct profile *profile, struct id_map *known, uint32_t parent, uint32_t name);

static inline bool input_counts(const struct input *input, const struct bucket *bucket)
{
    return input->counted_source == SOURCE_ALL ? !source_is_from_kernel(bucket->source)
                                               : bucket->source == input->counted_source;
}

// Returns ID_NONE for a bucket that does not count. A damaged row may name a bucket of another source.
static inline uint32_t input_owner(const struct input *input, const struct bucket *bucket)
{
    if (!input_counts(input, bucket))
        return ID_NONE;
    return input->counted_source == SOURCE_ALL ? bucket->owner_in_all : bucket->owner;
}

static inline bool input_counts_heap(const struct input *input)
{
    return input->counted_source == SOURCE_HEAP || input->counted_source == SOURCE_ALL;
}

// Translates one of a trace's own ids into the profile's.
static inline uint32_t merged_id(uint64_t id, uint32_t predefined, uint32_t first)
{
    return (uint32_t)(id < predefined ? id : id - predefined + first);
}

static inline uint32_t input_stack(const struct input *input, uint64_t id)
{
    return input->stack_ids.count ? input->stack_ids.items[id]
                                  : merged_id(id, PREDEFINED_STACKS, input->first_stack);
}
