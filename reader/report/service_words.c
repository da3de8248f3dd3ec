#include "reader/report/service_words.h"

#include "share/util/text.h"

#include <inttypes.h>

enum { NOTICEABLE_PAUSE_US = 10000000 };

char *restart_cause_text(const struct restart *restart)
{
    switch (restart->cause) {
    case CAUSE_OOM_KILL:
        return must_strdup("OOM kill");
    case CAUSE_SIGNAL:
        return must_asprintf("signal %d (%s)", restart->detail, strsignal(restart->detail));
    case CAUSE_UNSEEN:
        return must_strdup("ended while unwatched");
    default:
        return restart->detail < 0 ? must_strdup("exit")
                                   : must_asprintf("exit with status %d", restart->detail);
    }
}

// Appends a part to a text, and frees the part.
static void append(char **text, const char *separator, char *part)
{
    AUTO_FREE char *start = *text;
    *text = must_asprintf("%s%s%s", start, *start ? separator : "", part);
    free(part);
}

char *restart_details_text(const struct restart *restart)
{
    char *text = restart->repeats
                     ? must_asprintf("the last of %s %s", human_count(restart->repeats + 1).text,
                                     restart->is_worker ? "workers" : "processes")
                     : must_asprintf("%s %" PRIu64, restart->is_worker ? "worker" : "pid", restart->pid);
    if (restart->others)
        append(&text, " ", must_asprintf("and %s", counted(restart->others, "other").text));
    if (restart->folder) {
        AUTO_FREE char *folder = text_printable(restart->folder);
        append(&text, " ", must_asprintf("in %s", folder));
    }
    if (restart->cause == CAUSE_UNSEEN)
        return text;
    append(&text, ", ",
           must_asprintf("after %s%s", human_duration(restart->age_us).text,
                         restart->repeats ? " on average" : ""));
    if (restart->rss)
        append(&text, ", ", must_asprintf("at an RSS of %s", human_bytes(restart->rss).text));
    if (!restart->is_worker && !restart->next_us)
        append(&text, "; ", must_strdup("none followed"));
    else if (!restart->is_worker && restart->next_us > restart->time_us + NOTICEABLE_PAUSE_US)
        append(&text, "; ",
               must_asprintf("the next came %s later",
                             human_duration(restart->next_us - restart->time_us).text));
    return text;
}

char *history_text(const struct history *history)
{
    static const char *const nouns[RESTART_CAUSES] = {[CAUSE_EXIT] = "exit",
                                                      [CAUSE_UNSEEN] = "unseen end",
                                                      [CAUSE_SIGNAL] = "signal",
                                                      [CAUSE_OOM_KILL] = "OOM kill"};
    uint64_t counts[RESTART_CAUSES] = {0}, unwatched_us = 0;
    char *text = must_strdup(history->restarts.count ? "" : "none");
    vector_for_each(restart, &history->restarts)
        counts[restart->cause] += 1 + restart->repeats;
    vector_for_each(gap, &history->gaps)
        unwatched_us += gap->is_unwatched ? gap->end_us - gap->start_us : 0;
    for (int cause = RESTART_CAUSES - 1; cause >= 0; cause--) {
        if (counts[cause])
            append(&text, ", ", must_strdup(counted(counts[cause], nouns[cause]).text));
    }
    if (history->worker_exits)
        append(&text, "; ",
               must_asprintf("%s routine worker exit%s", human_count(history->worker_exits).text,
                             plural(history->worker_exits)));
    if (unwatched_us)
        append(&text, "; ", must_asprintf("unwatched for %s", human_duration(unwatched_us).text));
    return text;
}

char *snapshot_text(const struct profile *profile)
{
    const struct trace_facts *snapshot = &profile->snapshot_facts;
    return must_asprintf("the snapshot of pid %" PRIu64 " at %s%s", snapshot->pid,
                         human_clock(snapshot->start_wall_us).text,
                         trace_is_approximate(snapshot) ? " (approximate)" : "");
}
