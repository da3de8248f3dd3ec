#include "reader/report/report.h"

#include "reader/analysis/estimates.h"
#include "share/control.h"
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

static char *why_incomplete(const struct trace_facts *trace)
{
    struct human duration = human_duration(trace->duration_us), sound = human_count(trace->sound_bytes);
    AUTO_FREE char *reason = end_reason_text(trace->end_reason, trace->end_detail);
    if (trace->file_state == FILE_DAMAGED)
        return must_asprintf("damaged after byte %s, so this is its first %s; copy it again if you can",
                             sound.text, duration.text);
    if (trace->file_state == FILE_CUT)
        return must_asprintf("incomplete: it is cut off after byte %s, so this is its first %s", sound.text,
                             duration.text);
    if (trace->end_reason == END_SNAPSHOT_PARTIAL)
        return must_asprintf("incomplete: %s", reason);
    if (!trace->has_end)
        return must_asprintf(
            "incomplete: it is still being written, or was copied or cut off midway; this is its first %s",
            duration.text);
    return must_asprintf("incomplete: recording was cut short after %s, because %s", duration.text, reason);
}

bool report_is_of(const struct report *report, const char *source)
{
    return text_equal(profile_text(report->profile, report->profile->source), source);
}

bool report_shows_fragmentation(const struct report *report)
{
    return report_is_of(report, "heap") &&
           account_shows_fragmentation(&report->profile->account, report->profile->totals.of[COST_ALLOCATED]);
}

caveat_list report_caveats(const struct report *report)
{
    const struct profile *profile = report->profile;
    caveat_list caveats = {0};
    vector_for_each(trace, &profile->traces) {
        const char *name = profile->traces.count > 1 ? trace->name : "the trace";
        AUTO_FREE char *why = why_incomplete(trace);
        if (!trace_is_complete(trace))
            vector_push(&caveats, must_asprintf("%s is %s", name, why));
        // The event at which a recording was given up is lost too, but lies beyond the trace's end.
        if (trace->lost_events && trace->end_reason != END_READER_STALLED &&
            trace->end_reason != END_LIBRARY_FAILED)
            vector_push(&caveats, must_asprintf("%s lacks %s events, so the figures are not exact", name,
                                                human_count(trace->lost_events).text));
        if (trace->lost_faults && report_is_of(report, "faults"))
            vector_push(
                &caveats,
                must_asprintf("%s lacks %s page faults that came too fast, so the figures are too low", name,
                              human_count(trace->lost_faults).text));
        vector_for_each(note, &trace->notes)
            vector_push(&caveats, must_strdup(profile_text(profile, *note)));
    }
    if (estimates_interval(profile))
        vector_push(
            &caveats,
            must_asprintf("the figures are estimates, from one sample in %s; small sites may be missing",
                          human_bytes(estimates_interval(profile)).text));
    if (report->cost == COST_PEAK && !profile->peak_is_exact)
        vector_push(
            &caveats,
            must_strdup("in a window or in merged traces, the peak is taken at the highest chunk boundary"));
    if (profile->peak_is_coarse)
        vector_push(&caveats,
                    must_strdup("with filters, this long a window's peak is taken from summaries and "
                                "may be too low; --exact reads every chunk"));
    return caveats;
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

void caveats_deinit(caveat_list *caveats)
{
    vector_for_each(caveat, caveats)
        free(*caveat);
    vector_deinit(caveats);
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
