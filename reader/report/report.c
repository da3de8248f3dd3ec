#include "reader/report/report.h"

#include "reader/analysis/load/load.h"
#include "reader/analysis/service/one_process.h"
#include "reader/analysis/service/snapshot_links.h"
#include "reader/analysis/trends/trends.h"
#include "share/util/text.h"

#include <math.h>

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
    return profile_counts(report->profile, source);
}

bool report_is_layer(const struct profile *profile, const struct profile_source *source)
{
    return !source->is_from_kernel && source->name != profile->source &&
           !text_equal(profile_text(profile, source->name), SOURCE_ALL_NAME);
}

struct one_process report_rss(const struct report *report)
{
    const struct profile *profile = report->profile;
    return profile->one_process.trace
               ? profile->one_process
               : (struct one_process){NULL, profile->breakdown, profile->start_us + profile->duration_us,
                                      profile->totals.of[COST_ALLOCATED]};
}

bool report_shows_fragmentation(const struct report *report)
{
    struct one_process rss = report_rss(report);
    return profile_counts_heap(report->profile) &&
           breakdown_shows_fragmentation(&rss.breakdown, rss.allocated_bytes);
}

void report_judge(struct profile *profile, const struct query *query)
{
    trends_judge(profile, query);
    snapshot_links_find(profile, query);
    one_process_choose(profile, query);
}

bool report_load_costs(const struct report *report, const char *source, struct profile *profile)
{
    struct error ignored;
    struct query query = *report->query;
    query.source = source;
    query.show_progress = NULL;
    if (!profile_init(profile, &query, &ignored))
        return false;
    // The rules are copied, so that the report's own keep their counts.
    AUTO(suppressions) own = {0};
    vector_for_each(rule, &report->suppressions->list)
        vector_push(&own.list, (struct suppression){must_strdup(rule->pattern), rule->is_default});
    suppressions_apply(&own, profile);
    return true;
}

bool report_load_source(const struct report *report, const char *source, struct profile *profile)
{
    if (!report_load_costs(report, source, profile))
        return false;
    report_judge(profile, report->query);
    return true;
}

void report_each_separate_layer(const struct report *report,
                                void (*visit)(const struct report *layer, void *context), void *context)
{
    const struct profile *whole = report->profile;
    if (!whole->has_separate_layers || report->cost == COST_UNREACHABLE)
        return;
    vector_for_each(source, &whole->sources) {
        AUTO(profile) profile = {0};
        struct report layer = *report;
        layer.profile = &profile;
        if (report_is_layer(whole, source) &&
            report_load_source(report, profile_text(whole, source->name), &profile))
            visit(&layer, context);
    }
}

struct human report_time(const struct profile *profile, uint64_t time_us)
{
    return profile->shows_clock ? human_clock(profile->origin_wall_us + time_us) : human_duration(time_us);
}

struct human counted(uint64_t count, const char *noun)
{
    struct human phrase;
    snprintf(phrase.text, sizeof phrase.text, "%.26s %.10s%s", human_count(count).text, noun, plural(count));
    return phrase;
}

uint64_t estimates_interval(const struct profile *profile)
{
    return profile_sample_interval(profile);
}

// Each byte in blocks of size s adds s / (e^(s / interval) - 1) to the variance. That is highest for the
// smallest size.
uint64_t estimates_error(const struct profile *profile, const struct costs *costs, enum cost_kind kind)
{
    double interval = (double)estimates_interval(profile),
           size = (double)MAXIMUM(costs_smallest_size(costs), 1);
    // A peak is the highest of many estimates, about one for each time that its blocks were replaced. The
    // highest of n lies some sqrt(2 ln n) deviations too high.
    double turnovers =
        kind == COST_PEAK ? (double)costs->of[COST_ALLOCATED] / (double)MAXIMUM(costs->of[kind], 1) : 1;
    double deviations = sqrt(4 + 2 * log(MAXIMUM(turnovers, 1)));
    double variance = interval > 0 ? (double)costs->of[kind] * size / expm1(size / interval) : 0;
    // No block adds more than 0.65 squared intervals, which matters for one that grew by realloc.
    if (kind == COST_LEAKED)
        variance = MINIMUM(variance, 0.65 * interval * interval * (double)costs->leaked_blocks);
    double error = deviations * sqrt(variance);
    return error < 0x1p63 ? (uint64_t)error : INT64_MAX;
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
