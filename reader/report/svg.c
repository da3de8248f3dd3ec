#include "reader/report/svg.h"

#include "reader/analysis/stacks/pruned_tree.h"
#include "reader/report/caveats.h"
#include "share/util/hash.h"
#include "share/util/text.h"

// flamegraph.js uses the same sizes.
enum {
    PAGE_WIDTH = 1200,
    MARGIN = 10,
    GRAPH_WIDTH = PAGE_WIDTH - 2 * MARGIN,
    ROW = 17,
    TOP = 60,
    BOTTOM = 34,
    LETTER_WIDTH = 7
};

// automake does not see this dependency, so report.am states it.
__asm__(".pushsection .rodata\n"
        "flamegraph_script:\n"
        ".incbin \"" SOURCEDIR "/reader/report/flamegraph.js\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char flamegraph_script[] __attribute__((visibility("hidden")));

// Writes at most `limit` characters, ending in two dots if the text is longer.
static void put_xml(FILE *out, const char *text, size_t limit)
{
    AUTO_FREE char *printable = text_printable(text);
    size_t count = 0, length;
    uint32_t letter;
    for (const char *at = printable; *at; at += text_decode(at, &letter))
        count++;
    size_t shown = count <= limit ? count : limit < 4 ? 0 : limit - 2;
    for (const char *at = printable; shown--; at += length) {
        length = text_decode(at, &letter);
        if (letter == '<' || letter == '>' || letter == '&' || letter == '"')
            fprintf(out, "&#%u;", letter);
        else if (letter == 0xfffe || letter == 0xffff) // XML has no way to write these
            fputc('?', out);
        else
            fwrite(at, 1, length, out);
    }
    fputs(count > limit && limit >= 4 ? ".." : "", out);
}

// Native frames get a green that depends on their name, scripts amber and groups grey. With a base, red means
// more and blue less.
static void put_colour(const struct report *report, const char *name, enum frame_kind kind,
                       struct weights weights)
{
    unsigned variety = (unsigned)hash_bytes(0, name, strlen(name));
    double change = ((double)weights.cost - (double)weights.base) / (double)MAXIMUM(weights.size, 1);
    int faded = 235 - (int)(170 * (change < 0 ? -change : change));
    if (!report->profile->has_base && kind == FRAME_SCRIPT)
        fprintf(report->out, "rgb(250,%u,%u)", 175 + variety % 45, 60 + variety / 64 % 60);
    else if (!report->profile->has_base && kind == FRAME_GROUP)
        fputs("rgb(195,205,220)", report->out);
    else if (!report->profile->has_base)
        fprintf(report->out, "rgb(%u,%u,%u)", variety % 50, 190 + variety / 64 % 50,
                40 + variety / 4096 % 170);
    else if (change == 0)
        fputs("rgb(225,225,225)", report->out);
    else
        fprintf(report->out, "rgb(%d,%d,%d)", change > 0 ? 255 : faded, faded, change > 0 ? faded : 255);
}

// `start` is a share of the whole width.
static void put_frame(const struct report *report, const struct branch *branch, struct weights total,
                      double start, int y)
{
    const struct profile *profile = report->profile;
    const char *name =
        branch->depth ? profile_text(profile, profile->locations.items[branch->location].function) : "all";
    double share = branch->depth ? (double)branch->weights.size / (double)total.size : 1,
           x = MARGIN + start * GRAPH_WIDTH;
    FILE *out = report->out;
    fprintf(out, "<g class=\"frame\" data-start=\"%.9f\" data-share=\"%.9f\" data-depth=\"%u\" data-name=\"",
            start, share, branch->depth);
    put_xml(out, name, SIZE_MAX);
    fputs("\"><title>", out);
    put_xml(out, name, SIZE_MAX);
    fprintf(out, " (%s, ", report_amount(report, branch->weights.cost).text);
    if (profile->has_base)
        fputs(report_change(report, branch->weights.cost, branch->weights.base).text, out);
    else
        fprintf(out, "%.2f%%", percentage(branch->weights.cost, total.cost));
    fprintf(out, ")</title><rect x=\"%.2f\" y=\"%d\" width=\"%.2f\" height=\"%d\" rx=\"2\" fill=\"", x, y,
            share * GRAPH_WIDTH, ROW - 1);
    put_colour(report, name, profile->locations.items[branch->location].kind, branch->weights);
    fprintf(out, "\"/><text x=\"%.2f\" y=\"%d\">", x + 3, y + ROW - 5);
    put_xml(out, name, (size_t)MAXIMUM((share * GRAPH_WIDTH - 6) / LETTER_WIDTH, 0));
    fputs("</text></g>\n", out);
}

static void put_head(const struct report *report, int height)
{
    FILE *out = report->out;
    AUTO(caveats) caveats = report_caveats(report);
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\">\n"
            "<style>text { font: 11.5px monospace } #heading { font: 16px sans-serif } .frame, .button { "
            "cursor: pointer }\n"
            ".frame:hover rect { stroke: black; stroke-width: 0.5 } .match rect { fill: rgb(230,90,230) }\n"
            ".hidden { display: none } .ancestor { opacity: 0.55 } .button { fill: rgb(0,70,160) }</style>\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"rgb(245,248,242)\"/>\n"
            "<text id=\"heading\" x=\"%d\" y=\"24\" text-anchor=\"middle\">",
            PAGE_WIDTH, height, PAGE_WIDTH, height, PAGE_WIDTH / 2);
    put_xml(out, report->profile->traces.items[0].command, 60);
    fputs(profile_counts_heap(report->profile) ? "" : ", ", out);
    put_xml(out,
            profile_counts_heap(report->profile) ? ""
                                                 : profile_text(report->profile, report->profile->source),
            SOURCE_NAME_SIZE);
    fprintf(out, ": %s%s</text>\n<text x=\"%d\" y=\"46\" text-anchor=\"middle\" fill=\"rgb(170,60,0)\">",
            report->profile->has_base ? "change in " : "", cost_titles[report->cost], PAGE_WIDTH / 2);
    put_xml(out, caveats.list.count ? caveats.list.items[0] : "", GRAPH_WIDTH / LETTER_WIDTH);
    fprintf(out,
            "</text>\n<text id=\"reset\" class=\"button hidden\" x=\"%d\" y=\"24\">Reset zoom</text>\n"
            "<text id=\"search\" class=\"button\" x=\"%d\" y=\"24\" text-anchor=\"end\">Search</text>\n"
            "<text id=\"details\" x=\"%d\" y=\"%d\"/>\n<text id=\"matched\" x=\"%d\" y=\"%d\" "
            "text-anchor=\"end\"/>\n",
            MARGIN, PAGE_WIDTH - MARGIN, MARGIN, height - 12, PAGE_WIDTH - MARGIN, height - 12);
}

void report_svg(const struct report *report)
{
    // Frames down to a tenth of a pixel are kept, so a tenfold zoom still shows everything.
    AUTO_FREE pruned_tree branches = pruned_tree_of(
        report->profile, (struct pruned_tree_request){report->cost, MERGE_BY_FUNCTION, report->reverse, false,
                                                      0.1 / GRAPH_WIDTH});
    struct weights total = branches.items[0].weights;
    int rows = 1;
    vector_for_each(branch, &branches)
        rows = MAXIMUM(rows, (int)branch->depth + 1);
    // `next` holds where the next frame at each depth starts.
    AUTO_FREE uint64_t *next = must_calloc((size_t)rows + 1, sizeof *next);
    put_head(report, TOP + rows * ROW + BOTTOM);
    vector_for_each(branch, &branches) {
        uint64_t start = next[branch->depth + 1] = next[branch->depth];
        int row = report->inverted ? (int)branch->depth : rows - 1 - (int)branch->depth;
        next[branch->depth] += branch->weights.size;
        put_frame(report, branch, total, (double)start / (double)MAXIMUM(total.size, 1), TOP + row * ROW);
    }
    fprintf(report->out, "<script><![CDATA[\n%s]]></script>\n</svg>\n", flamegraph_script);
}
