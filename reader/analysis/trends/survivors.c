// Before a stack frees a block, it has freed all that came after it. So it has no survivors from a time that
// the life of a freed block spans, and only such times are judged. A queue has none but its youngest.
#include "reader/analysis/trends/survivors.h"

#include <math.h>

enum { PERIODS = 6 };

// The step from one point to the next, or several steps together.
struct period {
    double end_s, seconds;
    double bytes; // of the survivors that were allocated in it
    double older_frees;
};

struct steps {
    size_t count;
    struct period items[MAX_SAMPLES];
};

static void add_period(struct period *sum, const struct period *part)
{
    *sum = (struct period){part->end_s, sum->seconds + part->seconds, sum->bytes + part->bytes,
                           sum->older_frees + part->older_frees};
}

static double rate_of(const struct period *period)
{
    return period->bytes / period->seconds;
}

static struct steps spanned_steps(const struct process *process, const struct changes *changes,
                                  const struct points *survivors)
{
    const uint64_t *older_frees = process->profile->sampled_older_frees;
    struct steps steps = {0};
    for (size_t i = after_start_up(survivors).first; i + 1 < survivors->count; i++) {
        struct span step = {i, i + 1};
        size_t first = process->clock.samples[i], last = process->clock.samples[i + 1];
        uint64_t samples = ((uint64_t)2 << last) - ((uint64_t)2 << first);
        if ((changes->spanned & samples) == samples)
            steps.items[steps.count++] = (struct period){
                survivors->seconds[step.last], length_of(survivors, step),
                MAXIMUM(rise_of(survivors, step), 0), (double)(older_frees[last] - older_frees[first])};
    }
    return steps;
}

// Several stacks together leave survivors from most steps, but in any amount down to nothing. A leak leaves
// its usual amount or its batch. Some step must have survivors.
static bool have_a_least_amount(const struct steps *steps)
{
    double rates[MAX_SAMPLES];
    size_t count = 0;
    for (const struct period *step = steps->items; step < steps->items + steps->count; step++) {
        if (step->bytes > 0)
            rates[count++] = rate_of(step);
    }
    double usual = quantile(rates, count, 0.5);
    return rates[count / 10] >= 0.45 * usual;
}

// A cache that was filled early and is slowly replaced has survivors from every period too. But there, the
// blocks that will be freed only dwindle.
static bool others_only_dwindle(const struct points *curve, const struct points *survivors)
{
    double rises = 0, falls = 0;
    for (size_t i = after_start_up(curve).first; i + 1 < curve->count; i++) {
        double rise = rise_of(curve, (struct span){i, i + 1}) - rise_of(survivors, (struct span){i, i + 1});
        *(rise > 0 ? &rises : &falls) += fabs(rise);
    }
    return rises < falls / 8;
}

// Noise can only add survivors. So no period may have much less than is usual, and those that have much more
// are left out of `level`.
static bool are_even(const struct period *periods, struct period *level)
{
    double rates[PERIODS];
    for (size_t i = 0; i < PERIODS; i++)
        rates[i] = rate_of(&periods[i]);
    double usual = quantile(rates, PERIODS, 0.5);
    size_t count = 0;
    for (const struct period *period = periods; period < periods + PERIODS; period++) {
        if (rate_of(period) <= 1.5 * usual) {
            add_period(level, period);
            count++;
        }
    }
    return rates[0] > 0.6 * usual && count >= PERIODS * 2 / 3;
}

struct survivors survivors_of(const struct process *process, const struct changes *changes,
                              const struct points *curve)
{
    struct samples samples = samples_of_survivors(process->profile, changes);
    struct points survivors =
        work_clock_curve(&process->clock, samples.bytes, process->clock.samples[curve->count - 1] + 1);
    struct steps steps = spanned_steps(process, changes, &survivors);
    if (steps.count < PERIODS)
        return (struct survivors){0};
    struct period periods[PERIODS] = {0}, early = {0}, late = {0}, level = {0};
    for (size_t i = 0; i < steps.count; i++) {
        add_period(&periods[i * PERIODS / steps.count], &steps.items[i]);
        add_period(i < steps.count / 2 ? &early : &late, &steps.items[i]);
    }
    struct growth growth = {GROWTH_DOUBTFUL, MINIMUM(rate_of(&early), rate_of(&late))};
    bool span_the_time = periods[0].bytes + periods[1].bytes > 0 && late.bytes > 0;
    // What was last seen before 0.6 of the time may be a cache that has filled.
    if (span_the_time && are_even(periods, &level) && level.end_s >= 0.6 * curve->seconds[curve->count - 1] &&
        have_a_least_amount(&steps) && !others_only_dwindle(curve, &survivors))
        growth = (struct growth){GROWTH_STEADY, rate_of(&level)};
    else if (!span_the_time || process->has_collector) // garbage survives unevenly until a full collection
        growth = (struct growth){GROWTH_NONE};
    return (struct survivors){growth, growth.kind != GROWTH_STEADY, late.bytes <= 0,
                              (early.older_frees + late.older_frees) / (early.seconds + late.seconds)};
}
