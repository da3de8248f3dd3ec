// One page that holds all that it needs: reader/report/html/page/, and the data of every source.
#include "reader/report/html/source.h"
#include "share/protocol/control.h"
#include "share/util/text.h"

// They keep a file near 10 MB at most. The source that the page opens with gets the first.
enum { MOST_NODES = 50000, MOST_NODES_OF_OTHERS = 20000 };

// automake does not see these dependencies; Makefile.am states them.
#define PAGE_FILE(name) ".incbin \"" SOURCEDIR "/reader/report/html/page/" name "\"\n"
// clang-format off
__asm__(".pushsection .rodata\n"
        "html_style:\n" PAGE_FILE("page.css") ".byte 0\n"
        "html_body:\n" PAGE_FILE("body.html") ".byte 0\n"
        "html_modules:\n"
        PAGE_FILE("data.js") PAGE_FILE("format.js") PAGE_FILE("dom.js") PAGE_FILE("state.js")
        PAGE_FILE("sums.js") PAGE_FILE("pieces.js") PAGE_FILE("site_details.js") PAGE_FILE("sites.js")
        PAGE_FILE("verdict.js") PAGE_FILE("timeline.js") PAGE_FILE("flame_layout.js") PAGE_FILE("flame.js")
        PAGE_FILE("account.js") PAGE_FILE("main.js") ".byte 0\n"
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

// The modules become one, by losing their imports. So each must follow those it imports, an import must
// fit on a line, and no two may have a name in common.
static void put_modules(FILE *out)
{
    fputs("<script type=\"module\">\n", out);
    for (const char *line = html_modules, *end; (end = strchr(line, '\n')); line = end + 1) {
        if (!text_starts_with(line, "import "))
            fwrite(line, 1, (size_t)(end + 1 - line), out);
    }
    fputs("</script>\n", out);
}

static void put_trace(struct packed_json *json, const struct trace_facts *trace)
{
    AUTO_FREE char *reason = end_reason_text(trace->end_reason, trace->end_detail);
    packed_open(json, NULL, '{');
    packed_text(json, "command", trace->command);
    packed_number(json, "pid", (int64_t)trace->pid);
    packed_number(json, "started", (int64_t)trace->start_wall_us);
    packed_number(json, "duration", (int64_t)trace->duration_us);
    packed_flag(json, "attached", trace->attached);
    packed_flag(json, "isBase", trace->is_base);
    packed_flag(json, "isSnapshot", trace->snapshot.count);
    packed_text(json, "ending", trace_is_complete(trace) ? reason : "");
    packed_close(json, '}');
}

static void put_words(struct packed_json *json, const char *key, const word_list *words)
{
    packed_open(json, key, '[');
    vector_for_each(word, words)
        packed_text(json, NULL, *word);
    packed_close(json, ']');
}

static void put_filters(struct packed_json *json, const struct query *query)
{
    packed_open(json, "filters", '{');
    packed_flag(json, "hasWindow", query->from_us || query->to_us);
    packed_number(json, "olderThan", (int64_t)query->older_than_us);
    put_words(json, "threads", &query->threads);
    put_words(json, "focus", &query->focus);
    put_words(json, "ignore", &query->ignore);
    packed_close(json, '}');
}

static void put_facts(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct packed_json json = {0};
    packed_open(&json, NULL, '{');
    packed_text(&json, "version", PACKAGE_VERSION);
    packed_open(&json, "traces", '[');
    vector_for_each(trace, &profile->traces)
        put_trace(&json, trace);
    packed_close(&json, ']');
    packed_open(&json, "sources", '[');
    vector_for_each(source, &profile->sources)
        packed_text(&json, NULL, profile_text(profile, source->name));
    packed_close(&json, ']');
    put_filters(&json, report->query);
    packed_open(&json, "start", '{');
    packed_text(&json, "source", profile_text(profile, profile->source));
    packed_text(&json, "cost", cost_names[report->cost]);
    packed_flag(&json, "reverse", report->reverse);
    packed_flag(&json, "inverted", report->inverted);
    packed_close(&json, '}');
    packed_close(&json, '}');
    packed_finish(&json, report->out, "facts-data");
}

static void put_other_source(struct packed_json *json, const struct report *report, const char *name)
{
    struct profile profile;
    struct query query = *report->query;
    struct report other = *report;
    other.profile = &profile;
    other.query = &query;
    if (report_load_source(report, name, &query, &profile))
        html_put_source(json, &other, MOST_NODES_OF_OTHERS);
    else
        say("the page lacks the source %s, because a trace changed while it was read; run this again", name);
    profile_deinit(&profile);
}

void report_html(const struct report *report)
{
    const struct profile *profile = report->profile;
    fprintf(report->out, "%s<style>\n%s</style>\n<body aria-busy=\"true\">\n%s", head, html_style, html_body);
    // It runs once the page has been read, and first here so that it can tell of a file that is cut off.
    put_modules(report->out);
    put_facts(report);
    for (size_t i = 0; i < profile->sources.count; i++) {
        uint32_t name = profile->sources.items[i].name;
        AUTO_FREE char *id = must_asprintf("source-%zu", i);
        struct packed_json json = {0};
        if (name == profile->source)
            html_put_source(&json, report, MOST_NODES);
        else
            put_other_source(&json, report, profile_text(profile, name));
        packed_finish(&json, report->out, id);
    }
    fputs("</body>\n</html>\n", report->out);
}
