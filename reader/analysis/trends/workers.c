#include "reader/analysis/trends/workers.h"

#include "reader/analysis/trends/part.h"

#include <math.h>

enum { AGES = 32, SIZE_CLASSES = 48 };

// A process is long-lived if it was recorded for this many typical times.
enum { LONG_LIFE = 4 };

// A shorter life shows little but a start-up, unless the whole recording is as short.
#define ENOUGH_S 5.0
#define STARTED_S 60.0

// Sums over processes, of which `held` is the most that each held.
struct cohort {
    double count, allocations, held;
    double level_s; // for how long those were recorded in which the site is not growing
};

struct merged_site {
    struct trend doubt; // from the processes in which it is not growing
    double gained;
    // Of those in which it is: the time that they were recorded, and the most that they held, weighted by
    // that.
    double growing_s, held;
    // What it gained in those, for how long any of them ran, and until when.
    double growing_gain, spanned_s, until_s;
    // For how long the other processes were recorded, by the logarithm of the most that they held.
    float level_s[SIZE_CLASSES];
    // What the processes gained in each step of their age, and how many of them reached that age.
    float gains[AGES], counts[AGES];
    double summed_s;
    struct cohort long_lived, others;
    size_t process_count;
    bool lacks_older_frees;
};

struct workers workers_of(const struct profile *profile, double typical_s)
{
    return (struct workers){(double)profile->duration_us / 1e6, typical_s,
                            (double)profile->totals.of[COST_PEAK], (double)profile_sample_interval(profile),
                            profile->is_service};
}

void workers_deinit(struct workers *workers)
{
    vector_deinit(&workers->sites);
    id_map_deinit(&workers->indexes);
}

static size_t size_class_of_bytes(double bytes)
{
    return (size_t)MINIMUM(log2(bytes + 1), SIZE_CLASSES - 1);
}

static void add_to_sum(const struct workers *workers, struct merged_site *site, const struct points *curve)
{
    double step_s = workers->typical_s / AGES, seconds = curve->seconds[curve->count - 1], before = 0;
    for (size_t age = 0; age < AGES && (double)(age + 1) * step_s <= seconds; age++) {
        double bytes = value_at(curve, (double)(age + 1) * step_s);
        site->gains[age] += (float)(bytes - before);
        site->counts[age]++;
        before = bytes;
    }
    site->summed_s += seconds;
}

void workers_add(struct workers *workers, const struct verdicts *verdicts, double start_s)
{
    const struct process *process = &verdicts->process;
    bool lacks_older_frees = process->has_older_blocks && !process->counts_older_frees;
    // One that began late may have done nothing yet but start up.
    bool is_starting = !process->shuts_down && !process->profile->traces.items->is_past_start_up &&
                       process->seconds < MINIMUM(workers->window_s / 2, STARTED_S);
    workers->resident_bytes_per_s += 2 * process->resident.amount / workers->window_s;
    vector_for_each(verdict, &verdicts->list) {
        uint32_t index = id_map_intern(&workers->indexes, verdict->site, (uint32_t)workers->sites.count);
        if (index == workers->sites.count)
            vector_push(&workers->sites, (struct merged_site){0});
        struct merged_site *site = &workers->sites.items[index];
        double seconds = verdict->curve.seconds[verdict->curve.count - 1], most = 0;
        for (size_t i = 0; i < verdict->curve.count; i++)
            most = MAXIMUM(most, verdict->curve.bytes[i]);
        if (verdict->trend.bytes_per_s && is_starting) {
            trend_add(&site->doubt,
                      &(struct trend){
                          .record_for_us =
                              (uint64_t)(2e6 * (workers->is_service ? MINIMUM(workers->window_s, STARTED_S)
                                                                    : workers->window_s))});
        } else if (verdict->trend.bytes_per_s) {
            site->growing_s += seconds;
            site->held += most * seconds;
            site->growing_gain += (double)verdict->trend.bytes_per_s * seconds;
            site->spanned_s += MAXIMUM(start_s + seconds - MAXIMUM(start_s, site->until_s), 0);
            site->until_s = MAXIMUM(site->until_s, start_s + seconds);
        } else {
            trend_add(&site->doubt, &verdict->trend);
            site->level_s[size_class_of_bytes(most)] += (float)process->seconds;
        }
        site->gained +=
            (verdict->trend.bytes_per_s ? (double)verdict->trend.bytes_per_s : verdict->bytes_per_s) *
            seconds;
        struct cohort *cohort = seconds >= LONG_LIFE * workers->typical_s ? &site->long_lived : &site->others;
        cohort->count++;
        cohort->allocations += (double)verdict->allocations;
        cohort->held += most;
        cohort->level_s += verdict->trend.bytes_per_s ? 0 : seconds;
        site->process_count++;
        site->lacks_older_frees |= lacks_older_frees;
        if (workers->sample_interval && !verdict->may_be_cache && !is_starting)
            add_to_sum(workers, site, &verdict->curve);
    }
}

// Where others have held as much without growing, the site is more likely still warming up, or rising by
// chance.
static bool grows_in_enough(const struct workers *workers, const struct merged_site *site)
{
    double level_s = 0;
    if (site->growing_s < MINIMUM(workers->window_s / 3, ENOUGH_S))
        return false;
    for (size_t size = size_class_of_bytes(site->held / site->growing_s * 0.7); size < SIZE_CLASSES; size++)
        level_s += site->level_s[size];
    return site->growing_s >= level_s;
}

// The sum shows only the start of each life. Its rise is a warm-up if the long-lived processes allocated more
// there, and came to hold about as much, but nothing like what that rise would have led to.
static bool levels_off_later(const struct workers *workers, const struct merged_site *site,
                             const struct points *sum)
{
    const struct cohort *old = &site->long_lived, *young = &site->others;
    struct span span = after_start_up(sum);
    double expected = rise_of(sum, span) / length_of(sum, span) / site->counts[0] * old->level_s;
    return expected >= 3 * MAXIMUM(old->held, FEWEST_INTERVALS * workers->sample_interval) &&
           old->allocations * young->count >= 2 * young->allocations * old->count &&
           old->held / old->count >= sum->bytes[span.last] / site->counts[0] / 2;
}

// Each process may have too few samples to be judged.
// A process that is younger than the rest counts only for the ages that it has reached, as in a life table.
static struct trend judge_sum(const struct workers *workers, const struct merged_site *site)
{
    struct points curve = {1};
    for (size_t age = 0; age < AGES && site->counts[age] >= MAXIMUM(site->counts[0] / 3, 2); age++) {
        curve.seconds[curve.count] = workers->typical_s * (double)curve.count / AGES;
        curve.bytes[curve.count] = curve.bytes[age] + site->gains[age] / site->counts[age] * site->counts[0];
        curve.count++;
    }
    if (curve.count < AGES / 2 || levels_off_later(workers, site, &curve))
        return (struct trend){0};
    // The sum is as if all had run at once.
    double overlap = site->summed_s / site->counts[0] / workers->window_s;
    struct trend trend = verdict_on_sum(&curve, workers->peak / overlap, workers->sample_interval);
    if (!trend.bytes_per_s)
        return trend;
    trend.bytes_per_s = (uint64_t)((double)trend.bytes_per_s * overlap) + 1;
    if (site->lacks_older_frees && (double)trend.bytes_per_s > 2 * workers->resident_bytes_per_s)
        return (struct trend){.record_for_us = (uint64_t)(4e6 * workers->window_s), .replaces_older = true};
    return trend;
}

struct trend workers_trend(const struct workers *workers, uint32_t id)
{
    uint32_t index = id_map_find(&workers->indexes, id);
    if (index == ID_NONE)
        return (struct trend){0};
    const struct merged_site *site = &workers->sites.items[index];
    struct trend trend = judge_sum(workers, site);
    // A folder's month may have only one day with the leak.
    if (workers->is_service && site->spanned_s > 0 && grows_in_enough(workers, site))
        return (struct trend){(uint64_t)(site->growing_gain / site->spanned_s) + 1};
    if (!trend.bytes_per_s && grows_in_enough(workers, site))
        return (struct trend){(uint64_t)(site->gained / workers->window_s) + 1};
    // The doubts about a process that was recorded briefly are settled by the others.
    if (site->doubt.replaces_older || site->process_count < 3)
        trend_add(&trend, &site->doubt);
    // A folder that already has the time asked for would gain only more lives of the same length.
    if (workers->is_service && site->process_count >= 3 && !trend.bytes_per_s &&
        (double)trend.record_for_us < 1e6 * workers->window_s)
        trend = (struct trend){0};
    // Processes that seem level beside one that grows may only have drawn too few samples.
    if (workers->sample_interval && site->growing_s >= workers->window_s / 2)
        trend_add(&trend, &(struct trend){.record_for_us = (uint64_t)(4e6 * workers->window_s)});
    return trend;
}
