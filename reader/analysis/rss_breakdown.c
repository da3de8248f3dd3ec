#include "reader/analysis/rss_breakdown.h"

enum { MOST_SAMPLES = 512 };

const char *const rss_part_keys[RSS_PARTS] = {"live_blocks", "allocator", "anonymous",   "files", "shared",
                                              "stacks",      "profiler",  "unexplained", "rss"};

const char *const rss_part_titles[RSS_PARTS] = {"live blocks that we saw",
                                                "the allocator, beyond them",
                                                "other anonymous memory",
                                                "files",
                                                "shared memory",
                                                "stacks",
                                                "memattach's own",
                                                "unexplained",
                                                "RSS"};

// No machine has more memory than this bound, and sums of bounded values cannot overflow.
static int64_t bounded(uint64_t bytes)
{
    return (int64_t)MINIMUM(bytes, (uint64_t)1 << 56);
}

// Cuts the time into equal intervals, and keeps one sample in each.
static void thin_out(struct rss_breakdown *breakdown)
{
    struct rss_sample *samples = breakdown->samples.items;
    uint64_t resolution_us =
        (vector_last(&breakdown->samples)->time_us - samples->time_us) / (MOST_SAMPLES / 2) + 1;
    size_t kept = 1;
    for (size_t i = 1; i < breakdown->samples.count; i++) {
        if (samples[i].time_us - samples[kept - 1].time_us >= resolution_us)
            samples[kept++] = samples[i];
    }
    breakdown->samples.count = MINIMUM(kept, MOST_SAMPLES - 1);
}

// Live blocks that are not resident do not count.
static void divide_allocator(struct rss_sample *sample, int64_t allocator)
{
    sample->held[RSS_BLOCKS] = MINIMUM(sample->live, allocator);
    sample->held[RSS_ALLOCATOR] = allocator - sample->held[RSS_BLOCKS];
}

// Memory that has proved to be the allocator's was so all along, and is no growth.
static void correct_earlier_samples(struct rss_breakdown *breakdown)
{
    int64_t found = bounded(breakdown->parts[BREAKDOWN_RECLASSIFIED]) - bounded(breakdown->reclassified);
    breakdown->reclassified = breakdown->parts[BREAKDOWN_RECLASSIFIED];
    if (found <= 0)
        return;
    vector_for_each(sample, &breakdown->samples) {
        int64_t moved = MINIMUM(found, sample->held[RSS_ANONYMOUS]);
        sample->held[RSS_ANONYMOUS] -= moved;
        sample->own_mappings -= MINIMUM(moved, sample->own_mappings);
        divide_allocator(sample, sample->held[RSS_BLOCKS] + sample->held[RSS_ALLOCATOR] + moved);
    }
}

// Of several runtimes in merged traces, the largest gives its name.
static int64_t sum_collected(struct rss_breakdown *breakdown)
{
    const uint64_t *collected = breakdown->parts + BREAKDOWN_COLLECTED;
    int64_t sum = 0;
    for (enum collector collector = 0; collector < COLLECTORS; collector++) {
        sum += bounded(collected[collector]);
        if (collected[collector] > collected[breakdown->collector])
            breakdown->collector = collector;
    }
    breakdown->has_collector |= sum > 0;
    breakdown->counts_surviving |= breakdown->parts[BREAKDOWN_SURVIVING] > 0;
    return sum;
}

void breakdown_add_sample(struct rss_breakdown *breakdown, uint64_t time_us, bool is_in_window)
{
    const uint64_t *parts = breakdown->parts;
    struct rss_sample rss_sample = {time_us,
                                    {[RSS_ANONYMOUS] = bounded(parts[BREAKDOWN_ANONYMOUS]),
                                     [RSS_FILES] = bounded(parts[BREAKDOWN_FILES]),
                                     [RSS_SHARED] = bounded(parts[BREAKDOWN_SHARED]),
                                     [RSS_STACKS] = bounded(parts[BREAKDOWN_STACKS]),
                                     [RSS_PROFILER] = bounded(parts[BREAKDOWN_PROFILER]),
                                     [RSS_TOTAL] = bounded(parts[BREAKDOWN_RSS])},
                                    .live = bounded(parts[BREAKDOWN_LIVE]),
                                    .older_blocks = bounded(parts[BREAKDOWN_OLDER_BLOCKS]),
                                    .own_mappings = bounded(parts[BREAKDOWN_OWN_MAPPINGS]),
                                    .collected = sum_collected(breakdown),
                                    .surviving = bounded(parts[BREAKDOWN_SURVIVING])};
    divide_allocator(&rss_sample, bounded(parts[BREAKDOWN_ALLOCATOR]));
    rss_sample.held[RSS_UNEXPLAINED] = rss_sample.held[RSS_TOTAL];
    for (enum rss_part part = 0; part < RSS_UNEXPLAINED; part++)
        rss_sample.held[RSS_UNEXPLAINED] -= rss_sample.held[part];
    correct_earlier_samples(breakdown);
    if (!is_in_window)
        breakdown->samples.count = 0;
    if (breakdown->samples.count == MOST_SAMPLES)
        thin_out(breakdown);
    vector_push(&breakdown->samples, rss_sample);
    breakdown->is_estimated |= parts[BREAKDOWN_IS_ESTIMATED] != 0;
}

bool breakdown_shows_fragmentation(const struct rss_breakdown *breakdown, uint64_t allocated_bytes)
{
    enum { NOTABLE_BYTES = 8 << 20, MOST_OVERHEAD_FACTOR = 8 };
    int64_t kept = breakdown->samples.count ? breakdown_growth(breakdown, RSS_ALLOCATOR) -
                                                  breakdown_growth_of_older_blocks(breakdown)
                                            : 0;
    return kept > NOTABLE_BYTES && kept > breakdown_growth(breakdown, RSS_TOTAL) / 2 &&
           (uint64_t)kept / MOST_OVERHEAD_FACTOR < allocated_bytes;
}
