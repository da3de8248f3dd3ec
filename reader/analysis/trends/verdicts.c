#include "reader/analysis/trends/verdicts.h"

#include "reader/analysis/stacks/origin.h"
#include "reader/analysis/trends/turnover.h"
#include "reader/analysis/unseen_growth.h"

enum { LONGER = 4, PYTHON_CACHE_ENTRIES = 4096 };

// Less than this is not worth a longer recording.
#define NOTABLE_BYTES (256 * 1024.0)

typedef VECTOR(struct part) part_list;

static uint64_t whole_number(double value)
{
    return (uint64_t)MINIMUM(MAXIMUM(value, 0) + 1, 1e18);
}

static struct trend trend_of_growth(struct growth growth, double seconds, double sample_interval)
{
    if (growth.kind == GROWTH_STEADY)
        return (struct trend){whole_number(growth.bytes_per_s)};
    bool is_notable = growth.kind && growth.bytes_per_s * seconds >=
                                         MAXIMUM(NOTABLE_BYTES, FEWEST_INTERVALS / 2.0 * sample_interval);
    return (struct trend){.record_for_us = is_notable ? whole_number(LONGER * 1e6 * seconds) : 0};
}

struct trend verdict_on_sum(const struct points *curve, double peak, double sample_interval)
{
    return trend_of_growth(judge_curve(curve, peak, sample_interval), curve->seconds[curve->count - 1],
                           sample_interval);
}

// Most stacks have held a few blocks once, and freed them well before any shutdown.
static bool is_empty_before_the_end(const struct process *process, const struct allocating_stack *stack)
{
    const struct profile *profile = process->profile;
    size_t last = changes_last_sample(stack->changes);
    return !stack->costs.of[COST_LEAKED] && last + 4 < profile->sample_count &&
           profile->sample_times[last] < profile->sample_times[profile->sample_count - 1] / 4 * 3;
}

// Notes the stack's gain, and returns whether it clearly rises by itself.
static bool examine_stack(struct verdicts *verdicts, uint32_t owner)
{
    enum { FEWEST_BLOCKS = 16 };
    const struct process *process = &verdicts->process;
    const struct allocating_stack *stack = &process->profile->allocating.items[owner];
    if (is_empty_before_the_end(process, stack))
        return false;
    struct samples samples = samples_of(process->profile, stack->changes);
    struct points curve = curve_before_shutdown(process, &samples);
    struct span tail = {(curve.count - 1) / 4, curve.count - 1};
    double rise = rise_of(&curve, tail);
    if (rise <= 0)
        return false;
    verdicts->gains[owner] = MAXIMUM(fit_line(&curve, tail).slope * length_of(&curve, tail), 0);
    if (rise >= NOTABLE_BYTES &&
        judge_curve(&curve, (double)process->totals.of[COST_PEAK], process->sample_interval).kind ==
            GROWTH_STEADY)
        return true;
    return depth_of(&curve, tail) <= rise / 16 && rise_of(&curve, later_half(&curve)) >= rise / 3 &&
           rise >= FEWEST_BLOCKS * mean_held_size(stack) &&
           rise >= FEWEST_INTERVALS / 2.0 * process->sample_interval &&
           !process_sees_evictions(process, &stack->costs);
}

// A pool's large block counts for less and less as its chunks are handed out, and then the next comes.
static bool backs_a_pool(const struct allocating_stack *stack)
{
    return !stack->costs.frees && stack->costs.of[COST_LEAKED] < stack->costs.of[COST_ALLOCATED];
}

// A leak may share its line with a cache or with garbage, as it does where that line is in a wrapper, or with
// the blocks of the pool that it fills. Its stacks are then a part of their own.
static void add_parts(struct verdicts *verdicts, part_list *parts, struct member *members, size_t count)
{
    const struct process *process = &verdicts->process;
    const struct allocating_stack *stacks = process->profile->allocating.items;
    size_t rising_count = 0;
    uint64_t held = 0, backing = 0;
    for (const struct member *member = members; member < members + count; member++) {
        held += stacks[member->owner].costs.of[COST_LEAKED];
        backing += backs_a_pool(&stacks[member->owner]) ? stacks[member->owner].costs.of[COST_LEAKED] : 0;
    }
    // Samples may be too few for a stack to rise clearly by itself.
    bool fills_pool = process->sample_interval && backing > held / 10 && backing < held;
    for (struct member *member = members; member < members + count; member++) {
        bool rises = examine_stack(verdicts, member->owner);
        if (fills_pool ? backs_a_pool(&stacks[member->owner]) : !rises)
            continue;
        struct member rising = *member;
        *member = members[rising_count];
        members[rising_count++] = rising;
    }
    struct part all = part_of(process, members, count);
    vector_push(&verdicts->list, (struct verdict){all.site, .curve = all.curve});
    if (rising_count && rising_count < count) {
        struct part rising = part_of(process, members, rising_count),
                    rest = part_of(process, members + rising_count, count - rising_count);
        if (fills_pool)
            vector_last(&verdicts->list)->curve = rising.curve;
        if (rising.growth.kind == GROWTH_STEADY) {
            vector_push(parts, rising);
            vector_push(parts, rest);
            for (size_t i = rising_count; i < count && rest.growth.kind != GROWTH_STEADY; i++)
                verdicts->gains[members[i].owner] = 0;
            return;
        }
    }
    vector_push(parts, all);
}

// Python keeps the names that it has looked up in types, and in the traces of 0.1.0 dead tuples too. Some
// lines fill those caches steadily, with a share of the small blocks that they allocate.
static bool may_fill_python_cache(const struct process *process, const struct part *part,
                                  uint64_t site_allocations)
{
    enum { LARGEST_TUPLE = 200 };
    size_t last = part->curve.count - 1;
    double blocks = part->blocks[last], kept = blocks / (double)MAXIMUM(site_allocations, 1);
    bool has_one_size =
        part->costs.leaked_blocks && part->costs.of[COST_LEAKED] % part->costs.leaked_blocks == 0;
    return process->has_python && blocks <= PYTHON_CACHE_ENTRIES &&
           part->curve.bytes[last] <= LARGEST_TUPLE * blocks && kept <= (has_one_size ? 0.75 : 0.2) &&
           process->profile->locations.items[part->site].kind == FRAME_SCRIPT;
}

// A small cache with random eviction fills ever more slowly, and a full one creeps as its entries change in
// size.
static bool is_small_cache(const struct process *process, const struct part *part)
{
    double gain = part->growth.bytes_per_s * part->curve.seconds[part->curve.count - 1];
    return gain < 0.7 * part->curve.bytes[part->curve.count - 1] &&
           gain < NOTABLE_BYTES / (process_sees_evictions(process, &part->costs) ? 1 : 8);
}

// Until a collector runs in full, garbage seems to leak. It fills memory that the last run has freed.
static bool awaits_collection(const struct process *process, const struct part *part)
{
    const struct costs *totals = &process->totals;
    bool has_run = totals->of[COST_LEAKED] < totals->of[COST_ALLOCATED] / 10 * 9;
    double bytes = has_run ? part->curve.bytes[part->curve.count - 1] : (double)totals->of[COST_LEAKED];
    return process->has_collector && process->has_older_blocks &&
           bytes / 3 > MAXIMUM(process->resident_gain, RSS_SLACK);
}

// A runtime's native memory follows its collected heap, which is judged as a whole (unseen_growth.h), and
// creeps up as code is compiled. A server's pools likewise grow by what its scripts' garbage holds.
static bool may_be_bookkeeping(const struct process *process, const struct part *part)
{
    const struct profile *profile = process->profile;
    const struct location *site = &profile->locations.items[part->site];
    double gain = part->growth.bytes_per_s * part->curve.seconds[part->curve.count - 1];
    double most = process->has_opaque_heap ? MAXIMUM(process->opaque_gain / 8, RUNTIME_CREEP_BYTES)
                  : process->has_collector ? NOTABLE_BYTES
                                           : 0;
    return gain < most && !profile_counts_kernel(profile) &&
           origin_of_module(profile_text(profile, site->module)) != ORIGIN_OWN;
}

static void add_to_verdict(struct verdict *verdict, const struct process *process, const struct part *part)
{
    double seconds = part->curve.seconds[part->curve.count - 1];
    struct trend trend =
        trend_of_growth(part->growth, (double)process->profile->duration_us / 1e6, process->sample_interval);
    if (!part->growth.kind)
        return;
    verdict->bytes_per_s += part->growth.bytes_per_s;
    if (part->replaces_older && (trend.bytes_per_s || trend.record_for_us)) {
        // Once all older blocks have been replaced, the curve must level off.
        double share = (double)MAXIMUM(process->totals.of[COST_LEAKED], process->totals.of[COST_PEAK]) /
                       (process->older_bytes + 1);
        trend =
            (struct trend){.record_for_us = whole_number(2e6 * seconds / MINIMUM(MAXIMUM(share, 1e-4), 1)),
                           .replaces_older = !part->may_displace && !part->is_under_noise};
    } else if (part->replaces_older || is_small_cache(process, part)) {
        trend = (struct trend){0};
    } else if (may_fill_python_cache(process, part, verdict->allocations)) {
        size_t last = part->curve.count - 1;
        bool is_notable = trend.bytes_per_s && part->curve.bytes[last] >= NOTABLE_BYTES / 8;
        double enough_s = 2 * PYTHON_CACHE_ENTRIES * seconds / MAXIMUM(part->blocks[last], 1);
        trend = (struct trend){.record_for_us = is_notable ? whole_number(1e6 * enough_s) : 0};
    } else if (trend.bytes_per_s &&
               (awaits_collection(process, part) || process_may_hold_garbage(process, &part->costs) ||
                may_be_bookkeeping(process, part))) {
        trend = (struct trend){.record_for_us = whole_number(LONGER * 1e6 * seconds)};
    } else {
        trend_add(&verdict->trend, &trend);
        return;
    }
    verdict->may_be_cache = true;
    trend_add(&verdict->trend, &trend);
}

struct verdicts verdicts_of(const struct profile *profile, const uint32_t *site_of_owner)
{
    struct verdicts verdicts = {process_of(profile),
                                .gains = must_calloc(profile->allocating.count, sizeof(double))};
    AUTO_FREE part_list parts = {0};
    // This is a counting sort of the stacks by their sites.
    AUTO_FREE struct site_sum {
        uint64_t allocations;
        size_t count, end;
    } *sums = must_calloc(profile->locations.count, sizeof *sums);
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        const struct allocating_stack *stack = &profile->allocating.items[owner];
        sums[site_of_owner[owner]].allocations += stack->costs.of[COST_ALLOCATIONS];
        sums[site_of_owner[owner]].count += stack->changes != NULL;
    }
    for (size_t site = 1; site < profile->locations.count; site++)
        sums[site].end = sums[site - 1].end + sums[site - 1].count;
    AUTO_FREE struct member *members = must_calloc(profile->allocating.count, sizeof *members);
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        if (profile->allocating.items[owner].changes)
            members[sums[site_of_owner[owner]].end++] = (struct member){site_of_owner[owner], owner};
    }
    for (const struct site_sum *sum = sums; sum < sums + profile->locations.count; sum++) {
        if (!sum->count)
            continue;
        add_parts(&verdicts, &parts, members + sum->end - sum->count, sum->count);
        vector_last(&verdicts.list)->allocations = sum->allocations;
    }
    turnover_weigh(&verdicts.process, parts.items, parts.count);
    struct verdict *verdict = verdicts.list.items;
    vector_for_each(part, &parts) {
        verdict += verdict->site != part->site;
        add_to_verdict(verdict, &verdicts.process, part);
    }
    return verdicts;
}

void verdicts_deinit(struct verdicts *verdicts)
{
    vector_deinit(&verdicts->list);
    free(verdicts->gains);
}
