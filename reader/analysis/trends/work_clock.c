#include "reader/analysis/trends/work_clock.h"

#include <math.h>
#include <string.h>

static struct work_clock wall_clock(const struct profile *profile, size_t count)
{
    struct work_clock clock = {count};
    for (size_t i = 0; i < count; i++) {
        clock.seconds[i] = (double)profile->sample_times[i] / 1e6;
        clock.samples[i] = i;
    }
    return clock;
}

// Sums the work up to each sample, in seconds at the usual load. A burst, such as a start-up, counts for
// little more than that load. So does everything if the process idles most of the time.
static void measure_work(const struct profile *profile, const struct work_clock *wall, double least_pace,
                         double *work)
{
    double rates[MAX_SAMPLES], sorted[MAX_SAMPLES];
    size_t steps = wall->count - 1;
    for (size_t i = 0; i < steps; i++)
        rates[i] = (double)(profile->sampled_work[i + 1] - profile->sampled_work[i]) /
                   MAXIMUM(wall->seconds[i + 1] - wall->seconds[i], 1e-6);
    memcpy(sorted, rates, steps * sizeof *rates);
    double usual = quantile(sorted, steps, 0.65);
    work[0] = wall->seconds[0];
    for (size_t i = 0; i < steps; i++) {
        double pace = usual > 0 ? MINIMUM(MAXIMUM(rates[i] / usual, least_pace), 1.5) : 1;
        work[i + 1] = work[i] + pace * (wall->seconds[i + 1] - wall->seconds[i]);
    }
}

struct work_clock work_clock_of(const struct profile *profile, const struct costs *totals, size_t count,
                                bool was_running)
{
    struct work_clock wall = wall_clock(profile, count);
    double work[MAX_SAMPLES] = {0}, seconds = wall.seconds[count - 1], deviation = 0;
    // Where most blocks stay, the work is the growth itself, and anything would rise steadily with it.
    if (count < 3 || totals->leaked_blocks > totals->of[COST_ALLOCATIONS] / 2)
        return wall;
    // A program that builds something and then rests has levelled off, unlike a server whose load has ended.
    measure_work(profile, &wall, was_running ? 0.05 : 0.5, work);
    double scale = seconds / MAXIMUM(work[count - 1], 1e-6);
    for (size_t i = 0; i < count; i++)
        deviation = MAXIMUM(deviation, fabs(work[i] * scale - wall.seconds[i]));
    double samples =
        (double)totals->of[COST_ALLOCATED] / (double)MAXIMUM(profile_sample_interval(profile), 1);
    if (deviation < seconds * (0.05 + 1.5 / sqrt(samples + 1)))
        return wall;

    struct work_clock clock = {1, {work[0] * scale}};
    double step = (work[count - 1] - work[0]) / (double)(count - 1) * MAXIMUM(scale, 1);
    for (size_t i = 1; i < count; i++) {
        if (i + 1 < count && work[i] - work[clock.samples[clock.count - 1]] < 0.6 * step)
            continue;
        clock.seconds[clock.count] = work[i] * scale;
        clock.samples[clock.count++] = i;
    }
    return clock;
}

struct points work_clock_curve(const struct work_clock *clock, const uint64_t *values, size_t count)
{
    struct points curve = {0};
    for (; curve.count < clock->count && (curve.count < 2 || clock->samples[curve.count] < count);
         curve.count++) {
        curve.seconds[curve.count] = clock->seconds[curve.count];
        curve.bytes[curve.count] = (double)values[clock->samples[curve.count]];
    }
    return curve;
}
