#include "reader/analysis/trends/process.h"

#include "share/util/text.h"

// Theil and Sen's slope, which a spike does not tilt. The error allows for noise that lingers, whose
// residuals understate how far it moves a curve's ends.
struct gain gain_of(const struct points *curve, struct span late)
{
    double slopes[MAX_SAMPLES * MAX_SAMPLES / 2], offsets[MAX_SAMPLES];
    size_t count = 0, points = late.last - late.first + 1;
    for (struct span pair = late; pair.first < late.last; pair.first++) {
        for (pair.last = pair.first + 1; pair.last <= late.last; pair.last++)
            slopes[count++] = rise_of(curve, pair) / length_of(curve, pair);
    }
    double slope = quantile(slopes, count, 0.5);
    for (size_t i = 0; i < points; i++)
        offsets[i] = curve->bytes[late.first + i] - slope * curve->seconds[late.first + i];
    return (struct gain){slope * length_of(curve, late),
                         quantile(offsets, points, 0.9) - quantile(offsets, points, 0.1)};
}

static bool has_source(const struct profile *profile, const char *name)
{
    vector_for_each(source, &profile->sources) {
        if (text_equal(profile_text(profile, source->name), name))
            return profile_counts(profile, name) || profile_counts(profile, SOURCE_ALL_NAME);
    }
    return false;
}

static double data_bytes(const struct rss_sample *sample)
{
    return (double)(sample->held[RSS_BLOCKS] + sample->held[RSS_ALLOCATOR] + sample->held[RSS_ANONYMOUS]);
}

// The RSS is read more often than its breakdown, which says how much of it is files, shared memory and
// memattach's own. Faults count those pages too.
static struct samples resident_samples(const struct profile *profile)
{
    const struct rss_sample *samples = profile->breakdown.samples.items;
    const struct moment *moments = profile->timeline.moments.items;
    struct samples resident = {profile->sample_count, profile->sample_times};
    size_t moment = 0, sample = 0;
    for (size_t i = 0; i < resident.count; i++) {
        uint64_t time_us = profile->sample_times[i], start_us = profile->start_us;
        while (moment + 1 < profile->timeline.moments.count && moments[moment + 1].time_us <= time_us)
            moment++;
        while (sample + 1 < profile->breakdown.samples.count &&
               samples[sample + 1].time_us <= start_us + time_us)
            sample++;
        double other = 0;
        if (sample < profile->breakdown.samples.count && !profile_counts_kernel(profile)) {
            const struct rss_sample *before = &samples[sample],
                                    *after = before + (sample + 1 < profile->breakdown.samples.count);
            double share = ((double)(start_us + time_us) - (double)before->time_us) /
                           (double)(after->time_us - before->time_us + 1);
            other = (double)before->held[RSS_TOTAL] - data_bytes(before);
            other +=
                ((double)after->held[RSS_TOTAL] - data_bytes(after) - other) * MINIMUM(MAXIMUM(share, 0), 1);
        }
        resident.bytes[i] =
            (uint64_t)MINIMUM(MAXIMUM((double)moments[moment].bytes[CURVE_RSS] - other, 0), 1e18);
    }
    return resident;
}

// A shutdown frees old blocks and new, and allocates next to nothing. It may take a fifth of a worker's life.
static size_t count_before_exit(const struct profile *profile, const struct samples *total)
{
    const uint64_t *work = profile->sampled_work, *older_frees = profile->sampled_older_frees;
    size_t last = profile->sample_count - 1, count = last;
    if (!trace_saw_process_end(profile->traces.items))
        return last + 1;
    for (size_t i = last - 1; i >= TREND_FEWEST_SAMPLES && work[i] >= work[last] - work[last] / 100 &&
                              profile->sample_times[i] > profile->sample_times[last] / 5 * 4;
         i--) {
        if (total->bytes[i] < total->bytes[i - 1] || older_frees[i] > older_frees[i - 1])
            count = i;
    }
    return count;
}

// Most blocks are garbage, so the longest lifetime of the median block's stack is about one collection's
// wait.
static uint64_t longest_garbage_us(const struct profile *profile, uint64_t all_frees)
{
    uint64_t frees[MAX_SAMPLES] = {0}, step_us = profile->duration_us / MAX_SAMPLES + 1, sum = 0;
    vector_for_each(stack, &profile->allocating)
        frees[MINIMUM(stack->costs.longest_us / step_us, MAX_SAMPLES - 1)] += stack->costs.frees;
    size_t steps = 0;
    while (steps < MAX_SAMPLES && sum < all_frees / 2)
        sum += frees[steps++];
    return steps * step_us;
}

struct process process_of(const struct profile *profile)
{
    struct process process = {profile, .sample_interval = (double)profile_sample_interval(profile)};
    AUTO_FREE struct changes *total = NULL;
    vector_for_each(stack, &profile->allocating) {
        costs_add(&process.totals, &stack->costs);
        changes_add(&total, stack->changes);
    }
    struct samples held = samples_of(profile, total);
    size_t count = count_before_exit(profile, &held);
    process.shuts_down = count < profile->sample_count;
    process.seconds = (double)profile->sample_times[count - 1] / 1e6;
    process.has_older_blocks =
        (profile->start_us || profile->traces.items->attached || profile->traces.items->was_forked) &&
        (!profile_counts_kernel(profile) || profile_counts(profile, "faults"));
    process.clock = work_clock_of(profile, &process.totals, count, process.has_older_blocks);
    // The first release counted them only for the heap.
    process.counts_older_frees =
        !process.sample_interval && (profile->older_frees || profile_counts_heap(profile));
    process.has_python = has_source(profile, "python");
    process.has_collector = profile->has_collections || has_source(profile, "lua");
    if (process.has_collector && !profile->has_collections)
        process.garbage_us = longest_garbage_us(profile, process.totals.frees);
    const struct rss_breakdown *breakdown = &profile->breakdown;
    process.has_opaque_heap = breakdown->has_collector && breakdown->collector != COLLECTOR_RUBY;
    vector_for_each(sample, &breakdown->samples)
        process.opaque_gain =
            MAXIMUM(process.opaque_gain, (double)(sample->collected - breakdown->samples.items->collected));
    struct samples samples = resident_samples(profile);
    struct points resident = work_clock_curve(&process.clock, samples.bytes, count);
    process.older_bytes = (double)samples.bytes[0];
    process.resident_gain = rise_of(&resident, whole(&resident));
    process.resident = gain_of(&resident, later_half(&resident));
    process.resident.error += RSS_SLACK;
    return process;
}

// Garbage is freed late too, but within a few collections.
static bool frees_only_garbage(const struct process *process, const struct costs *costs)
{
    enum { GARBAGE_COLLECTIONS = 3 };
    return process->profile->has_collections ? costs->most_collections <= GARBAGE_COLLECTIONS
                                             : costs->longest_us < process->garbage_us / 2 * 3;
}

// Returns false if the blocks that are held may all be younger than the oldest that was freed.
static bool holds_older_than_freed(const struct process *process, const struct costs *costs)
{
    return (double)costs->leaked_blocks * (double)process->profile->duration_us >
           1.2 * (double)costs->of[COST_ALLOCATIONS] * (double)costs->longest_us;
}

bool process_may_hold_garbage(const struct process *process, const struct costs *costs)
{
    enum { FEWEST_BLOCKS = 16 };
    return process->has_collector && !process->shuts_down && costs->leaked_blocks >= FEWEST_BLOCKS &&
           costs->frees >= costs->of[COST_ALLOCATIONS] / 3 && frees_only_garbage(process, costs) &&
           !holds_older_than_freed(process, costs);
}

bool process_sees_evictions(const struct process *process, const struct costs *costs)
{
    const struct profile *profile = process->profile;
    // At a shutdown, everything is freed late.
    if (process->shuts_down || costs->longest_us < profile->duration_us / 4 ||
        (frees_only_garbage(process, costs) &&
         (profile->has_collections || holds_older_than_freed(process, costs))))
        return false;
    return (double)costs->lifetimes_us >= (double)costs->leaked_blocks * (double)profile->duration_us / 100;
}
