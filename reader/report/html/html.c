#include "reader/report/html/html.h"

#include "reader/analysis/load/load.h"
#include "reader/report/html/source.h"
#include "share/protocol/control.h"
#include "share/util/text.h"

#include <zlib.h>

// These limits keep a page under about 10 MB. The first is for the source that the page opens with.
enum { MOST_NODES = 50000, MOST_NODES_OF_OTHERS = 20000 };

// automake does not see these dependencies, so report.am states them. tests/e2e/test_html.py checks both
// lists against the folder and the imports.
#define PAGE_FILE(name) ".incbin \"" SOURCEDIR "/reader/report/html/page/" name "\"\n"
// clang-format off
__asm__(".pushsection .rodata\n"
        "html_style:\n" PAGE_FILE("page.css") ".byte 0\n"
        "html_body:\n" PAGE_FILE("body.html") ".byte 0\n"
        "html_modules:\n"
        PAGE_FILE("data.js") PAGE_FILE("format.js") PAGE_FILE("dom.js") PAGE_FILE("state.js")
        PAGE_FILE("sums.js") PAGE_FILE("labels.js") PAGE_FILE("holder_sums.js") PAGE_FILE("holders.js")
        PAGE_FILE("site_details.js") PAGE_FILE("sites.js")
        PAGE_FILE("overview.js") PAGE_FILE("restarts.js")
        PAGE_FILE("timeline.js") PAGE_FILE("flame_layout.js") PAGE_FILE("flame.js")
        PAGE_FILE("rss_breakdown.js") PAGE_FILE("snapshot.js") PAGE_FILE("scroll.js") PAGE_FILE("main.js")
        ".byte 0\n"
        ".popsection\n");
// clang-format on
extern const char html_style[] __attribute__((visibility("hidden")));
extern const char html_body[] __attribute__((visibility("hidden")));
extern const char html_modules[] __attribute__((visibility("hidden")));

// The policy makes the browser refuse every request, and every way of turning text into markup.
static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "require-trusted-types-for 'script'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<link rel=\"icon\" href=\"data:,\">\n<title>memattach</title>\n";

// Joins the modules into one script by dropping their import lines. So each module must follow those that it
// imports, an import must fit on one line, and no two modules may share a top-level name.
static void put_modules(FILE *out)
{
    fputs("<script type=\"module\">\n", out);
    for (const char *line = html_modules, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (!text_starts_with(line, "import "))
            fwrite(line, 1, (size_t)(end + 1 - line), out);
    }
    fputs("</script>\n", out);
}

static void put_trace(struct json_writer *json, const struct trace_facts *trace)
{
    AUTO_FREE char *reason = end_reason_text(trace->end_reason, trace->end_detail);
    json_open(json, NULL, '{');
    json_string(json, "command", trace->command);
    json_unsigned(json, "pid", trace->pid);
    json_unsigned(json, "started", trace->start_wall_us);
    json_unsigned(json, "duration", trace->duration_us);
    json_bool(json, "attached", trace->attached);
    json_bool(json, "isBase", trace->is_base);
    json_bool(json, "isSnapshot", trace->snapshot.count);
    json_string(json, "ending", trace_reaches_its_end(trace) ? reason : "");
    json_close(json, '}');
}

static void put_folder(struct json_writer *json, const struct service *service, bool is_base)
{
    json_open(json, NULL, '{');
    json_string(json, "name", service->name);
    json_unsigned(json, "started", service->span.start_us);
    json_unsigned(json, "duration", service->span.end_us - service->span.start_us);
    json_bool(json, "isBase", is_base);
    json_close(json, '}');
}

static void put_filters(struct json_writer *json, const struct query *query)
{
    json_open(json, "filters", '{');
    json_unsigned(json, "olderThan", query->older_than_us);
    json_strings(json, "threads", &query->threads);
    json_strings(json, "focus", &query->focus);
    json_strings(json, "ignore", &query->ignore);
    json_close(json, '}');
}

static void put_facts(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    json_open(json, NULL, '{');
    json_string(json, "version", PACKAGE_VERSION);
    json_open(json, "traces", '[');
    if (profile->is_service)
        put_trace(json, &profile->traces.items[profile->history.main_trace]);
    vector_for_each(trace, &profile->traces) {
        if (!trace->folder || trace->snapshot.count)
            put_trace(json, trace);
    }
    json_close(json, ']');
    json_open(json, "folders", '[');
    for (int is_base = 0; is_base < 2; is_base++) {
        if (query_has_folder(report->query, is_base))
            put_folder(json, &report->query->services[is_base], is_base);
    }
    json_close(json, ']');
    json_open(json, "sources", '[');
    vector_for_each(source, &profile->sources)
        json_string(json, NULL, profile_text(profile, source->name));
    json_close(json, ']');
    put_filters(json, report->query);
    json_open(json, "start", '{');
    json_string(json, "source", profile_text(profile, profile->source));
    json_string(json, "cost", cost_names[report->cost]);
    json_bool(json, "byHolder", profile->is_by_holder);
    json_bool(json, "reverse", report->reverse);
    json_bool(json, "inverted", report->inverted);
    json_close(json, '}');
    json_close(json, '}');
}

static void put_source(struct json_writer *json, const struct report *report, const char *name)
{
    if (report_is_of(report, name) && !report->profile->is_by_holder) {
        html_put_source(json, report, MOST_NODES);
        return;
    }
    AUTO(profile) profile = {0};
    struct report other = *report;
    // The page has both views, and builds them from the stacks.
    struct query by_stack = *report->query;
    by_stack.by_holder = false;
    other.query = &by_stack;
    other.profile = &profile;
    if (report_load_source(&other, name, &profile))
        html_put_source(json, &other, report_is_of(report, name) ? MOST_NODES : MOST_NODES_OF_OTHERS);
    else
        say("the page lacks the source %s, because a trace changed while it was read; run this again", name);
}

static void need_memory(bool has_memory)
{
    if (has_memory)
        return;
    say("out of memory");
    exit(out_of_memory_status);
}

// `bytes` must be followed by two zeros. Lines are kept short for the sake of mail and editors. libresolv's
// b64_ntop takes half the instructions, but it is undocumented, musl lacks it, and loading libresolv would
// add 23,000 instructions to every run of memreport.
static void put_base64(FILE *out, const uint8_t *bytes, size_t size)
{
    enum { BYTES_PER_LINE = 720 };
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        uint32_t group = (uint32_t)bytes[at] << 16 | (uint32_t)bytes[at + 1] << 8 | bytes[at + 2];
        if (at % BYTES_PER_LINE == 0)
            fputc_unlocked('\n', out);
        for (size_t i = 0; i < 4; i++)
            fputc_unlocked(at + i <= size ? letters[group >> (18 - 6 * i) & 63] : '=', out);
    }
}

// Writes an element with a source's data, or with the facts if `source` is NULL. The JSON is deflated and in
// base64, which keeps the page small and leaves no character that a browser could take for markup.
static void put_data(const struct report *report, const char *id, const char *source)
{
    enum { LEVEL = 4 };
    AUTO_FREE char *text = NULL;
    size_t text_size;
    struct json_writer json = {open_memstream(&text, &text_size), true};
    need_memory(json.out);
    if (source)
        put_source(&json, report, source);
    else
        put_facts(&json, report);
    need_memory(!ferror(json.out) && fclose(json.out) == 0 && text);
    uLongf size = compressBound(text_size);
    AUTO_FREE uint8_t *deflated = must_calloc(size + 2, 1);
    need_memory(compress2(deflated, &size, (const uint8_t *)text, text_size, LEVEL) == Z_OK);
    fprintf(report->out, "<script type=\"application/octet-stream\" id=\"%s\">", id);
    put_base64(report->out, deflated, size);
    fputs("\n</script>\n", report->out);
}

void report_html(const struct report *report)
{
    const struct profile *profile = report->profile;
    fprintf(report->out, "%s<style>\n%s</style>\n<body aria-busy=\"true\">\n%s", head, html_style, html_body);
    // The script runs once the whole page is parsed. It comes before the data, so that it can report a file
    // that is cut off.
    put_modules(report->out);
    put_data(report, "facts-data", NULL);
    for (size_t i = 0; i < profile->sources.count; i++) {
        AUTO_FREE char *id = must_asprintf("source-%zu", i);
        put_data(report, id, profile_text(profile, profile->sources.items[i].name));
    }
    fputs("</body>\n</html>\n", report->out);
}
