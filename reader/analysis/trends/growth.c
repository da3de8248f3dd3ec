// Spikes and lone steps are cut out first. What remains is judged by the test that suits its shape: an array
// by its doublings, a sawtooth by its troughs, a curve that hardly falls by its floor, and any other by its
// slope against its noise. The last two are tried on shorter and shorter tails, so that a warm-up neither
// hides a leak nor counts as one.
#include "reader/analysis/trends/growth.h"

#include <math.h>

enum { FEWEST_STEPS = 3, MANY_STEPS = 8, FEWEST_NOISY_POINTS = 12, MOST_OUTLIERS = 2 };

// The tails start at these shares of the time. The first leaves out the start-up.
static const double tail_starts[] = {0.1, 0.35, 0.6};

static struct span tail_of(const struct points *curve, double share)
{
    struct span tail = {1, curve->count - 1};
    while (tail.first + 1 < tail.last && curve->seconds[tail.first + 1] <= share * curve->seconds[tail.last])
        tail.first++;
    return tail;
}

// At each time, the floor is the least that is held from then on.
static struct points floor_of(const struct points *curve)
{
    struct points floor = *curve;
    for (size_t i = curve->count - 1; i > 0; i--)
        floor.bytes[i - 1] = MINIMUM(floor.bytes[i - 1], floor.bytes[i]);
    return floor;
}

// A spike is brief, and falls much further than the rest of the curve does.
static void cut_spikes(struct points *curve)
{
    struct points cut = *curve;
    for (int spikes = 0; spikes < MOST_OUTLIERS; spikes++) {
        struct span spike = deepest_fall(&cut, whole(&cut));
        double depth = -rise_of(&cut, spike);
        while (spike.last + 1 < cut.count && spike.last > spike.first + 1 &&
               cut.bytes[spike.last - 1] < cut.bytes[spike.last] + depth / 4)
            spike.last--;
        while (spike.first > 0 && rise_of(&cut, spike) < -depth / 8)
            spike.first--;
        if (depth <= 0 || spike.last - spike.first > cut.count / 4)
            return;
        for (size_t i = spike.first; i < spike.last; i++)
            cut.bytes[i] = MINIMUM(cut.bytes[spike.first], cut.bytes[spike.last]);
        if (depth_of(&cut, whole(&cut)) < depth / 2)
            *curve = cut;
    }
}

// A step is a run of unusually steep rises, such as a cache that fills. One or two that dwarf all others are
// replaced by the usual rise. Returns whether there were any.
static bool cut_steps(struct points *curve)
{
    size_t count = curve->count - 1, step_count = 0;
    double rises[MAX_SAMPLES], sorted[MAX_SAMPLES], heights[MAX_SAMPLES] = {0};
    struct span steps[MAX_SAMPLES];
    for (size_t i = 0; i < count; i++)
        sorted[i] = rises[i] = rise_of(curve, (struct span){i, i + 1});
    double usual = quantile(sorted, count, 0.5);
    for (size_t i = 0; i < count; i++)
        sorted[i] = fabs(rises[i]);
    double steep = 3 * quantile(sorted, count, 0.6);
    for (size_t i = 0; i < count; i++) {
        if (rises[i] <= steep)
            continue;
        if (!step_count || steps[step_count - 1].last != i)
            steps[step_count++].first = i;
        steps[step_count - 1].last = i + 1;
        heights[step_count - 1] += rises[i];
    }
    sort_values(heights, step_count);
    double lowest = step_count > MOST_OUTLIERS ? 3 * heights[step_count - 1 - MOST_OUTLIERS] : 0;
    bool has_cut = false;
    for (const struct span *step = steps; step < steps + step_count; step++) {
        for (size_t i = step->first; i < step->last && rise_of(curve, *step) > lowest; i++) {
            rises[i] = usual;
            has_cut = true;
        }
    }
    for (size_t i = 0; i < count; i++)
        curve->bytes[i + 1] = curve->bytes[i] + rises[i];
    return has_cut;
}

// An array that fills at a steady rate grows by a factor at each step, and waits longer by the same factor.
static struct growth judge_doublings(const struct points *curve)
{
    struct points floor = floor_of(curve);
    size_t steps[FEWEST_STEPS], count = 0, last = curve->count - 1; // the latest comes first
    double factor = 0;
    for (size_t i = last; i > 0 && count < FEWEST_STEPS; i--) {
        if (floor.bytes[i] <= floor.bytes[i - 1] * 1.02)
            continue;
        if (floor.bytes[i] < floor.bytes[i - 1] * 1.4)
            break;
        factor = count ? factor : floor.bytes[i] / MAXIMUM(floor.bytes[i - 1], 1);
        steps[count++] = i;
    }
    if (count < 2 || factor > 4.5 || floor.bytes[last] < SMALLEST_RISE_IN_FEW_STEPS ||
        depth_of(curve, whole(curve)) > floor.bytes[last] / 8)
        return (struct growth){GROWTH_NONE};
    // A step's time is known only to within one point.
    struct span gap = {steps[1], steps[0]};
    double gap_s = length_of(curve, gap), point_s = length_of(curve, whole(curve)) / (double)last;
    if (gap.last - gap.first < 2 ||
        length_of(curve, (struct span){steps[0], last}) > 1.15 * factor * (gap_s + point_s))
        return (struct growth){GROWTH_NONE};
    // An array is replaced when it is full, so within the gap it gained the size of the one before.
    double rate = rise_of(&floor, gap) / factor / gap_s;
    return (struct growth){count == FEWEST_STEPS ? GROWTH_STEADY : GROWTH_DOUBLED_TWICE, rate,
                           curve->seconds[steps[0]]};
}

// A rate that decays with a time constant under 0.6 of the recording is a warm-up. Returns what that leaves
// of the rate, from the span's first half to its second.
static double least_rate_kept(const struct points *curve, struct span span)
{
    return exp(-length_of(curve, span) / 2 / (0.6 * length_of(curve, whole(curve))));
}

// A collector's sawtooth is growing if each trough is higher than the one before, by much in all.
static struct growth judge_troughs(const struct points *curve)
{
    struct span tail = tail_of(curve, tail_starts[0]);
    struct points troughs = {0};
    double depth = depth_of(curve, tail);
    for (size_t i = tail.first + 1; i <= tail.last && depth > 0; i++) {
        if (curve->bytes[i - 1] - curve->bytes[i] < depth / 2)
            continue;
        if (troughs.count && curve->bytes[i] <= troughs.bytes[troughs.count - 1])
            return (struct growth){GROWTH_NONE};
        troughs.seconds[troughs.count] = curve->seconds[i];
        troughs.bytes[troughs.count++] = curve->bytes[i];
    }
    if (troughs.count < FEWEST_STEPS)
        return (struct growth){GROWTH_NONE};
    struct span all = whole(&troughs), late = {all.last / 2, all.last};
    double rate = rise_of(&troughs, all) / length_of(&troughs, all);
    bool is_steady = rise_of(&troughs, all) >= MAXIMUM(depth / 2, SMALLEST_RISE_IN_FEW_STEPS) &&
                     length_of(&troughs, all) >= length_of(curve, tail) / 2 &&
                     rise_of(&troughs, late) / length_of(&troughs, late) >= rate * 2 / 3 &&
                     curve->seconds[tail.last] - troughs.seconds[all.last] <=
                         2 * length_of(&troughs, all) / (double)all.last;
    return (struct growth){is_steady ? GROWTH_STEADY : GROWTH_NONE, rate};
}

// Cuts the rise into eight levels. The floor must reach several of them one by one, and the next must not be
// overdue.
static bool rises_to_the_end(const struct points *floor, struct span span)
{
    enum { LEVELS = 8 };
    double step_s = 0, longest_gap_s = 0, point_s = length_of(floor, span) / (double)(span.last - span.first);
    long level = 0, steps = 0;
    for (size_t i = span.first + 1; i <= span.last; i++) {
        long reached = lround(rise_of(floor, (struct span){span.first, i}) / rise_of(floor, span) * LEVELS);
        if (reached == level)
            continue;
        longest_gap_s = steps++ ? MAXIMUM(longest_gap_s, floor->seconds[i] - step_s) : 0;
        step_s = floor->seconds[i];
        level = reached;
    }
    return steps >= FEWEST_STEPS && floor->seconds[span.last] - step_s <= 1.5 * longest_gap_s + 2 * point_s;
}

static struct growth judge_floor(const struct points *curve, struct span span, bool is_longest_tail)
{
    struct points floor = floor_of(curve);
    size_t steps = 0;
    for (size_t i = span.first; i < span.last; i++)
        steps += floor.bytes[i + 1] > floor.bytes[i];
    double rise = rise_of(&floor, span);
    bool has_many_steps = steps >= MANY_STEPS || (is_longest_tail && steps == span.last - span.first);
    if (rise <= 0 || !(has_many_steps || (is_longest_tail && rise >= SMALLEST_RISE_IN_FEW_STEPS)) ||
        !rises_to_the_end(&floor, span))
        return (struct growth){GROWTH_NONE};

    struct span early = {span.first, (span.first + span.last) / 2}, late = {early.last, span.last};
    double early_rate = rise_of(&floor, early) / length_of(curve, early),
           late_rate = rise_of(&floor, late) / length_of(curve, late), kept = least_rate_kept(curve, span);
    // Steps that come at random fall unevenly into the halves, by a binomial's standard deviation.
    double least_share = kept / (1 + kept);
    if (is_longest_tail && steps < (span.last - span.first) * 3 / 4)
        least_share = MINIMUM(least_share, MAXIMUM(0.5 - 2.5 * 0.5 / sqrt((double)steps), 0.2));
    if (late_rate < least_share * (early_rate + late_rate))
        return (struct growth){GROWTH_DOUBTFUL, late_rate};
    while (floor.bytes[span.first + 1] <= floor.bytes[span.first])
        span.first++;
    return (struct growth){GROWTH_STEADY, rise / length_of(curve, span)};
}

// Returns how often noise would score this high. It uses Wallace's approximation of Student's t.
static double chance_of(double score, double degrees)
{
    double normal = sqrt(degrees * log1p(score * score / degrees)) * (8 * degrees + 1) / (8 * degrees + 3);
    return erfc(copysign(normal, score) / M_SQRT2) / 2;
}

// A step that is small enough to hide among the noise still tilts a line. This finds the step that best
// explains the residuals, and takes it out if it is significant. Returns the line through what remains.
static struct line fit_around_step(struct points *curve, struct span span)
{
    const double least_f = 9;
    struct line line = fit_line(curve, span);
    double count = (double)(span.last - span.first + 1), residuals = 0, times = 0;
    double best_gain = 0, height = 0, spread = 0;
    size_t step = 0;
    for (size_t i = span.last; i > span.first; i--) {
        double after = (double)(span.last - i + 1), weight = after * (count - after) / count;
        times += curve->seconds[i] - line.mean_s;
        residuals += residual_at(curve, &line, i);
        double own = weight - times * times / line.spread; // what the line cannot mimic of a step here
        if (own > 1e-9 && residuals > 0 && residuals * residuals / own > best_gain) {
            best_gain = residuals * residuals / own;
            height = residuals / own;
            spread = line.spread - times * times / weight;
            step = i;
        }
    }
    // A bend fits a step too, but is not abrupt.
    if (best_gain <= least_f * (line.variance * (count - 2) - best_gain) / (count - 3) ||
        rise_of(curve, (struct span){step - 1, step}) < height * 0.75)
        return line;
    for (size_t i = step; i <= span.last; i++)
        curve->bytes[i] -= height;
    line = fit_line(curve, span);
    line.spread = MAXIMUM(spread, 1e-12);
    return line;
}

static double lowest_in(const struct points *curve, struct span span)
{
    double lowest = curve->bytes[span.first];
    for (size_t i = span.first; i <= span.last; i++)
        lowest = MINIMUM(lowest, curve->bytes[i]);
    return lowest;
}

// Under heavy noise every point is needed, so those before the tail count too if they lie on its line.
static bool has_start_up(const struct points *curve, struct span tail, const struct line *line)
{
    for (size_t i = 1; i < tail.first; i++) {
        if (fabs(residual_at(curve, line, i)) > 2.5 * sqrt(line->variance))
            return true;
    }
    return line->correlation > 0.3;
}

static struct growth judge_slope(const struct points *noisy, struct span span, bool is_longest_tail,
                                 struct odds odds)
{
    size_t rises = span.last - span.first;
    if (rises < FEWEST_NOISY_POINTS ||
        lowest_in(noisy, (struct span){span.last - rises / 3, span.last}) <=
            lowest_in(noisy, (struct span){span.first, span.first + rises / 3}))
        return (struct growth){GROWTH_NONE};
    struct points level = *noisy;
    const struct points *curve = &level;
    struct line line = fit_around_step(&level, span);
    if (is_longest_tail && !has_start_up(noisy, span, &line)) {
        span.first = 1;
        rises = span.last - span.first;
        level = *noisy;
        line = fit_around_step(&level, span);
    }
    double count = (double)rises, drift = rise_of(curve, span) / count, jitter = 1e-12;
    for (size_t i = span.first; i < span.last; i++)
        jitter += pow(rise_of(curve, (struct span){i, i + 1}) - drift, 2) / (count - 1);

    // Noise that lingers makes slopes of its own, so correlated points count as fewer. A short curve
    // understates its correlation. At worst it is a random walk, whose drift can still be tested.
    double correlation = MAXIMUM(line.correlation + 2 / count, 0) * (1 + 4 / count + 2 / sqrt(count));
    correlation = correlation > 2 / sqrt(count) ? correlation : 0; // it is within chance otherwise
    double independent = MAXIMUM(1 - correlation, 0) / (1 + correlation);
    double chance =
        MINIMUM(chance_of(line.slope * sqrt(independent * line.spread / line.variance), count - 1),
                chance_of(drift * sqrt(count / jitter), count - 1));
    if (line.slope <= 0 || chance > odds.doubt)
        return (struct growth){GROWTH_NONE};

    // The jitter between neighbours measures the noise without the bend that is looked for here.
    size_t middle = span.first + rises / 2;
    struct line early = fit_line(curve, (struct span){span.first, middle}),
                late = fit_line(curve, (struct span){middle, span.last}),
                end = fit_line(curve, (struct span){span.last - rises / 4, span.last});
    double noise = jitter / 2;
    if (end.slope < line.slope / 3 && line.slope - end.slope > 2.5 * sqrt(noise / end.spread))
        return (struct growth){GROWTH_NONE};
    // A shorter tail follows a warm-up, so there the benefit of the doubt goes the other way.
    double error = sqrt(noise / early.spread + noise / late.spread), kept = least_rate_kept(curve, span);
    bool slows = is_longest_tail ? late.slope < kept * early.slope && early.slope - late.slope > 2 * error
                                 : late.slope < kept * early.slope + error;
    if (slows)
        return (struct growth){late.slope > 2 * sqrt(noise / late.spread) ? GROWTH_DOUBTFUL : GROWTH_NONE,
                               late.slope};
    // A walk's own drift passes either test now and then.
    bool is_clear = chance <= odds.growth / (line.correlation > 0.5 ? 8 : 1) &&
                    line.slope * length_of(curve, span) >= SMALLEST_RISE_IN_FEW_STEPS / 8;
    return (struct growth){is_clear ? GROWTH_STEADY : GROWTH_DOUBTFUL, line.slope};
}

static struct growth stronger(struct growth a, struct growth b)
{
    return b.kind > a.kind ? b : a;
}

// `level` is the curve without its steps. A noisy curve is judged with them, since cutting one out would
// leave the noise of its two ends as a smaller step.
static struct growth judge_tails(const struct points *curve, const struct points *level, struct odds odds)
{
    struct growth growth = {GROWTH_NONE};
    for (size_t i = 0; i < LENGTH(tail_starts) && growth.kind != GROWTH_STEADY; i++) {
        struct span tail = tail_of(level, tail_starts[i]);
        double rise = rise_of(level, tail);
        // A short tail may be one tooth of a sawtooth, or one swing.
        if (i && rise < 1.5 * depth_of(level, whole(level)))
            continue;
        growth = stronger(growth, depth_of(level, tail) <= rise / 16
                                      ? judge_floor(level, tail, i == 0)
                                      : judge_slope(curve, tail, i == 0,
                                                    i ? (struct odds){odds.growth / 10, odds.growth} : odds));
    }
    return growth;
}

// Noise that does not linger may have hidden a rise from the tests of its shape, or given it a false bend.
static struct growth judge_doubt(const struct points *curve, double doubt)
{
    struct span all = {1, curve->count - 1};
    double count = (double)all.last;
    if (count <= FEWEST_NOISY_POINTS)
        return (struct growth){GROWTH_NONE};
    struct line line = fit_line(curve, all);
    // The troughs of a leak rise too, unlike those of bursts.
    bool may_rise = lowest_in(curve, later_half(curve)) > 0 && line.correlation < 2 / sqrt(count) &&
                    chance_of(line.slope * sqrt(line.spread / line.variance), count - 2) <= doubt;
    return (struct growth){may_rise ? GROWTH_DOUBTFUL : GROWTH_NONE, may_rise ? line.slope : 0};
}

struct growth growth_of(const struct points *curve, struct odds odds)
{
    // Most curves are at rest, and need no closer look.
    struct span tail = tail_of(curve, tail_starts[0]);
    size_t rises = 0;
    for (size_t i = tail.first; i < tail.last; i++)
        rises += curve->bytes[i + 1] > curve->bytes[i];
    if (!rises)
        return (struct growth){GROWTH_NONE};

    struct points smooth = *curve;
    cut_spikes(&smooth);
    struct points level = smooth, teeth = *curve;
    cut_steps(&teeth);
    struct growth growth = stronger(judge_doublings(&smooth), judge_troughs(&teeth));
    if (growth.kind != GROWTH_STEADY && cut_steps(&level))
        growth = stronger(growth, judge_tails(&smooth, &level, odds));
    if (growth.kind != GROWTH_STEADY)
        growth = stronger(growth, judge_tails(&smooth, &smooth, odds));
    return growth.kind ? growth : judge_doubt(&smooth, odds.doubt);
}
