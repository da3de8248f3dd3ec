#include "attach/record/summary.h"

#include "attach/base/console.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <stdio.h>
#include <string.h>

// Each allocation with its free adds about a tenth of a microsecond, so this rate costs a fifth of a
// processor.
static bool is_slowing(const struct options *options, uint64_t allocations_per_s)
{
    enum { SLOWING_RATE = 2000000 };
    return !options->sample_interval && allocations_per_s > SLOWING_RATE;
}

void summary_show_status(const struct recording_set *set, uint64_t elapsed_us)
{
    char line[200], processes[40] = "";
    uint64_t live_bytes = 0, allocations_per_s = 0;
    size_t process_count = set->recordings.count;
    if (!process_count)
        return;
    vector_for_each(recording, &set->recordings) {
        live_bytes += (*recording)->totals.live_bytes;
        allocations_per_s += (*recording)->allocations_per_s;
    }
    if (process_count > 1)
        snprintf(processes, sizeof processes, "   %zu processes", process_count);
    snprintf(
        line, sizeof line, "recording %s   %s live   %s allocations/s%s%s", human_duration(elapsed_us).text,
        human_bytes(live_bytes).text, human_count(allocations_per_s).text, processes,
        is_slowing(&set->setup->options, allocations_per_s / process_count) ? "   slowing it: try --sample"
                                                                            : "");
    console_show_status(line);
}

static void tell_pool_calls(const struct pool_specs *specs, const struct control_totals *totals)
{
    for (uint32_t i = 0; i < specs->settings.count; i++) {
        bool has_unused = false;
        vector_for_each(function, &specs->functions) {
            uint64_t hits = totals->hook_hits[function->hook.number];
            if (function->hook.source != FIRST_POOL_SOURCE + i)
                continue;
            console_say("pool %s: %s call%s of %s", pool_of(specs, function), human_count(hits).text,
                        hits == 1 ? "" : "s", function->name);
            has_unused |= !hits;
        }
        if (has_unused)
            console_say(
                "pool %s: a function with 0 calls was not used, is absent, or is inlined in its callers",
                specs->settings.names[i]);
    }
}

void summary_announce(const struct recording *recording, const struct options *options)
{
    console_say("attached to %d (%s), recording to %s%s", recording->target.pid, recording->target.name,
                recording->output.path, options->command ? "" : "; Ctrl-C detaches");
    console_send_status(API_OK);
}

static void warn_of_unseen_growth(const struct control_totals *totals)
{
    // These thresholds lie above what the library itself adds, and what an allocator's overhead explains.
    enum { NOTABLE_BYTES = 24 << 20, NOTABLE_FACTOR = 4 };
    uint64_t growth = totals->rss > totals->first_rss ? totals->rss - totals->first_rss : 0;
    if (growth > NOTABLE_BYTES && growth / NOTABLE_FACTOR > totals->peak_bytes)
        console_say("RSS grew by %s, which the allocations seen do not explain. The program may map memory "
                    "itself (see "
                    "memreport --source=mmap), or have a stripped allocator linked in (keep its symbols)",
                    human_bytes(growth).text);
}

static bool has_failed(const struct recording *recording)
{
    return !recording->reader_finished || end_reason_is_failure(recording->reason);
}

static char *ending_text(const struct recording *recording)
{
    AUTO_FREE char *reason = recording->reader_finished
                                 ? end_reason_text(recording->reason, recording->detail)
                                 : must_strdup("the reader was killed");
    return must_asprintf("recording of %d (%s) %s because %s", recording->target.pid, recording->target.name,
                         has_failed(recording) ? "was cut short" : "ended", reason);
}

void summary_log(const struct recording *recording, const struct options *options)
{
    const struct control_totals *totals = &recording->totals;
    AUTO_FREE char *ending = ending_text(recording);
    if (!recording->reader_finished)
        console_say("%s", ending);
    else
        console_say("%s; after %s, %s%s not freed", ending, human_duration(totals->elapsed_us).text,
                    options->sample_interval ? "about " : "", human_bytes(totals->live_bytes).text);
}

bool summary_print(const struct recording *recording, const struct options *options)
{
    const struct control_totals *totals = &recording->totals;
    AUTO_FREE char *ending = ending_text(recording);
    AUTO_FREE char *path = text_shell_word(recording->output.path);
    bool failed = has_failed(recording);
    console_say("%s", ending);
    console_send_status(failed ? API_FAILED : API_OK);
    for (const char *line = recording->findings, *end; (end = strchr(line, '\n')); line = end + 1)
        console_say("%.*s", (int)(end - line), line);
    static const char *const events[TRACKABLE_SOURCES] = {"allocation", "mapping", "heap expansion",
                                                          "page fault"};
    console_say("%s%s %s%s in %s; %s not freed, peak %s",
                options->sample_interval && options->track & TRACK_HEAP ? "estimated from samples: " : "",
                human_count(totals->allocations).text, events[totals->source % TRACKABLE_SOURCES],
                totals->allocations == 1 ? "" : "s", human_duration(totals->elapsed_us).text,
                human_bytes(totals->live_bytes).text, human_bytes(totals->peak_bytes).text);
    AUTO_FREE char *gaps = gaps_text(totals->gaps, totals->gap_us, totals->untracked_blocks);
    if (totals->gaps)
        console_say("the trace is incomplete: it has %s", gaps);
    if (totals->lost_events)
        console_say("%s events could not be recorded, so the figures are not exact",
                    human_count(totals->lost_events).text);
    if (!options->sample_interval)
        tell_pool_calls(&options->pools, totals);
    else if (options->pools.settings.count)
        console_say("the hits of the pools' hooks are counted only without --sample");
    if (is_slowing(options,
                   (uint64_t)((double)totals->allocations * 1e6 / (double)(totals->elapsed_us + 1))) &&
        totals->elapsed_us > 1000000)
        console_say(
            "recording so many allocations has slowed the program a lot; --sample costs next to nothing");
    if (totals->lost_faults)
        console_say("%s page faults came too fast to be recorded, so their figures are too low",
                    human_count(totals->lost_faults).text);
    if (options->track & TRACK_HEAP && !totals->rss_is_explained)
        warn_of_unseen_growth(totals);
    missed_print(&recording->missed);
    console_say("next: memreport %s%s", path[0] == '-' ? "./" : "", path);
    return !failed;
}
