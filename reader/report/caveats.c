// What the reader of a report must know before trusting it.
#include "reader/analysis/estimates.h"
#include "reader/report/report.h"
#include "share/protocol/control.h"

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

// Among merged traces, the processes that were gone for a noticeable part of the time.
static size_t count_ended_early(const struct profile *profile)
{
    enum { NOTICEABLE_US = 1000000 };
    uint64_t last_us = 0;
    size_t count = 0;
    vector_for_each(trace, &profile->traces)
        last_us = trace->is_base ? last_us : MAXIMUM(last_us, trace->offset_us + trace->duration_us);
    vector_for_each(trace, &profile->traces) {
        bool has_ended =
            trace->has_end && (trace->end_reason == END_EXITED || trace->end_reason == END_SIGNALLED ||
                               trace->end_reason == END_EXEC);
        count +=
            !trace->is_base && has_ended && trace->offset_us + trace->duration_us + NOTICEABLE_US < last_us;
    }
    return count;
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
            trace->end_reason != END_LIBRARY_FAILED && trace->end_reason != END_SANDBOXED &&
            trace->end_reason != END_NEAR_LIMIT)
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
    size_t ended_early = count_ended_early(profile);
    if (ended_early)
        vector_push(&caveats,
                    must_asprintf("%s of the processes ended before the others; what they left unfreed stays "
                                  "in the curves and the peak, and can look like growth",
                                  human_count(ended_early).text));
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

void caveats_deinit(caveat_list *caveats)
{
    vector_for_each(caveat, caveats)
        free(*caveat);
    vector_deinit(caveats);
}
