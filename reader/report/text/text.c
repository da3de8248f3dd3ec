#include "reader/report/text/text.h"

#include "reader/analysis/load/load.h"
#include "reader/report/caveats.h"
#include "reader/report/findings.h"
#include "reader/report/text/history.h"
#include "reader/report/text/holders.h"
#include "reader/report/text/rss_breakdown.h"
#include "reader/report/text/sites.h"
#include "reader/report/text/snapshot.h"
#include "reader/report/text/tree.h"
#include "share/protocol/control.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { CURVE_WIDTH = 40, TRACES_SHOWN = 4, LONGEST_COMMAND = 200 };

static char *short_command(const struct trace_facts *trace)
{
    AUTO_FREE char *start = must_strndup(trace->command, LONGEST_COMMAND);
    AUTO_FREE char *command = text_printable(start);
    return must_asprintf("%s%s", command, text_equal(start, trace->command) ? "" : "...");
}

static void put_trace(const struct printer *printer, const struct trace_facts *trace)
{
    AUTO_FREE char *command = short_command(trace);
    AUTO_FREE char *reason = end_reason_text(trace->end_reason, trace->end_detail);
    struct human date = human_clock(trace->start_wall_us);
    print(printer, "%s" BOLD "%s" PLAIN " (pid %" PRIu64 ")\n", trace->is_base ? "compared with " : "",
          command, trace->pid);
    if (trace->snapshot.count) {
        print(printer, DIM "snapshot taken %s" PLAIN "\n", date.text);
        return;
    }
    print(printer, DIM "%s %s and recorded for %s%s%s" PLAIN "\n", trace->attached ? "attached" : "started",
          date.text, human_duration(trace->duration_us).text, trace_reaches_its_end(trace) ? ", until " : "",
          trace_reaches_its_end(trace) ? reason : "");
}

static void put_service(const struct printer *printer, bool is_base)
{
    const struct profile *profile = printer->profile;
    const struct service *service = &printer->report->query->services[is_base];
    AUTO_FREE char *name = text_printable(service->name);
    AUTO_FREE char *command = short_command(&profile->traces.items[profile->history.main_trace]);
    if (is_base)
        print(printer, "compared with " BOLD "%s" PLAIN "\n", name);
    else
        print(printer, BOLD "%s" PLAIN ": %s (%s process%s)\n", name, command,
              human_count(profile->history.processes).text, profile->history.processes == 1 ? "" : "es");
    print(printer, DIM "watched from %s (%s)" PLAIN "\n", clock_span_text(service->span).text,
          human_duration(service->span.end_us - service->span.start_us).text);
}

static void put_filter(const struct printer *printer, const char *lead, const word_list *words)
{
    for (size_t i = 0; i < words->count; i++) {
        AUTO_FREE char *word = text_printable(words->items[i]);
        print(printer, "%s %s%s", i ? " or" : lead, word, i + 1 == words->count ? "\n" : "");
    }
}

static void put_heading(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    const struct query *query = printer->report->query;
    size_t merged = 0;
    if (profile->is_service)
        put_service(printer, false);
    vector_for_each(trace, &profile->traces) {
        if ((!trace->folder || trace->snapshot.count) && (trace->is_base || merged++ < TRACES_SHOWN))
            put_trace(printer, trace);
    }
    if (query_has_folder(query, true))
        put_service(printer, true);
    if (merged > 1)
        print(printer, "%zu traces merged\n", merged);
    if (query->from_us || query->to_us)
        print(printer, "only blocks allocated from %s to %s\n", report_time(profile, profile->start_us).text,
              report_time(profile, report_end_us(printer->report)).text);
    if (query->older_than_us)
        print(printer, "only blocks allocated at least %s before the end\n",
              human_duration(query->older_than_us).text);
    put_filter(printer, "only the threads", &query->threads);
    put_filter(printer, "only stacks with", &query->focus);
    put_filter(printer, "no stacks with", &query->ignore);
}

static void put_caveats(const struct printer *printer)
{
    AUTO(caveats) caveats = report_caveats(printer->report);
    vector_for_each(caveat, &caveats.list) {
        AUTO_FREE char *text = text_printable(*caveat);
        print(printer, WARNING "Note: %s." PLAIN "\n", text);
    }
}

static void put_findings(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    AUTO(findings) findings = report_findings(printer->report);
    vector_for_each(finding, &findings.list) {
        print(printer, "\n" WARNING "%s." PLAIN "\n", finding->headline);
        if (finding->site != ID_NONE) {
            const struct location *site = &profile->locations.items[finding->site];
            AUTO_FREE char *name = style_function_name(profile_text(profile, site->name));
            AUTO_FREE char *file =
                text_printable(profile_text(profile, site->file ? site->file : site->module));
            print(printer, "  mapped at " BOLD "%s" PLAIN "  %s", name, file);
            if (site->line)
                print(printer, ":%" PRIu32, site->line);
            print(printer, "\n");
        }
        print(printer, "%s\n%s", finding->advice,
              finding->runtime && profile_counts_heap(profile)
                  ? "The sites below hold only what came from malloc, such as that heap's bookkeeping.\n"
                  : "");
    }
}

static void start_total(const struct printer *printer, enum cost_kind kind)
{
    uint64_t bytes = printer->profile->totals.of[kind];
    struct report in_bytes = {.cost = kind};
    print(printer, "  %-9s  " BOLD "%9s" PLAIN "  ", cost_names[kind], human_bytes(bytes).text);
    print_error(printer, &printer->profile->totals, kind);
    if (printer->profile->has_base)
        print(printer, "(%s)  ",
              report_change(&in_bytes, bytes, printer->profile->base_totals.of[kind]).text);
}

static void put_suppressed(const struct printer *printer)
{
    const struct suppressions *suppressions = printer->report->suppressions;
    uint64_t by_default = suppressions->bytes;
    if (!suppressions->blocks)
        return;
    print(printer, "  " DIM "suppressed %9s  in %s:", human_bytes(suppressions->bytes).text,
          counted(suppressions->blocks, "block").text);
    const char *separator = " ";
    vector_for_each(rule, &suppressions->list) {
        AUTO_FREE char *pattern = text_printable(rule->pattern);
        if (rule->is_default || !rule->blocks)
            continue;
        print(printer, "%s%s by leak:%s", separator, human_bytes(rule->bytes).text, pattern);
        by_default -= rule->bytes;
        separator = ", ";
    }
    if (by_default)
        print(printer, "%s%s that the C and C++ libraries keep", separator, human_bytes(by_default).text);
    print(printer, PLAIN "\n");
}

static void put_own_total(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    vector_for_each(source, &profile->sources) {
        if (source->own_total &&
            (source->name == profile->source || profile_counts(profile, SOURCE_ALL_NAME)))
            print(printer, "  " DIM "its own    %9s  by the runtime's own count%s" PLAIN "\n",
                  human_bytes(source->own_total).text,
                  profile->traces.items[0].attached ? ", which has older objects too" : "");
    }
}

static void put_unreachable(const struct printer *printer)
{
    const struct costs *totals = &printer->profile->totals;
    if (!printer->profile->was_scanned)
        return;
    print(printer, "  unreachable" BOLD "%9s" PLAIN "  of that, in %s",
          human_bytes(totals->of[COST_UNREACHABLE]).text, counted(totals->unreachable_blocks, "block").text);
    if (totals->indirectly_unreachable)
        print(printer, "; %s lost through other lost blocks",
              human_bytes(totals->indirectly_unreachable).text);
    print(printer, totals->unreachable_blocks && printer->report->cost != COST_UNREACHABLE
                       ? "; see --cost=unreachable\n"
                       : "\n");
}

static void put_ended(const struct printer *printer)
{
    uint64_t bytes = 0;
    vector_for_each(stack, &printer->profile->allocating)
        bytes += stack->is_base ? 0 : MINIMUM(stack->ended_bytes, stack->costs.of[COST_LEAKED]);
    if (bytes && printer->profile->is_service)
        print(printer,
              "  " DIM "           %9s  of that went with processes that ended, or with a gap" PLAIN "\n",
              human_bytes(bytes).text);
}

static void put_totals(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    const struct costs *totals = &profile->totals;
    uint64_t allocations = totals->of[COST_ALLOCATIONS];
    start_total(printer, COST_LEAKED);
    print(printer, "in %s not freed by the end\n", counted(totals->leaked_blocks, "block").text);
    put_ended(printer);
    put_own_total(printer);
    put_unreachable(printer);
    put_suppressed(printer);
    if (printer->report->leak_only)
        return;
    start_total(printer, COST_PEAK);
    print(printer, "%s %s%s\n", profile->shows_clock ? "at" : "after",
          report_time(profile, profile->start_us + profile->peak_us).text,
          profile->peak_is_coarse  ? ", or more at a time that only --exact finds"
          : profile->peak_is_exact ? ""
                                   : "; a lower bound, from the highest chunk boundary or spike");
    start_total(printer, COST_ALLOCATED);
    print(printer, "in %s", counted(allocations, "allocation").text);
    if (!estimates_interval(profile) && !profile_find_source(profile, profile->source)->is_from_kernel)
        print(printer, ", %s of them temporary", human_count(totals->of[COST_TEMPORARY]).text);
    print(printer, "\n");
    if (profile->older_frees && (profile->traces.items[0].attached || profile->start_us))
        print(printer, "  " DIM "not counted: %s of older blocks" PLAIN "\n",
              counted(profile->older_frees, "free").text);
}

static void put_curves(const struct printer *printer)
{
    AUTO_FREE char *source = text_printable(profile_text(printer->profile, printer->profile->source));
    const char *names[CURVE_COUNT] = {[CURVE_HEAP] = source, [CURVE_RSS] = "RSS"};
    int width = (int)MAXIMUM(strlen(source), 5);
    const struct timeline *timeline = &printer->profile->timeline;
    uint64_t start_us = printer->profile->start_us;
    if (!timeline->moments.count)
        return;
    print(printer, "\n");
    for (enum curve curve = 0; curve < CURVE_COUNT; curve++) {
        print(printer, "  %-*s ", width, names[curve]);
        print_curve(printer, timeline, curve, CURVE_WIDTH, 0);
        print(printer, "  %s to %s\n", human_bytes(timeline->moments.items[0].bytes[curve]).text,
              human_bytes(timeline->last.bytes[curve]).text);
    }
    print_history_marks(printer, width + 3, CURVE_WIDTH);
    print(printer, "  %*s " DIM "%-*s%*s" PLAIN "\n", width, "", CURVE_WIDTH / 2,
          start_us || printer->profile->shows_clock ? report_time(printer->profile, start_us).text : "0",
          CURVE_WIDTH / 2, report_time(printer->profile, start_us + timeline->last.time_us).text);
}

static void put_recording_by_holder(const struct printer *printer)
{
    print_held_totals(printer);
    put_unreachable(printer);
    put_suppressed(printer);
    if (printer->report->tree || printer->report->reverse)
        print_tree(printer);
    else
        print_holders(printer, "\n", "");
}

static void put_source(const struct printer *printer)
{
    const struct report *report = printer->report;
    bool is_snapshot = printer->profile->traces.items[0].snapshot.count;
    if (printer->profile->is_by_holder && !is_snapshot) {
        put_recording_by_holder(printer);
        return;
    }
    if (is_snapshot)
        print_snapshot(printer);
    else
        put_totals(printer);
    if (!is_snapshot && !report->leak_only)
        put_curves(printer);
    if (printer->profile->is_service && !report->leak_only)
        print_history(printer);
    if (report->tree || report->reverse) {
        print_tree(printer);
    } else if (!is_snapshot) {
        print_groups(printer);
        print_sites(printer);
        if (report->cost == COST_LEAKED && !report->leak_only && !printer->profile->snapshot)
            print_holders(printer, "\n", "");
    }
}

static void put_source_title(const struct printer *printer)
{
    AUTO_FREE char *name = text_printable(profile_text(printer->profile, printer->profile->source));
    print(printer, BOLD "== %s ==" PLAIN "\n", name);
}

// Prints the runtimes' and pools' sources if they cannot be combined, and returns how many. They say more
// than the heap blocks that contain them, so they come before the heap unless they are a small part of it.
static size_t put_upper_sources(const struct printer *printer, bool is_before_heap)
{
    enum { DEFAULT_TOP = 5, SMALL_PART = 4 };
    const struct profile *heap = printer->profile;
    const struct profile_source *below = profile_find_source(heap, heap->source);
    size_t shown = 0;
    if (!heap->has_separate_layers || printer->report->cost == COST_UNREACHABLE)
        return 0;
    vector_for_each(source, &heap->sources) {
        if (!report_is_layer(heap, source) ||
            (source->live_bytes > below->live_bytes / SMALL_PART) != is_before_heap)
            continue;
        AUTO(profile) profile = {0};
        struct report report = *printer->report;
        report.profile = &profile;
        report.suppressions = &(struct suppressions){0};
        report.top = report.top ? report.top : DEFAULT_TOP;
        if (report_load_source(printer->report, profile_text(heap, source->name), &profile) &&
            profile.totals.of[COST_ALLOCATIONS]) {
            struct printer own = {&report, &profile, printer->out, printer->style};
            print(printer, is_before_heap ? "" : "\n");
            put_source_title(&own);
            put_source(&own);
            print(printer, is_before_heap ? "\n" : "");
            shown++;
        }
    }
    return shown;
}

void report_text(const struct report *report)
{
    struct printer printer = {report, report->profile, report->out, style_for(report->out)};
    if (!report->leak_only)
        put_heading(&printer);
    put_findings(&printer);
    put_caveats(&printer);
    print(&printer, report->leak_only ? "" : "\n");
    if (put_upper_sources(&printer, true) || !profile_counts_heap(report->profile))
        put_source_title(&printer);
    put_source(&printer);
    put_upper_sources(&printer, false);
    if (report->leak_only || report->profile->has_base || report->profile->is_by_holder)
        return;
    print_breakdown(&printer);
    print_other_sources(&printer);
}
