// A leak is memory that is never given back, so what counts is the curve's floor: at each time, the
// least that is held from then on. A site is growing if its floor has risen in several steps, and the
// next step is not overdue.
#include "reader/analysis/trend.h"

const char *const trend_names[TREND_KINDS] = {"growing", "levelled", "churning", "released"};

enum { RISE_LEVELS = 8, FEWEST_STEPS = 3 };

struct samples samples_at(const uint64_t *times_us, size_t count, const struct changes *changes)
{
    struct samples samples = {count, times_us};
    for (size_t i = 0; changes && i < samples.count; i++)
        samples.bytes[i] = (i ? samples.bytes[i - 1] : 0) + changes->bytes[i];
    return samples;
}

// The last sample before a collapse at the very end, as when a program frees everything to exit.
static size_t last_before_shutdown(const struct samples *samples)
{
    size_t last = samples->count - 1, top = last;
    while (top > 0 && samples->bytes[top - 1] >= samples->bytes[top] &&
           (last - top < 3 || samples->times_us[top - 1] >= samples->times_us[last] / 20 * 17))
        top--;
    return samples->bytes[last] < samples->bytes[top] / 2 ? top : last;
}

// The deepest fall up to `last`, and the last sample that ends a fall at least half as deep.
static uint64_t deepest_fall(const uint64_t *bytes, size_t last, size_t *last_trough)
{
    uint64_t high = 0, deepest = 0;
    for (size_t i = 0; i <= last; i++) {
        high = MAXIMUM(high, bytes[i]);
        deepest = MAXIMUM(deepest, high - bytes[i]);
        if (i && bytes[i] < bytes[i - 1] && high - bytes[i] >= deepest / 2)
            *last_trough = i;
    }
    return deepest;
}

static bool rises_to_the_end(const uint64_t *floor, const uint64_t *times_us, size_t first, size_t last)
{
    double rise = (double)(floor[last] - floor[first]);
    uint64_t step_us = 0, longest_gap_us = 0;
    int level = 0, steps = 0, last_height = 0;
    for (size_t i = first + 1; i <= last; i++) {
        int reached = (int)((double)(floor[i] - floor[first]) / rise * RISE_LEVELS + 0.5);
        if (reached == level)
            continue;
        longest_gap_us = steps++ ? MAXIMUM(longest_gap_us, times_us[i] - step_us) : 0;
        step_us = times_us[i];
        last_height = reached - level;
        level = reached;
    }
    // After a high step the wait may be twice as long, as for an array that doubles. A gap is known
    // only to within a sample.
    uint64_t patience_us = last_height > 1 ? 2 * longest_gap_us : longest_gap_us / 2 * 3;
    uint64_t sample_us = (times_us[last] - times_us[first]) / MAXIMUM(last - first, 1);
    return steps >= FEWEST_STEPS && times_us[last] - step_us <= patience_us + 2 * sample_us;
}

// 0 unless it is growing.
static double growth_per_s(const struct samples *samples)
{
    const uint64_t *times_us = samples->times_us;
    uint64_t floor[MAX_SAMPLES] = {0};
    size_t last = last_before_shutdown(samples), first = 0, trough = last;
    floor[last] = samples->bytes[last];
    for (size_t i = last; i > 0; i--)
        floor[i - 1] = MINIMUM(samples->bytes[i - 1], floor[i]);
    // What a program takes as it starts must not hide a slow leak.
    while (first + 1 < last && (first == 0 || times_us[first + 1] <= times_us[last] / 10))
        first++;

    uint64_t fall = deepest_fall(samples->bytes, last, &trough);
    if (fall > (floor[last] - floor[first]) / 4) {
        // Noise or a sawtooth. The last tooth has yet to be reset, and the last few samples of noise
        // have a high floor by chance; so the floor must have risen well, and from early on.
        last = MAXIMUM(trough, first);
        uint64_t rise = floor[last] - floor[first];
        if (last < samples->count / 2 || rise < fall / 2 ||
            floor[(first + last) / 2] - floor[first] < rise / 4)
            return 0;
    } else if (floor[last] - floor[(first + last) / 2] < fall) {
        return 0; // what it has gained lately is within its ripple
    }
    if (floor[last] == floor[first] || !rises_to_the_end(floor, times_us, first, last))
        return 0;
    while (floor[first + 1] == floor[first])
        first++;
    return (double)(floor[last] - floor[first]) * 1e6 / (double)(times_us[last] - times_us[first] + 1);
}

struct trend trend_of(const struct samples *samples, const struct costs *costs)
{
    double growth = samples->count >= TREND_FEWEST_SAMPLES ? growth_per_s(samples) : 0;
    if (growth > 0)
        return (struct trend){TREND_GROWING, (uint64_t)MINIMUM(growth + 1, 1e18)};

    uint64_t end_us = samples->count ? samples->times_us[samples->count - 1] : 0;
    uint64_t highest = 0, late_high = 0, late_low = UINT64_MAX, final = 0;
    for (size_t i = 0; i < samples->count; i++) {
        final = samples->bytes[i];
        highest = MAXIMUM(highest, final);
        if (samples->times_us[i] >= end_us / 2) {
            late_high = MAXIMUM(late_high, final);
            late_low = MINIMUM(late_low, final);
        }
    }
    bool turns_over = costs->frees > 1 && costs->frees >= costs->of[COST_ALLOCATIONS] / 2 &&
                      costs->last_allocation_us >= end_us / 3 * 2;
    if (turns_over && (late_high == 0 || late_low <= late_high / 4 * 3))
        return (struct trend){TREND_CHURNING};
    return (struct trend){final <= highest / 10 && costs->frees ? TREND_RELEASED : TREND_LEVELLED};
}
