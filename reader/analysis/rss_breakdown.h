// The RSS breakdown: what the resident memory consisted of over time. Its size is bounded however long the
// trace is.
#pragma once

#include "reader/trace/format.h"
#include "share/util/memory.h"

// The parts before RSS_TOTAL add up to it.
enum rss_part {
    RSS_BLOCKS,
    RSS_ALLOCATOR,
    RSS_ANONYMOUS,
    RSS_FILES,
    RSS_SHARED,
    RSS_STACKS,
    RSS_PROFILER,
    RSS_UNEXPLAINED, // the only one that can be negative
    RSS_TOTAL,
    RSS_PARTS,
};

extern const char *const rss_part_keys[RSS_PARTS], *const rss_part_titles[RSS_PARTS];

struct rss_sample {
    uint64_t time_us; // on the clock of --from
    int64_t held[RSS_PARTS];
    int64_t live, older_blocks, own_mappings, collected, surviving; // as in enum breakdown_part
};

// Starts zeroed.
struct rss_breakdown {
    VECTOR(struct rss_sample) samples; // the first and the last are never thinned out
    bool is_estimated, has_collector, counts_surviving;
    enum collector collector;
    size_t merged_processes; // whose own mappings are summed; 0 for a single trace
    size_t collected_heaps; // one for each process that has had one
    uint32_t mapping_stack; // made the own mappings that lately gained most; STACK_EMPTY if that is not known
    uint64_t reclassified; // as of the last sample
    uint64_t parts[BREAKDOWN_PARTS]; // the present metrics, summed over the traces
};

// Adds a sample of the present metrics. A sample from before the window replaces all earlier ones.
void breakdown_add_sample(struct rss_breakdown *breakdown, uint64_t time_us, bool is_in_window);

static inline int64_t breakdown_growth(const struct rss_breakdown *breakdown, enum rss_part part)
{
    return vector_last(&breakdown->samples)->held[part] - breakdown->samples.items[0].held[part];
}

// Returns what the program has filled of blocks that it got before the recording.
static inline int64_t breakdown_growth_of_older_blocks(const struct rss_breakdown *breakdown)
{
    return MAXIMUM(vector_last(&breakdown->samples)->older_blocks - breakdown->samples.items[0].older_blocks,
                   0);
}

// Returns true if the live blocks end up exceeding what is resident of the allocator's memory.
static inline bool breakdown_has_absent_blocks(const struct rss_breakdown *breakdown)
{
    const struct rss_sample *last = breakdown->samples.count ? vector_last(&breakdown->samples) : NULL;
    return last && last->live > last->held[RSS_BLOCKS];
}

// Returns true if the growth is mostly memory that the allocator keeps beyond the live blocks.
// `allocated_bytes` guards against an allocator whose blocks were not recorded at all.
bool breakdown_shows_fragmentation(const struct rss_breakdown *breakdown, uint64_t allocated_bytes);
