#include "reader/report/caveats.h"

#include "reader/report/findings.h"
#include "share/protocol/control.h"
#include "share/protocol/runtimes/lua.h"
#include "share/util/text.h"

// A folder may have thousands of traces, so only this many are named for what they lack.
enum { FLAWED_SHOWN = 3 };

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

static char *describe_gaps(const struct trace_facts *trace)
{
    uint64_t duration_us = 0, untracked_blocks = 0;
    vector_for_each(gap, &trace->gaps) {
        duration_us += gap->end_us - gap->start_us;
        untracked_blocks += gap->untracked_blocks;
    }
    AUTO_FREE char *gaps = gaps_text(trace->gaps.count, duration_us, untracked_blocks);
    return must_asprintf("incomplete: from %s on it has %s",
                         human_duration(trace->gaps.items[0].start_us).text, gaps);
}

// Counts the merged processes that ended noticeably earlier than the last trace did.
static size_t count_ended_early(const struct profile *profile)
{
    enum { NOTICEABLE_US = 1000000 };
    uint64_t last_us = profile_end_us(profile, false);
    size_t count = 0;
    vector_for_each(trace, &profile->traces) {
        count += !trace->is_base && trace_saw_process_end(trace) &&
                 trace->offset_us + trace->duration_us + NOTICEABLE_US < last_us;
    }
    return count;
}

static const char *name_of(const struct profile *profile, const struct frame *frame)
{
    return frame->location_count
               ? profile_text(profile,
                              profile->locations.items[*profile_frame_locations(profile, frame)].name)
               : "";
}

static bool is_guessed_line(const struct profile *profile, const struct frame *frame)
{
    return frame->kind == FRAME_SCRIPT && text_ends_with(name_of(profile, frame), LUA_TRACE_MARK);
}

static bool is_unnamed_generated_code(const struct profile *profile, const struct frame *frame)
{
    return frame->kind == FRAME_NATIVE && frame->module == MODULE_NONE && frame->offset &&
           text_starts_with(name_of(profile, frame), "[anonymous]+");
}

// Returns true if more than one part in `parts` of the cost lies under such frames.
static bool matters(const struct report *report,
                    bool (*is_such)(const struct profile *, const struct frame *), unsigned parts)
{
    const struct profile *profile = report->profile;
    AUTO_FREE bool *frames = must_calloc(profile->frames.count, sizeof *frames);
    AUTO_FREE bool *stacks = must_calloc(profile->stacks.count, sizeof *stacks);
    bool has_any = false;
    for (size_t id = PREDEFINED_FRAMES; id < profile->frames.count; id++)
        has_any |= frames[id] = is_such(profile, &profile->frames.items[id]);
    if (!has_any)
        return false;
    for (size_t id = PREDEFINED_STACKS; id < profile->stacks.count; id++)
        stacks[id] = frames[profile->stacks.items[id].frame] || stacks[profile->stacks.items[id].parent];
    uint64_t cost = 0;
    vector_for_each(owner, &profile->allocating)
        cost += stacks[owner->stack] && !owner->is_base ? owner->costs.of[report->cost] : 0;
    return cost > profile->totals.of[report->cost] / parts;
}

// Where the collected heap grows, the native stacks are not the next place to look.
static bool lacks_perf_map(const struct report *report)
{
    struct one_process rss = report_rss(report);
    return matters(report, is_unnamed_generated_code, 10) &&
           !growth_in_collector(&rss.breakdown, rss.end_us).is_growing;
}

static char *perf_map_advice(const struct report *report)
{
    const struct collector_words *collector = collector_of(&report->profile->breakdown);
    AUTO_FREE char *step = collector_advice(
        collector && collector->perf_map ? collector->perf_map : "have the JIT write /tmp/perf-PID.map",
        report_running_pid(report));
    return must_asprintf("frames named [anonymous] are in generated code; to name them, %s", step);
}

static void add(struct caveats *caveats, char *text)
{
    vector_push(&caveats->list, text);
}

// Merged traces get one line for each kind, since there may be hundreds of them.
static void add_missed(struct caveats *caveats, const struct profile *profile)
{
    const char *subject = profile->traces.count > 1 ? "the traces are" : "the trace is";
    for (enum missed_kind kind = 0; kind < MISSED_KINDS; kind++) {
        uint64_t count = profile_missed(profile, kind);
        AUTO_FREE char *text = missed_text(kind, count);
        if (count)
            add(caveats, kind == MISSED_UNFOLLOWED_CHILDREN
                             ? must_strdup(text)
                             : must_asprintf("%s incomplete: %s", subject, text));
    }
}

static void add_window(struct caveats *caveats, const struct report *report)
{
    const struct query *query = report->query;
    struct span_text span = clock_span_text(
        query_has_folder(query, false) ? query->services[0].span : profile_span(report->profile, false));
    if (query->from_is_outside)
        add(caveats, must_asprintf("--from '%s' lies before the recording, which runs from %s",
                                   query->from_mark, span.text));
    if (query->to_is_outside)
        add(caveats, must_asprintf("--to '%s' lies after the recording, which runs from %s", query->to_mark,
                                   span.text));
}

// A watch's traces are still being written, and the time after a killed watch shows as a gap.
static bool is_usual_in_folder(const struct trace_facts *trace)
{
    return trace->file_state != FILE_DAMAGED && (!trace->has_end || trace->end_reason == END_MEMATTACH_GONE);
}

static void add_losses(struct caveats *caveats, const struct report *report, const struct trace_facts *trace)
{
    const struct profile *profile = report->profile;
    const char *name = profile->traces.count > 1 ? trace->name : "the trace";
    AUTO_FREE char *why = why_incomplete(trace);
    if (!trace_reaches_its_end(trace) && !(trace->folder && is_usual_in_folder(trace)))
        add(caveats, must_asprintf("%s is %s", name, why));
    AUTO_FREE char *gaps = trace->gaps.count ? describe_gaps(trace) : NULL;
    if (gaps)
        add(caveats, must_asprintf("%s is %s", name, gaps));
    // The event at which a recording failed counts as lost, but it lies beyond the trace's end and
    // affects no figure.
    if (trace->lost_events && trace->end_reason != END_READER_STALLED &&
        trace->end_reason != END_LIBRARY_FAILED && trace->end_reason != END_SANDBOXED &&
        trace->end_reason != END_NEAR_LIMIT)
        add(caveats, must_asprintf("%s lacks %s events, so the figures are not exact", name,
                                   human_count(trace->lost_events).text));
    if (trace->lost_faults && report_is_of(report, "faults"))
        add(caveats, must_asprintf("%s lacks %s page faults that came too fast, so the figures are too low",
                                   name, human_count(trace->lost_faults).text));
}

// Old time is kept in long steps. That matters at a window's end, at the peak, and where it shows in a curve.
static void add_coarse(struct caveats *caveats, const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct query *query = report->query;
    uint64_t until_us = 0, step_us = 0, end_us = query->to_us ?: report_end_us(report);
    bool moves_bounds = false;
    vector_for_each(trace, &profile->traces) {
        uint64_t start_us = trace->offset_us,
                 coarse_us = start_us + MINIMUM(trace->overview.coarse_until_us, trace->duration_us);
        uint64_t bounds_us[] = {query->from_us, query->to_us,
                                query->older_than_us ? end_us - query->older_than_us : 0};
        if (trace->is_base || coarse_us <= MAXIMUM(query->from_us, start_us) || start_us >= end_us)
            continue;
        for (size_t i = 0; i < LENGTH(bounds_us); i++)
            moves_bounds |= bounds_us[i] > start_us && bounds_us[i] < coarse_us;
        until_us = MAXIMUM(until_us, coarse_us);
        step_us = MAXIMUM(step_us, trace->overview.longest_step_us);
    }
    bool hides_peak = report->cost == COST_PEAK || step_us > profile->duration_us / MAX_SAMPLES;
    if (until_us && (moves_bounds || hides_peak))
        add(caveats, must_asprintf("before %s, time is coarse, in steps of up to %s; %s",
                                   report_time(profile, until_us).text, human_duration(step_us).text,
                                   moves_bounds ? "the window is widened to whole steps"
                                                : "the curves and the peak show no finer detail"));
}

static void add_service(struct caveats *caveats, const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct trace_facts *snapshot = &profile->snapshot_facts;
    if (snapshot->name && !profile->snapshot)
        add(caveats, must_asprintf("the snapshot %s is damaged or unfinished, so no holders are shown",
                                   snapshot->name));
    vector_for_each(note, &snapshot->notes)
        add(caveats, must_strdup(profile_text(profile, *note)));
    if (profile->keeps_step_ends && profile->has_long_steps && profile->traces.count > 1)
        add(caveats, must_strdup("long traces were read from their summaries, so the figures of a range on "
                                 "the timeline are approximate; --from and --to give exact ones"));
}

struct caveats report_caveats(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct caveats caveats = {0};
    size_t flawed = 0;
    AUTO(id_map) notes = {0}; // workers often have the same ones
    vector_for_each(trace, &profile->traces) {
        size_t count = caveats.list.count;
        add_losses(&caveats, report, trace);
        if (caveats.list.count > count && trace->folder && ++flawed > FLAWED_SHOWN) {
            while (caveats.list.count > count)
                free((char *)caveats.list.items[--caveats.list.count]);
        }
        vector_for_each(note, &trace->notes) {
            if (id_map_add(&notes, *note))
                add(&caveats, must_strdup(profile_text(profile, *note)));
        }
    }
    if (flawed > FLAWED_SHOWN)
        add(&caveats, must_asprintf("%s more of the folder's traces are incomplete",
                                    human_count(flawed - FLAWED_SHOWN).text));
    add_missed(&caveats, profile);
    add_service(&caveats, report);
    add_coarse(&caveats, report);
    add_window(&caveats, report);
    if (profile->has_separate_layers)
        add(&caveats,
            must_strdup("an older memattach did not record how the layers overlap, so they are shown "
                        "apart (see --source), and --fail-over judges the largest"));
    if (lacks_perf_map(report))
        add(&caveats, perf_map_advice(report));
    if (matters(report, is_guessed_line, 50))
        add(&caveats,
            must_strdup("in frames marked" LUA_TRACE_MARK ", LuaJIT's compiled code hides which of a few "
                        "lines allocated; record with --no-jit for the exact one, which slows Lua down"));
    size_t ended_early = count_ended_early(profile);
    if (ended_early && !profile->is_service)
        add(&caveats,
            must_asprintf("%s of the processes ended before the others; what they left unfreed counts "
                          "as leaked, but has left the curves and the peak",
                          human_count(ended_early).text));
    if (estimates_interval(profile))
        add(&caveats,
            must_asprintf("the figures are estimates, from one sample in %s; small sites may be missing",
                          human_bytes(estimates_interval(profile)).text));
    if (profile->is_by_holder && report->query->to_us && !profile->traces.items[0].snapshot.count)
        add(&caveats, must_strdup("holders were found when recording ended, so blocks that were freed after "
                                  "--to are left out"));
    if (report->cost == COST_PEAK && !profile->peak_is_exact)
        add(&caveats,
            must_strdup("in a window, under a filter or in merged traces, the peak is a lower bound"));
    if (profile->peak_is_coarse)
        add(&caveats, must_strdup("with filters, this long a window's peak is taken from summaries and "
                                  "may be too low; --exact reads every chunk"));
    return caveats;
}

void caveats_deinit(struct caveats *caveats)
{
    vector_for_each(caveat, &caveats->list)
        free((char *)*caveat);
    vector_deinit(&caveats->list);
}
