#include "reader/analysis/trends/trends.h"

#include "reader/analysis/load/single_process.h"
#include "reader/analysis/stacks/sites.h"
#include "reader/analysis/trends/workers.h"

struct shared_trend {
    struct trend trend;
    double highest_gain, total_gain;
};

struct shares {
    VECTOR(struct shared_trend) list;
    struct id_map indexes;
};

static void shares_deinit(struct shares *shares)
{
    vector_deinit(&shares->list);
    id_map_deinit(&shares->indexes);
}

static void shares_add(struct shares *shares, uint32_t site, struct trend trend)
{
    if ((trend.bytes_per_s || trend.record_for_us) &&
        id_map_intern(&shares->indexes, site, (uint32_t)shares->list.count) == shares->list.count)
        vector_push(&shares->list, (struct shared_trend){trend});
}

static uint64_t grew_to(const struct profile *profile, const struct allocating_stack *stack, bool is_merged)
{
    struct samples samples = samples_of(profile, stack->changes);
    size_t count = count_before_shutdown(&samples);
    uint64_t bytes = samples.bytes[count - 1];
    for (size_t i = 0; is_merged && i < count; i++)
        bytes = MAXIMUM(bytes, samples.bytes[i]);
    // The peak may lie between the last sample and the shutdown. In a folder, a whole life may lie between
    // two.
    return count < samples.count || profile->is_service ? MAXIMUM(bytes, stack->costs.of[COST_PEAK]) : bytes;
}

// A stack that gains far less than another of its site is not marked, since that may be noise.
static void share_out(struct profile *profile, struct shares *shares, const uint32_t *site_of_owner,
                      const double *gains, bool is_merged)
{
    enum { FIND_HIGHEST, SUM, SHARE, PASSES };
    for (int pass = 0; pass < PASSES && shares->list.count; pass++) {
        for (size_t owner = 0; owner < profile->allocating.count; owner++) {
            const struct allocating_stack *stack = &profile->allocating.items[owner];
            uint32_t index = stack->changes ? id_map_find(&shares->indexes, site_of_owner[owner]) : ID_NONE;
            struct shared_trend *site = index == ID_NONE ? NULL : &shares->list.items[index];
            double gain = gains[owner] + 1e-3;
            if (!site || gain < site->highest_gain / 100)
                continue;
            site->highest_gain = MAXIMUM(site->highest_gain, gain);
            site->total_gain += pass == SUM ? gain : 0;
            if (pass != SHARE)
                continue;
            struct trend *trend = &profile->trends.items[owner];
            *trend = site->trend;
            if (!trend->bytes_per_s)
                continue;
            trend->bytes_per_s =
                MAXIMUM((uint64_t)((double)trend->bytes_per_s * (gain / site->total_gain)), 1);
            trend->site_bytes_per_s = site->trend.bytes_per_s;
            trend->grew_to = grew_to(profile, stack, is_merged);
        }
    }
}

// Returns false if there is nothing to judge.
static bool clear_trends(struct profile *profile)
{
    profile->trends.count = 0;
    while (profile->trends.count < profile->allocating.count)
        vector_push(&profile->trends, (struct trend){0});
    return profile->sample_count >= TREND_FEWEST_SAMPLES;
}

static void note_fastest_site(struct trace_facts *trace, const struct verdicts *verdicts)
{
    uint64_t highest = 0;
    vector_for_each(verdict, &verdicts->list) {
        trace->fastest_site = verdict->trend.bytes_per_s > highest ? verdict->site + 1 : trace->fastest_site;
        highest = MAXIMUM(highest, verdict->trend.bytes_per_s);
    }
}

void trends_judge_process(struct profile *profile, const uint32_t *site_of_owner)
{
    if (!clear_trends(profile))
        return;
    AUTO(verdicts) verdicts = verdicts_of(profile, site_of_owner);
    AUTO(shares) shares = {0};
    note_fastest_site(profile->traces.items, &verdicts);
    vector_for_each(verdict, &verdicts.list)
        shares_add(&shares, verdict->site, verdict->trend);
    share_out(profile, &shares, site_of_owner, verdicts.gains, false);
}

static int compare_times(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

// Returns the median of the times for which the processes were recorded, less a little for their shutdown.
static double typical_seconds(const struct profile *profile)
{
    enum { SHORTEST_US = 1000000 };
    AUTO_FREE VECTOR(uint64_t) times_us = {0};
    vector_for_each(trace, &profile->traces) {
        uint64_t start_us = MAXIMUM(trace->offset_us, profile->start_us),
                 end_us =
                     MINIMUM(trace->offset_us + trace->duration_us, profile->start_us + profile->duration_us);
        if (!trace->is_base && !trace_is_folded(trace) && end_us > start_us + SHORTEST_US)
            vector_push(&times_us, end_us - start_us);
    }
    vector_sort(&times_us, compare_times);
    return 0.9 * (double)(times_us.count ? times_us.items[(times_us.count - 1) / 2] : SHORTEST_US) / 1e6;
}

static void add_process(struct workers *workers, struct single_process *process, const struct profile *merged,
                        struct trace_facts *trace, const uint32_t *site_of_owner, double *gains)
{
    AUTO_FREE uint32_t *sites = must_calloc(process->owners.count, sizeof *sites);
    for (size_t i = 0; i < process->owners.count; i++) {
        struct allocating_stack *stack = &process->profile.allocating.items[i];
        sites[i] = site_of_owner[process->owners.items[i]];
        if (!merged->allocating.items[process->owners.items[i]].changes) { // it is suppressed
            free(stack->changes);
            stack->changes = NULL;
        }
    }
    AUTO(verdicts) verdicts = verdicts_of(&process->profile, sites);
    note_fastest_site(trace, &verdicts);
    workers_add(workers, &verdicts, (double)(trace->offset_us + process->profile.start_us) / 1e6);
    for (size_t i = 0; i < process->owners.count; i++)
        gains[process->owners.items[i]] += verdicts.gains[i];
}

static void judge_merged(struct profile *profile, const struct query *query, const uint32_t *site_of_owner)
{
    AUTO(workers) workers = workers_of(profile, typical_seconds(profile));
    AUTO(shares) shares = {0};
    AUTO_FREE double *gains = must_calloc(profile->allocating.count, sizeof *gains);
    for (size_t trace = 0; trace < profile->traces.count; trace++) {
        if (profile->traces.items[trace].is_base || trace_is_folded(&profile->traces.items[trace]))
            continue;
        AUTO(single_process) process;
        single_process_init(&process, profile, query, trace);
        if (process.profile.sample_count >= TREND_FEWEST_SAMPLES)
            add_process(&workers, &process, profile, &profile->traces.items[trace], site_of_owner, gains);
    }
    AUTO(id_map) judged = {0};
    for (size_t owner = 0; owner < profile->allocating.count; owner++) {
        if (id_map_add(&judged, site_of_owner[owner]))
            shares_add(&shares, site_of_owner[owner], workers_trend(&workers, site_of_owner[owner]));
    }
    share_out(profile, &shares, site_of_owner, gains, true);
}

void trends_judge(struct profile *profile, const struct query *query)
{
    if (!clear_trends(profile))
        return;
    AUTO(sites) sites = sites_find(profile);
    AUTO_FREE uint32_t *site_of_owner = must_calloc(profile->allocating.count, sizeof *site_of_owner);
    for (size_t owner = 0; owner < profile->allocating.count; owner++)
        site_of_owner[owner] = sites_of_stack(&sites, profile->allocating.items[owner].stack);
    if (profile->traces.count == 1 && !trace_is_folded(profile->traces.items))
        trends_judge_process(profile, site_of_owner);
    else
        judge_merged(profile, query, site_of_owner);
}
