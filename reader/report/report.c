#include "reader/report/report.h"

#include "share/util/text.h"

const char *const cost_names[COST_KINDS] = {
    [COST_LEAKED] = "leaked",       [COST_PEAK] = "peak",           [COST_ALLOCATIONS] = "allocations",
    [COST_ALLOCATED] = "allocated", [COST_TEMPORARY] = "temporary", [COST_UNREACHABLE] = "unreachable",
};

const char *const cost_titles[COST_KINDS] = {
    [COST_LEAKED] = "leaked bytes",
    [COST_PEAK] = "bytes held at the peak",
    [COST_ALLOCATIONS] = "allocations",
    [COST_ALLOCATED] = "allocated bytes",
    [COST_TEMPORARY] = "temporary allocations",
    [COST_UNREACHABLE] = "unreachable bytes",
};

bool report_is_of(const struct report *report, const char *source)
{
    return text_equal(profile_text(report->profile, report->profile->source), source);
}

bool report_shows_fragmentation(const struct report *report)
{
    return report_is_of(report, "heap") &&
           account_shows_fragmentation(&report->profile->account, report->profile->totals.of[COST_ALLOCATED]);
}

bool report_load_source(const struct report *report, const char *source, struct query *query,
                        struct profile *profile)
{
    struct error ignored;
    struct suppressions own = {0};
    query->source = source;
    query->show_progress = NULL;
    bool loaded = profile_init(profile, query, &ignored);
    vector_for_each(rule, &report->suppressions->list)
        vector_push(&own.list, (struct suppression){must_strdup(rule->pattern), rule->is_default});
    if (loaded)
        suppressions_apply(&own, profile);
    suppressions_deinit(&own);
    return loaded;
}

struct human report_amount(const struct report *report, uint64_t cost)
{
    return cost_is_count(report->cost) ? human_count(cost) : human_bytes(cost);
}

struct human report_change(const struct report *report, uint64_t cost, uint64_t base)
{
    struct human change;
    snprintf(change.text, sizeof change.text, "%c%.32s", cost < base ? '-' : '+',
             report_amount(report, MAXIMUM(cost, base) - MINIMUM(cost, base)).text);
    return change;
}
