#include "reader/report/report.h"

#include "share/control.h"
#include "share/util/units.h"

const char *const cost_names[COST_KINDS] = {
    [COST_LEAKED] = "leaked",       [COST_PEAK] = "peak",           [COST_ALLOCATIONS] = "allocations",
    [COST_ALLOCATED] = "allocated", [COST_TEMPORARY] = "temporary",
};

caveat_list report_caveats(const struct profile *profile)
{
    caveat_list caveats = {0};
    struct human duration = human_duration(profile->duration_us), sound = human_count(profile->sound_bytes);
    AUTO_FREE char *reason = end_reason_text(profile->end_reason, profile->end_detail);
    if (profile->file_state == FILE_DAMAGED)
        vector_push(
            &caveats,
            must_asprintf(
                "the trace is damaged after byte %s, so this is its first %s; copy it again if you can",
                sound.text, duration.text));
    else if (profile->file_state == FILE_CUT)
        vector_push(
            &caveats,
            must_asprintf("the trace is incomplete: it is cut off after byte %s, so this is its first %s",
                          sound.text, duration.text));
    else if (!profile->has_end)
        vector_push(
            &caveats,
            must_asprintf("the trace is incomplete: it is still being written, or was copied or cut off "
                          "midway; this is its first %s",
                          duration.text));
    else if (end_reason_is_failure(profile->end_reason))
        vector_push(&caveats,
                    must_asprintf("the trace is incomplete: recording was cut short after %s, because %s",
                                  duration.text, reason));
    // The event at which a recording was given up is lost too, but lies beyond the trace's end.
    bool gave_up = profile->end_reason == END_READER_STALLED || profile->end_reason == END_LIBRARY_FAILED;
    if (profile->lost_events && !gave_up)
        vector_push(&caveats, must_asprintf("%s events could not be recorded, so the figures are not exact",
                                            human_count(profile->lost_events).text));
    return caveats;
}

void caveats_deinit(caveat_list *caveats)
{
    vector_for_each(caveat, caveats)
        free(*caveat);
    vector_deinit(caveats);
}
