#include "reader/analysis/trends/part.h"

#include "reader/analysis/trends/survivors.h"

// Among many noisy sites, some rise by chance. So the sites share one allowance for that, each by its part of
// the peak, as in a weighted Bonferroni correction.
static double significance_for(const struct points *curve, double peak)
{
    double mean = 0;
    for (size_t i = 0; i < curve->count; i++)
        mean += curve->bytes[i] / (double)curve->count;
    return 0.02 * MAXIMUM(peak > mean ? mean / peak : 1, 1e-3);
}

struct growth judge_curve(const struct points *curve, double peak, double sample_interval)
{
    size_t last = curve->count - 1;
    if (curve->count < TREND_FEWEST_SAMPLES - 1)
        return (struct growth){GROWTH_NONE};
    struct growth growth = growth_of(curve, (struct odds){significance_for(curve, peak), .doubt = 0.25});
    // A few samples in a row can outlive the recording by chance.
    if (growth.kind && MINIMUM(growth.bytes_per_s * curve->seconds[last], curve->bytes[last]) <
                           FEWEST_INTERVALS * sample_interval)
        growth.kind = GROWTH_DOUBTFUL;
    return growth;
}

// An array touches its pages as it fills. So between two of its steps, the RSS shows whether it still does.
static bool rss_confirms(const struct profile *profile, struct growth growth, double end_s)
{
    double from_s = (growth.last_step_s + end_s) / 2, first = 0, highest = 0;
    vector_for_each(moment, &profile->timeline.moments) {
        if ((double)moment->time_us / 1e6 <= from_s)
            first = (double)moment->bytes[CURVE_RSS];
        else
            highest = MAXIMUM(highest, (double)moment->bytes[CURVE_RSS]);
    }
    return highest - first > growth.bytes_per_s * (end_s - from_s) / 4;
}

double mean_held_size(const struct allocating_stack *stack)
{
    const struct costs *costs = &stack->costs;
    if (costs->leaked_blocks)
        return MAXIMUM((double)costs->of[COST_LEAKED] / (double)costs->leaked_blocks, 1);
    double mean = (double)costs->of[COST_ALLOCATED] / (double)MAXIMUM(costs->of[COST_ALLOCATIONS], 1);
    bool is_resized = stack->reallocated_bytes > costs->of[COST_ALLOCATED] / 2;
    return MAXIMUM(is_resized ? (double)costs_largest_size(costs) / 2 : mean, 1);
}

// Unless the process ends, what looks like a shutdown may be a collection.
struct points curve_before_shutdown(const struct process *process, const struct samples *samples)
{
    bool may_shut_down = process->shuts_down || !process->has_collector;
    return work_clock_curve(&process->clock, samples->bytes,
                            may_shut_down ? count_before_shutdown(samples) : samples->count);
}

static void lower_point(struct part *part, size_t i, double bytes)
{
    part->blocks[i] *= MINIMUM(bytes / MAXIMUM(part->curve.bytes[i], 1), 1);
    part->curve.bytes[i] = MINIMUM(bytes, part->curve.bytes[i]);
}

// Noise is mostly blocks that come and go, so a leak that it hides shows in the others. If those rise
// steadily, they become the part's curve.
static void judge_lasting(struct part *part, const struct process *process, struct points curve,
                          const struct points *known, bool is_noisy)
{
    // This is a second test of the same curve, so noise that remains in it must pass a higher bar.
    double peak = (double)process->totals.of[COST_PEAK] * (is_noisy ? 30 : 1);
    struct growth growth = judge_curve(known, peak, process->sample_interval);
    size_t last = curve.count - 1, rises = 0;
    for (size_t i = 1; i < known->count; i++)
        rises += known->bytes[i] > known->bytes[i - 1];
    // The floor of noise rises in a few steps by chance.
    if (rises < MAXIMUM(known->count / 5, BRIEF_SAMPLES))
        growth.kind = MINIMUM(growth.kind, is_noisy ? GROWTH_NONE : GROWTH_DOUBTFUL);
    // The latest blocks may yet prove brief, so the curve's end is only an upper bound.
    struct span end = {known->count - 1, last};
    if (part->curve.bytes[last] - curve.bytes[end.first] < growth.bytes_per_s * length_of(&curve, end) / 2)
        growth.kind = MINIMUM(growth.kind, GROWTH_DOUBTFUL);
    if (growth.kind < part->growth.kind || !growth.kind ||
        (growth.kind == part->growth.kind && growth.bytes_per_s < part->growth.bytes_per_s / 3))
        return;
    part->growth = growth;
    for (size_t i = 0; i <= last && growth.kind == GROWTH_STEADY; i++) {
        double bytes = curve.bytes[MINIMUM(i, end.first)] +
                       growth.bytes_per_s * MAXIMUM(curve.seconds[i] - curve.seconds[end.first], 0);
        lower_point(part, i, bytes);
    }
}

// Returns true if the noise is all in the brief blocks.
static bool judge_without_brief(struct part *part, const struct process *process,
                                const struct changes *changes)
{
    const struct points *curve = &part->curve;
    double depth = depth_of(curve, later_half(curve));
    if (depth <= MAXIMUM(rise_of(curve, later_half(curve)) / 8, 0))
        return false;
    size_t count = process->clock.samples[curve->count - 1] + 1;
    struct samples samples = samples_of_lasting(process->profile, changes);
    struct points lasting = work_clock_curve(&process->clock, samples.bytes, count),
                  known = work_clock_curve(&process->clock, samples.bytes, count - BRIEF_SAMPLES);
    double depth_left = depth_of(&known, later_half(&known));
    bool is_noisy = depth_left > depth / 16;
    bool is_flat =
        !is_noisy && rise_of(&known, (struct span){known.count / 8, known.count - 1}) <= depth / 16;
    if (is_flat && part->growth.kind == GROWTH_DOUBTFUL)
        part->growth = (struct growth){GROWTH_NONE};
    if (depth_left < depth / 2)
        judge_lasting(part, process, lasting, &known, is_noisy);
    return !is_noisy;
}

// Returns false if the survivors do not show a leak clearly. Otherwise they become the part's curve.
static bool judge_survivors(struct part *part, const struct process *process,
                            const struct survivors *survivors)
{
    size_t last = part->curve.count - 1;
    double rate = survivors->growth.bytes_per_s;
    part->is_under_noise = survivors->growth.kind != GROWTH_NONE;
    part->adds_blocks =
        process->counts_older_frees &&
        rate * part->blocks[last] > 2 * survivors->older_frees_per_s * part->curve.bytes[last];
    if (survivors->growth.kind != GROWTH_STEADY ||
        rate * part->curve.seconds[last] <
            MAXIMUM(FEWEST_INTERVALS * process->sample_interval, SMALLEST_RISE_IN_FEW_STEPS))
        return false;
    part->growth = survivors->growth;
    for (size_t i = 0; i <= last; i++)
        lower_point(part, i, rate * part->curve.seconds[i]);
    return true;
}

// Judges a curve whose falls are large enough for noise to have made its rise, or to hide one.
static void judge_noisy(struct part *part, const struct process *process, const struct changes *changes)
{
    struct survivors survivors = survivors_of(process, changes, &part->curve);
    // A cache's entries wait for their eviction and then for a collection, which may take most of the time.
    bool may_be_garbage =
        process->has_collector && part->costs.longest_us > process->profile->duration_us / 3;
    if (!may_be_garbage && judge_survivors(part, process, &survivors))
        return;
    // Noise that lasts makes slopes of its own. But too few samples make survivors uneven, and so does
    // garbage.
    bool noise_lasts = !judge_without_brief(part, process, changes);
    bool should_be_even = noise_lasts && !process->sample_interval && !process->has_collector;
    bool doubles = part->growth.last_step_s > 0;
    if (!doubles && (survivors.are_lacking || (should_be_even && survivors.are_uneven)))
        part->growth.kind = MINIMUM(part->growth.kind, GROWTH_DOUBTFUL);
    if (!part->growth.kind && survivors.growth.kind)
        part->growth = (struct growth){GROWTH_DOUBTFUL, survivors.growth.bytes_per_s};
}

static void judge_part(struct part *part, const struct process *process, const struct changes *changes)
{
    enum { FEWEST_SAMPLES = 3 * BRIEF_SAMPLES };
    const struct points *curve = &part->curve;
    part->growth = judge_curve(curve, (double)process->totals.of[COST_PEAK], process->sample_interval);
    if (curve->count < FEWEST_SAMPLES)
        return;
    struct span tail = after_start_up(curve), late = later_half(curve);
    if (depth_of(curve, tail) > MAXIMUM(MINIMUM(rise_of(curve, tail) / 8, rise_of(curve, late) / 4), 0))
        judge_noisy(part, process, changes);
    else
        judge_without_brief(part, process, changes);
}

struct part part_of(const struct process *process, const struct member *members, size_t count)
{
    const struct profile *profile = process->profile;
    struct part part = {members->site};
    AUTO_FREE struct changes *changes = NULL;
    double blocks[MAX_SAMPLES] = {0};
    for (const struct member *member = members; member < members + count; member++) {
        const struct allocating_stack *stack = &profile->allocating.items[member->owner];
        double blocks_per_byte = 1 / mean_held_size(stack);
        costs_add(&part.costs, &stack->costs);
        changes_add(&changes, stack->changes);
        changes_for_each(sample, change, stack->changes)
            blocks[sample] += (double)(int64_t)change->bytes * blocks_per_byte;
    }
    for (size_t i = 1; i < profile->sample_count; i++)
        blocks[i] += blocks[i - 1];
    struct samples sum = samples_of(profile, changes);
    for (size_t i = 0; i < process->clock.count; i++)
        part.blocks[i] = blocks[process->clock.samples[i]];
    part.curve = curve_before_shutdown(process, &sum);
    judge_part(&part, process, changes);
    if (part.growth.kind == GROWTH_DOUBLED_TWICE && part.costs.frees &&
        rss_confirms(profile, part.growth, part.curve.seconds[part.curve.count - 1]))
        part.growth.kind = GROWTH_STEADY;
    return part;
}
