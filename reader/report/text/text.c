// The report for people: the answer first, then the sites behind it.
#include "share/util/text.h"

#include "reader/analysis/estimates.h"
#include "reader/report/snapshot.h"
#include "share/protocol/control.h"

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
    if (trace->snapshot.count) {
        fprintf(page->out, "%ssnapshot taken %s%s\n", style->dim, date, style->plain);
        return;
    }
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
    page_put_error(page, &page->profile->totals, kind);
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

static void put_own_total(const struct page *page)
{
    const struct profile_source *source = profile_find_source(page->profile, page->profile->source);
    if (source->own_total)
        fprintf(page->out, "  %sits own    %9s  by the runtime's own count%s%s\n", page->style.dim,
                human_bytes(source->own_total).text,
                page->profile->traces.items[0].attached ? ", which has older objects too" : "",
                page->style.plain);
}

static void put_unreachable(const struct page *page)
{
    const struct costs *totals = &page->profile->totals;
    if (!page->profile->was_scanned)
        return;
    fprintf(page->out, "  unreachable%s%9s%s  of that, in %s block%s", page->style.bold,
            human_bytes(totals->of[COST_UNREACHABLE]).text, page->style.plain,
            human_count(totals->unreachable_blocks).text, plural(totals->unreachable_blocks));
    if (totals->indirectly_unreachable)
        fprintf(page->out, "; %s lost through other lost blocks",
                human_bytes(totals->indirectly_unreachable).text);
    fputs(totals->unreachable_blocks && page->report->cost != COST_UNREACHABLE ? "; see --cost=unreachable\n"
                                                                               : "\n",
          page->out);
}

static void put_totals(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct costs *totals = &profile->totals;
    uint64_t allocations = totals->of[COST_ALLOCATIONS];
    start_total(page, COST_LEAKED);
    fprintf(page->out, "in %s block%s not freed by the end\n", human_count(totals->leaked_blocks).text,
            plural(totals->leaked_blocks));
    put_own_total(page);
    put_unreachable(page);
    put_suppressed(page);
    if (page->report->leak_only)
        return;
    start_total(page, COST_PEAK);
    fprintf(page->out, "after %s%s\n", human_duration(profile->start_us + profile->peak_us).text,
            profile->peak_is_coarse  ? ", or more at a time that only --exact finds"
            : profile->peak_is_exact ? ""
                                     : ", at the highest chunk boundary");
    start_total(page, COST_ALLOCATED);
    fprintf(page->out, "in %s allocation%s", human_count(allocations).text, plural(allocations));
    if (!estimates_interval(profile) && !profile_find_source(profile, profile->source)->is_from_kernel)
        fprintf(page->out, ", %s of them temporary", human_count(totals->of[COST_TEMPORARY]).text);
    fputc('\n', page->out);
    if (profile->older_frees && (profile->traces.items[0].attached || profile->start_us))
        fprintf(page->out, "  %snot counted: %s free%s of older blocks%s\n", page->style.dim,
                human_count(profile->older_frees).text, plural(profile->older_frees), page->style.plain);
}

static void put_curves(const struct page *page)
{
    AUTO_FREE char *source = text_printable(profile_text(page->profile, page->profile->source));
    const char *names[CURVE_COUNT] = {[CURVE_HEAP] = source, [CURVE_RSS] = "RSS"};
    int width = (int)MAXIMUM(strlen(source), 5);
    const struct timeline *timeline = &page->profile->timeline;
    uint64_t start_us = page->profile->start_us;
    if (!timeline->moments.count)
        return;
    fputc('\n', page->out);
    for (enum curve curve = 0; curve < CURVE_COUNT; curve++) {
        uint64_t values[CURVE_WIDTH];
        timeline_sample(timeline, curve, values, CURVE_WIDTH);
        fprintf(page->out, "  %-*s %s", width, names[curve], page->style.accent);
        style_put_curve(&page->style, page->out, values, CURVE_WIDTH);
        fprintf(page->out, "%s  %s to %s\n", page->style.plain,
                human_bytes(timeline->moments.items[0].bytes[curve]).text,
                human_bytes(timeline->last.bytes[curve]).text);
    }
    fprintf(page->out, "  %*s %s%-*s%*s%s\n", width, "", page->style.dim, CURVE_WIDTH / 2,
            start_us ? human_duration(start_us).text : "0", CURVE_WIDTH / 2,
            human_duration(start_us + timeline->last.time_us).text, page->style.plain);
}

static void put_layer(const struct page *page)
{
    const struct report *report = page->report;
    bool is_snapshot = page->profile->traces.items[0].snapshot.count;
    if (is_snapshot)
        snapshot_put_text(page);
    else
        put_totals(page);
    if (!is_snapshot && !report->leak_only)
        put_curves(page);
    if (report->tree || report->reverse) {
        page_put_tree(page);
    } else if (!is_snapshot) {
        page_put_groups(page);
        page_put_sites(page);
    }
}

static void put_layer_title(const struct page *page)
{
    AUTO_FREE char *name = text_printable(profile_text(page->profile, page->profile->source));
    fprintf(page->out, "%s== %s ==%s\n", page->style.bold, name, page->style.plain);
}

// A runtime's or a pool's blocks say more than the heap's that they lie in, so they come first unless
// they are only a small part. Returns how many layers it showed.
static size_t put_upper_layers(const struct page *page, bool is_before_heap)
{
    enum { DEFAULT_TOP = 5, SMALL_PART = 4 };
    const struct profile *heap = page->profile;
    const struct profile_source *below = profile_find_source(heap, heap->source);
    size_t shown = 0;
    if (page->report->query->source || page->report->cost == COST_UNREACHABLE)
        return 0;
    vector_for_each(source, &heap->sources) {
        if (source->is_from_kernel || source == below ||
            (source->live_bytes > below->live_bytes / SMALL_PART) != is_before_heap)
            continue;
        struct query query = *page->report->query;
        struct profile profile;
        struct report report = *page->report;
        report.profile = &profile;
        report.suppressions = &(struct suppressions){0};
        report.top = report.top ? report.top : DEFAULT_TOP;
        if (report_load_source(page->report, profile_text(heap, source->name), &query, &profile) &&
            profile.totals.of[COST_ALLOCATIONS]) {
            struct page own = {&report, &profile, page->out, page->style};
            fputs(is_before_heap ? "" : "\n", page->out);
            put_layer_title(&own);
            put_layer(&own);
            fputs(is_before_heap ? "\n" : "", page->out);
            shown++;
        }
        profile_deinit(&profile);
    }
    return shown;
}

void report_text(const struct report *report)
{
    struct page page = {report, report->profile, report->out, style_for(report->out)};
    if (!report->leak_only)
        put_heading(&page);
    put_caveats(&page);
    fputs(report->leak_only ? "" : "\n", page.out);
    if (put_upper_layers(&page, true) || !report_is_of(report, "heap"))
        put_layer_title(&page);
    put_layer(&page);
    put_upper_layers(&page, false);
    if (report->leak_only || report->profile->has_base)
        return;
    page_put_account(&page);
    page_put_other_sources(&page);
}
