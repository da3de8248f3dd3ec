// The report for people: the answer first, then the sites behind it.
#include "share/util/text.h"

#include "reader/report/snapshot.h"
#include "share/control.h"

#include <inttypes.h>
#include <time.h>

enum { CURVE_WIDTH = 40, TRACES_SHOWN = 4, LONGEST_COMMAND = 200 };

static void put_trace(const struct page *page, const struct trace_facts *trace)
{
    const struct style *style = &page->style;
    AUTO_FREE char *start = must_strndup(trace->command, LONGEST_COMMAND);
    AUTO_FREE char *command = text_printable(start);
    AUTO_FREE char *reason = end_reason_text(trace->end_reason, trace->end_detail);
    char date[64] = "";
    struct tm local;
    if (localtime_r(&(time_t){(time_t)(trace->start_wall_us / 1000000)}, &local))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S", &local);
    fprintf(page->out, "%s%s%s%s%s (pid %" PRIu64 ")\n", trace->is_base ? "compared with " : "", style->bold,
            command, text_equal(start, trace->command) ? "" : "...", style->plain, trace->pid);
    fprintf(page->out, "%s%s %s and recorded for %s%s%s%s\n", style->dim,
            trace->attached ? "attached" : "started", date, human_duration(trace->duration_us).text,
            trace_is_complete(trace) ? ", until " : "", trace_is_complete(trace) ? reason : "", style->plain);
}

static void put_filter(const struct page *page, const char *lead, const word_list *words)
{
    for (size_t i = 0; i < words->count; i++) {
        AUTO_FREE char *word = text_printable(words->items[i]);
        fprintf(page->out, "%s %s%s", i ? " or" : lead, word, i + 1 == words->count ? "\n" : "");
    }
}

static void put_heading(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct query *query = page->report->query;
    size_t merged = 0;
    vector_for_each(trace, &profile->traces) {
        if (trace->is_base || merged++ < TRACES_SHOWN)
            put_trace(page, trace);
    }
    if (merged > 1)
        fprintf(page->out, "%zu traces merged\n", merged);
    if (query->from_us || query->to_us)
        fprintf(page->out, "only blocks allocated from %s to %s\n", human_duration(profile->start_us).text,
                human_duration(profile->start_us + profile->duration_us).text);
    if (query->older_than_us)
        fprintf(page->out, "only blocks allocated at least %s before the end\n",
                human_duration(query->older_than_us).text);
    put_filter(page, "only the threads", &query->threads);
    put_filter(page, "only stacks with", &query->focus);
    put_filter(page, "no stacks with", &query->ignore);
}

static void put_caveats(const struct page *page)
{
    caveat_list caveats = report_caveats(page->report);
    vector_for_each(caveat, &caveats) {
        AUTO_FREE char *text = text_printable(*caveat);
        fprintf(page->out, "%sNote: %s.%s\n", page->style.warning, text, page->style.plain);
    }
    caveats_deinit(&caveats);
}

static void start_total(const struct page *page, enum cost_kind kind)
{
    uint64_t bytes = page->profile->totals.of[kind];
    struct report in_bytes = {.cost = kind};
    fprintf(page->out, "  %-9s  %s%9s%s  ", cost_names[kind], page->style.bold, human_bytes(bytes).text,
            page->style.plain);
    if (page->profile->has_base)
        fprintf(page->out, "(%s)  ",
                report_change(&in_bytes, bytes, page->profile->base_totals.of[kind]).text);
}

static void put_suppressed(const struct page *page)
{
    const struct suppressions *suppressions = page->report->suppressions;
    uint64_t by_default = suppressions->bytes;
    if (!suppressions->blocks)
        return;
    fprintf(page->out, "  %ssuppressed %9s  in %s block%s:", page->style.dim,
            human_bytes(suppressions->bytes).text, human_count(suppressions->blocks).text,
            plural(suppressions->blocks));
    const char *separator = " ";
    vector_for_each(rule, &suppressions->list) {
        AUTO_FREE char *pattern = text_printable(rule->pattern);
        if (rule->is_default || !rule->blocks)
            continue;
        fprintf(page->out, "%s%s by leak:%s", separator, human_bytes(rule->bytes).text, pattern);
        by_default -= rule->bytes;
        separator = ", ";
    }
    if (by_default)
        fprintf(page->out, "%s%s that the C and C++ libraries keep", separator, human_bytes(by_default).text);
    fprintf(page->out, "%s\n", page->style.plain);
}

static void put_totals(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct costs *totals = &profile->totals;
    uint64_t allocations = totals->of[COST_ALLOCATIONS];
    start_total(page, COST_LEAKED);
    fprintf(page->out, "in %s block%s not freed by the end\n", human_count(totals->leaked_blocks).text,
            plural(totals->leaked_blocks));
    put_suppressed(page);
    if (page->report->leak_only)
        return;
    start_total(page, COST_PEAK);
    fprintf(page->out, "after %s%s\n", human_duration(profile->start_us + profile->peak_us).text,
            profile->peak_is_exact ? "" : ", at the highest chunk boundary");
    start_total(page, COST_ALLOCATED);
    fprintf(page->out, "in %s allocation%s, %s of them temporary\n", human_count(allocations).text,
            plural(allocations), human_count(totals->of[COST_TEMPORARY]).text);
    if (profile->older_frees && (profile->traces.items[0].attached || profile->start_us))
        fprintf(page->out, "  %snot counted: %s free%s of older blocks%s\n", page->style.dim,
                human_count(profile->older_frees).text, plural(profile->older_frees), page->style.plain);
}

static void put_curves(const struct page *page)
{
    static const char *const names[CURVE_COUNT] = {[CURVE_HEAP] = "heap", [CURVE_RSS] = "RSS"};
    const struct timeline *timeline = &page->profile->timeline;
    uint64_t start_us = page->profile->start_us;
    if (!timeline->moments.count)
        return;
    fputc('\n', page->out);
    for (enum curve curve = 0; curve < CURVE_COUNT; curve++) {
        uint64_t values[CURVE_WIDTH];
        timeline_sample(timeline, curve, values, CURVE_WIDTH);
        fprintf(page->out, "  %-5s %s", names[curve], page->style.accent);
        style_put_curve(&page->style, page->out, values, CURVE_WIDTH);
        fprintf(page->out, "%s  %s to %s\n", page->style.plain,
                human_bytes(timeline->moments.items[0].bytes[curve]).text,
                human_bytes(timeline->last.bytes[curve]).text);
    }
    fprintf(page->out, "        %s%-*s%*s%s\n", page->style.dim, CURVE_WIDTH / 2,
            start_us ? human_duration(start_us).text : "0", CURVE_WIDTH / 2,
            human_duration(start_us + timeline->last.time_us).text, page->style.plain);
}

void report_text(const struct report *report)
{
    struct page page = {report, report->profile, report->out, style_for(report->out)};
    if (!report->leak_only)
        put_heading(&page);
    put_caveats(&page);
    fputs(report->leak_only ? "" : "\n", page.out);
    if (report->profile->traces.items[0].snapshot.count) {
        snapshot_put_text(&page);
    } else {
        put_totals(&page);
        if (!report->leak_only)
            put_curves(&page);
    }
    if (report->tree || report->reverse)
        page_put_tree(&page);
    else
        page_put_sites(&page);
}
