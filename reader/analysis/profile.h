// A profile is the sum of one or more traces: their stacks with costs and symbols, and their time series. Its
// size depends on the number of distinct stacks, not on how long the traces are. load/load.h makes one.
#pragma once

#include "reader/analysis/changes.h"
#include "reader/analysis/costs.h"
#include "reader/analysis/history.h"
#include "reader/analysis/query.h"
#include "reader/analysis/rss_breakdown.h"
#include "reader/analysis/timeline.h"
#include "reader/analysis/trend.h"
#include "reader/trace/file_reader.h"
#include "reader/trace/format.h"
#include "reader/trace/overview.h"
#include "share/elf/build_id.h"
#include "share/protocol/control.h"
#include "share/util/string_pool.h"

// A line of source, or an address without symbols. Equal locations share an id. All texts are string ids.
struct location {
    uint32_t function; // never empty: "module+0xOFFSET" where there is no symbol
    uint32_t file, line, module;
    enum frame_kind kind;
    uint32_t name; // the function without the " (file:line)" that ends a script's
};

struct profile_module {
    uint32_t path;
    struct build_id build_id;
};

// A return address. Where calls were inlined it has several locations, outermost first.
struct frame {
    uint32_t module;
    uint32_t first_location, location_count; // in `frame_locations`
    enum frame_kind kind;
    uint64_t offset;
    uint32_t callee; // the names of the allocation function that it calls, one on each line, or 0 if unknown
};

struct stack {
    uint32_t parent, frame; // a parent's id is lower than its child's
};

// A stack that allocated. Its index in the profile's `allocating` is called the owner of its blocks.
struct allocating_stack {
    uint32_t stack;
    uint32_t peak_number; // while loading: the last peak that `costs` was updated for
    uint32_t group; // a frame; set only by tail.h, since loading makes the group part of the stack
    bool is_base;
    struct costs costs;
    uint64_t reallocations, reallocated_bytes; // part of its allocations
    uint64_t ended_bytes; // the part of its leaked bytes that went with merged processes when they ended
    struct changes *changes; // NULL if it never held a block at the end of a chunk
};

// The blocks of one allocating stack that one stack released for one reason.
struct release_sum {
    uint32_t owner, free_stack;
    enum free_reason reason;
    uint64_t count, bytes;
};

// A source of allocations that one of the traces has, such as the heap, mmap or a pool.
struct profile_source {
    uint32_t name;
    bool is_from_kernel; // mmap, brk or faults
    // Both are taken at the window's end and ignore the filters. `own_total` is the allocator's own figure,
    // or 0.
    uint64_t live_bytes, own_total;
};

struct mark {
    uint64_t time_us; // on the clock of --from
    uint32_t name;
    bool is_base;
};

struct trace_facts {
    const char *name;
    bool is_base, attached, has_end;
    bool was_forked, was_running; // when its recording began
    bool is_resumed; // an earlier trace of a folder has the same process
    bool is_past_start_up; // in a folder: however short this is, it shows more than a young process's start
    bool is_left_behind; // the folder's recording goes on long after this one's end, or in a later watch
    char *command; // of the last image, quoted as for a shell
    uint64_t pid, start_wall_us, duration_us, lost_events, lost_faults, sample_interval;
    uint64_t last_rss;
    uint32_t fastest_site; // among merged traces, 1 + the location of the one that grew fastest here, or 0
    uint64_t offset_us; // of its start, among merged traces
    uint64_t end_reason, end_detail;
    uint64_t missed[MISSED_KINDS];
    VECTOR(uint32_t) notes; // the library's messages about what it could not record
    VECTOR(struct trace_gap) gaps;
    const char *folder; // as in its trace_file, like the next
    bool is_being_written;
    struct overview overview;
    buffer snapshot; // the record, in a trace that has one
    bool was_scanned;
    enum file_state file_state;
    uint64_t sound_bytes; // if the file is cut or damaged, how much of it is intact
};

// An RSS breakdown that growth is judged by. Times are on its samples' clock.
struct one_process {
    const struct trace_facts *trace; // NULL if it is the sum of all
    struct rss_breakdown breakdown;
    uint64_t end_us, allocated_bytes;
};

struct profile {
    struct string_pool strings;
    VECTOR(struct profile_module) modules;
    VECTOR(struct location) locations;
    struct id_map location_ids;
    VECTOR(uint32_t) frame_locations;
    VECTOR(struct frame) frames;
    VECTOR(struct stack) stacks;
    struct id_map path_ids; // the stacks and frames that stand for the paths of holders
    VECTOR(struct allocating_stack) allocating;
    VECTOR(struct trend) trends; // each allocating stack's share of its site's, once trends.h has judged them
    VECTOR(struct release_sum) releases; // only if the query wants them

    VECTOR(struct trace_facts) traces; // as the query lists them
    VECTOR(struct profile_source) sources;
    uint32_t source; // the name of the source that is counted
    bool has_separate_layers; // "all" was wanted, but a trace cannot tell how its layers overlap
    VECTOR(struct mark) marks; // by time
    bool has_base, has_scripts, has_groups, is_by_holder;
    bool is_exact_by_holder; // no filter splits a holder's blocks, so a sampled trace gives no mere estimates
    bool was_scanned, has_collections; // whether unreachable bytes, and lifetimes in collections, are known
    struct costs totals, base_totals;
    uint64_t lost_events, older_frees;

    uint64_t origin_wall_us; // the 0 of --from; 0 if the traces were recorded at different times
    bool shows_clock; // times are better given by the clock than since the start

    // The counted chunks cover this time. Other times count from `start_us`, unless they say otherwise.
    uint64_t start_us, duration_us;
    uint64_t peak_us;
    bool peak_is_exact; // otherwise it is a lower bound
    bool peak_is_coarse; // summaries were filtered, so a chunk's end may have been higher
    bool is_summarised; // the index was read instead of some of the window's chunks
    // A time step is one chunk, or in a long window one span of the index. The stacks' curves and observers
    // have no finer times.
    bool has_long_steps, keeps_step_ends;
    VECTOR(uint64_t) step_ends; // on the clock of --from; only if wanted, and not for the base
    struct timeline timeline;
    struct rss_breakdown breakdown;
    uint64_t sample_times[MAX_SAMPLES];
    // Totals up to those times. Work is in allocations, or under sampling in bytes, whose estimate is
    // steadier.
    uint64_t sampled_work[MAX_SAMPLES], sampled_older_frees[MAX_SAMPLES];
    size_t sample_count;

    struct input *inputs; // one for each trace, if profile_init has read them

    bool is_service; // the traces other than the base come from a folder
    struct history history;
    struct one_process one_process; // see service/one_process.h
    struct input *snapshot; // the folder's newest in the window, or NULL; only its holders count
    struct trace_facts snapshot_facts;
};

// Adds a frame's next location, from the outermost inwards. The location's module is taken from the frame.
void profile_add_location(struct profile *profile, struct frame *frame, struct location location);

// If the frame has no symbols yet, gives it a location that is named after its address.
void profile_name_by_address(struct profile *profile, struct frame *frame);

// Returns NULL if no trace has the source.
struct profile_source *profile_find_source(const struct profile *profile, uint32_t name);

// Returns true if this is the name of the source that is counted.
bool profile_counts(const struct profile *profile, const char *source);

// Returns true if malloc's blocks are counted, alone or among the other layers.
bool profile_counts_heap(const struct profile *profile);

// Returns the mean number of bytes between samples, or 0 if the counted source has every block.
uint64_t profile_sample_interval(const struct profile *profile);

// Returns true if the counted source is mmap, brk or faults.
bool profile_counts_kernel(const struct profile *profile);

// Returns the time at which the last of the base traces, or of the other traces, ends.
uint64_t profile_end_us(const struct profile *profile, bool is_base);

// Returns when the first of the base traces, or of the others, began, and profile_end_us from then.
struct clock_span profile_span(const struct profile *profile, bool is_base);

// Sums what all the traces lack.
uint64_t profile_missed(const struct profile *profile, enum missed_kind kind);

// Returns true if the recording ended because the process's memory was gone.
bool trace_saw_process_end(const struct trace_facts *trace);

// Returns true if the trace sums many processes that have ended.
static inline bool trace_is_folded(const struct trace_facts *trace)
{
    return trace->overview.processes.count;
}

// Returns true if the trace's memory does not count beside that of others after its end.
static inline bool trace_leaves_curves(const struct trace_facts *trace)
{
    return trace_saw_process_end(trace) || trace->is_left_behind || trace_is_folded(trace);
}

// Returns true for a snapshot that was read while the program ran.
bool trace_is_approximate(const struct trace_facts *trace);

// Returns false if the file ends before its recording did, or if the recording was cut short.
bool trace_reaches_its_end(const struct trace_facts *trace);
// Also returns false if anything that the user asked for is missing.
bool trace_is_complete(const struct trace_facts *trace);

// Returns true if events are missing from the time that the trace covers.
static inline bool trace_lacks_events(const struct trace_facts *trace)
{
    return trace->gaps.count || trace->lost_events;
}

// Returns the location of the site that grew fastest in that process, or ID_NONE.
static inline uint32_t restart_site(const struct profile *profile, const struct restart *restart)
{
    return restart->trace == ID_NONE ? ID_NONE : profile->traces.items[restart->trace].fastest_site - 1;
}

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
