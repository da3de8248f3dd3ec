#include "reader/analysis/service/one_process.h"

#include "reader/analysis/load/single_process.h"
#include "reader/analysis/unseen_growth.h"

#include <signal.h>

static bool shows_growth(const struct rss_breakdown *breakdown, uint64_t end_us, uint64_t allocated_bytes)
{
    return growth_in_collector(breakdown, end_us).is_growing ||
           growth_in_own_mappings(breakdown, end_us).is_growing ||
           breakdown_shows_fragmentation(breakdown, allocated_bytes);
}

// Returns true if memory grows there that no site shows.
static bool choose(struct profile *profile, const struct query *query, uint32_t trace)
{
    AUTO(single_process) process;
    single_process_init(&process, profile, query, trace);
    struct one_process *one = &profile->one_process;
    vector_deinit(&one->breakdown.samples);
    *one = (struct one_process){&profile->traces.items[trace], process.profile.breakdown,
                                process.profile.start_us + process.profile.duration_us,
                                process.profile.totals.of[COST_ALLOCATED]};
    process.profile.breakdown = (struct rss_breakdown){0};
    return shows_growth(&one->breakdown, one->end_us, one->allocated_bytes);
}

static uint32_t largest_at_end(const struct profile *profile, uint64_t end_us)
{
    uint32_t largest = profile->history.main_trace;
    uint64_t highest = 0;
    for (uint32_t i = 0; i < profile->traces.count; i++) {
        const struct trace_facts *trace = &profile->traces.items[i];
        bool is_over = trace_leaves_curves(trace) && trace->offset_us + trace->duration_us < end_us;
        if (!is_over && !trace_is_folded(trace) && trace->last_rss > highest) {
            largest = i;
            highest = trace->last_rss;
        }
    }
    return largest;
}

void one_process_choose(struct profile *profile, const struct query *query)
{
    uint64_t end_us = profile->start_us + profile->duration_us;
    const struct restart *kill = NULL;
    bool is_interrupted = profile->history.gaps.count;
    vector_for_each(restart, &profile->history.restarts) {
        is_interrupted |= !restart->is_worker;
        bool is_kill = restart->cause == CAUSE_OOM_KILL ||
                       (restart->cause == CAUSE_SIGNAL && restart->detail == SIGKILL);
        kill = is_kill && restart->trace != ID_NONE ? restart : kill;
    }
    if (profile->has_base || (!kill && !is_interrupted) || (kill && choose(profile, query, kill->trace)))
        return;
    if (!is_interrupted && shows_growth(&profile->breakdown, end_us, profile->totals.of[COST_ALLOCATED]))
        profile->one_process.trace = NULL;
    else if (is_interrupted && !choose(profile, query, largest_at_end(profile, end_us)) && kill)
        choose(profile, query, kill->trace);
}
