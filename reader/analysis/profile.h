// Traces, summed up: their stacks with costs and symbols, and the course of the recordings.
// Its size depends on the number of distinct stacks, not on how long the traces are.
#pragma once

#include "reader/analysis/account.h"
#include "reader/analysis/changes.h"
#include "reader/analysis/costs.h"
#include "reader/analysis/query.h"
#include "reader/analysis/timeline.h"
#include "reader/trace/file_reader.h"
#include "share/util/build_id.h"
#include "share/util/string_pool.h"

// A line of source, or an address without symbols. Equal ones share an id. Texts are string ids.
struct location {
    uint32_t function; // never empty: "module+0xOFFSET" where there is no symbol
    uint32_t file, line, module;
    enum frame_kind kind;
    uint32_t name; // the function, less the " (file:line)" that a script's has
};

struct profile_module {
    uint32_t path;
    struct build_id build_id;
};

// A return address. It stands for several locations, outermost first, where calls were inlined.
struct frame {
    uint32_t module;
    uint32_t first_location, location_count; // in `frame_locations`
    enum frame_kind kind;
    uint64_t offset;
};

struct stack {
    uint32_t parent, frame; // a parent's id is lower than its child's
};

// A stack that allocated.
struct allocating_stack {
    uint32_t stack;
    uint32_t peak_number; // while loading: the peak that `costs` last caught up with
    bool is_base;
    struct costs costs;
    uint64_t reallocations, reallocated_bytes; // part of its allocations
    struct changes *changes; // NULL if it never held a block at the end of a chunk
};

// Blocks of one allocating stack that one stack released in one manner.
struct release_sum {
    uint32_t owner, releaser;
    enum death_manner manner;
    uint64_t count, bytes;
};

// A layer of memory that one of the traces has.
struct profile_source {
    uint32_t name;
    bool is_from_kernel; // mmap, brk or faults
    // At the window's end, whatever the filters. The second is what its allocator says of itself, or 0.
    uint64_t live_bytes, own_total;
};

struct mark {
    uint64_t time_us; // as --from counts
    uint32_t name;
    bool is_base;
};

struct trace_facts {
    const char *name;
    bool is_base, attached, has_end;
    char *command; // of the last image, quoted as for a shell
    uint64_t pid, start_wall_us, duration_us, lost_events, lost_faults, sample_interval;
    uint64_t offset_us; // of its start, among merged traces
    uint64_t end_reason, end_detail;
    VECTOR(uint32_t) notes; // what the library said that it could not record
    buffer snapshot; // the record, in a trace that has one
    bool was_scanned;
    enum file_state file_state;
    uint64_t sound_bytes; // where the file is not sound
};

struct profile {
    struct string_pool strings;
    VECTOR(struct profile_module) modules;
    VECTOR(struct location) locations;
    struct id_map location_ids;
    VECTOR(uint32_t) frame_locations;
    VECTOR(struct frame) frames;
    VECTOR(struct stack) stacks;
    VECTOR(struct allocating_stack) allocating;
    VECTOR(struct release_sum) releases; // only if the query wants them

    VECTOR(struct trace_facts) traces; // as the query lists them
    VECTOR(struct profile_source) sources;
    uint32_t source; // the name of the one that is counted
    VECTOR(struct mark) marks; // by time
    bool has_base, has_scripts, has_groups;
    bool was_scanned, has_collections; // so that those costs mean something
    struct costs totals, base_totals;
    uint64_t lost_events, older_frees;

    // What the chunks that were counted cover. All other times count from `start_us`.
    uint64_t start_us, duration_us;
    uint64_t peak_us;
    bool peak_is_exact;
    bool peak_is_coarse; // not even the highest at a chunk's end, since filtered summaries tell of fewer
                         // moments
    bool is_summarised; // the index has stood in for some of the window's chunks
    // A step is a chunk, or in a long window a stretch. Stacks' curves and observers know no finer times.
    bool has_long_steps, keeps_step_ends;
    VECTOR(uint64_t) step_ends; // if the query wants them: as --from counts, and without the base's
    struct timeline timeline;
    struct rss_account account;
    uint64_t sample_times[MAX_SAMPLES];
    size_t sample_count;

    struct input *inputs; // one for each trace, if profile_init has read them
};

// Reads each file as far as it is sound. deinit must follow either way.
bool profile_init(struct profile *profile, struct query *query, struct error *error);
void profile_deinit(struct profile *profile);

// A row that was counted. Times are as --from counts them.
struct observation {
    uint32_t owner; // an index into `allocating`
    uint64_t born_us; // the end of a chunk of the step in which its blocks were allocated
    uint64_t start_us, end_us; // of a chunk of this step
    const struct costs *change; // without a peak
};

struct observer {
    void (*observe)(void *context, const struct observation *observation);
    void *context;
};

// Goes through the same chunks again in the order of time, the base's first, and changes nothing.
void profile_replay(const struct profile *profile, const struct query *query, struct observer observer);

// One with no trace yet, for a caller that takes records into it one by one.
void profile_init_empty(struct profile *profile);

// Adds the next location of a frame, from the outermost in. Its module is filled in.
void profile_add_location(struct profile *profile, struct frame *frame, struct location location);

// Gives a frame whose symbols have not come a location made of its address.
void profile_name_by_address(struct profile *profile, struct frame *frame);

// NULL if no trace has it.
struct profile_source *profile_find_source(const struct profile *profile, uint32_t name);

// False where a trace stops before its recording did, or the recording before it should have.
bool trace_is_complete(const struct trace_facts *trace);

static inline const char *profile_text(const struct profile *profile, uint32_t id)
{
    return string_pool_get(&profile->strings, id);
}

static inline uint32_t profile_add_text(struct profile *profile, const char *text)
{
    return string_pool_add(&profile->strings, text, SIZE_MAX);
}

static inline const uint32_t *profile_frame_locations(const struct profile *profile,
                                                      const struct frame *frame)
{
    return profile->frame_locations.items + frame->first_location;
}
