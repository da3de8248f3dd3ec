// The report for people: the answer first, then the sites behind it.
#include "share/util/text.h"

#include "reader/analysis/call_tree.h"
#include "reader/analysis/sites.h"
#include "reader/analysis/tallies.h"
#include "reader/report/report.h"
#include "reader/report/style.h"
#include "share/control.h"
#include "share/util/units.h"

#include <inttypes.h>
#include <time.h>

enum { DEFAULT_TOP = 10, CURVE_WIDTH = 40, PATHS_PER_SITE = 3, CALLERS_PER_PATH = 12, NAME_WIDTH = 32 };

struct page {
    const struct profile *profile;
    enum cost_kind cost;
    FILE *out;
    struct style style;
    struct call_tree tree;
};

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static struct human human_cost(const struct page *page, uint64_t cost)
{
    return page->cost == COST_ALLOCATIONS || page->cost == COST_TEMPORARY ? human_count(cost)
                                                                          : human_bytes(cost);
}

static double percentage(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void put_heading(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct style *style = &page->style;
    enum { LONGEST_COMMAND = 200 };
    AUTO_FREE char *start = must_strndup(profile->command, LONGEST_COMMAND);
    AUTO_FREE char *command = text_printable(start);
    AUTO_FREE char *reason = end_reason_text(profile->end_reason, profile->end_detail);
    char date[64] = "";
    struct tm local;
    if (localtime_r(&(time_t){(time_t)(profile->start_wall_us / 1000000)}, &local))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S", &local);
    fprintf(page->out, "%s%s%s%s (pid %" PRIu64 ")\n", style->bold, command,
            text_equal(start, profile->command) ? "" : "...", style->plain, profile->pid);
    fprintf(page->out, "%s%s %s and recorded for %s%s%s%s\n", style->dim,
            profile->attached ? "attached" : "started", date, human_duration(profile->duration_us).text,
            profile_is_complete(profile) ? ", until " : "", profile_is_complete(profile) ? reason : "",
            style->plain);
    caveat_list caveats = report_caveats(profile);
    vector_for_each(caveat, &caveats)
        fprintf(page->out, "%sNote: %s.%s\n", style->warning, *caveat, style->plain);
    caveats_deinit(&caveats);
}

static void put_totals(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct costs *totals = &profile->totals;
    const char *bold = page->style.bold, *plain = page->style.plain;
    uint64_t allocations = totals->of[COST_ALLOCATIONS];
    fprintf(page->out, "\n  leaked     %s%9s%s  in %s block%s not freed by the end\n", bold,
            human_bytes(totals->of[COST_LEAKED]).text, plain, human_count(totals->leaked_blocks).text,
            plural(totals->leaked_blocks));
    fprintf(page->out, "  peak       %s%9s%s  after %s\n", bold, human_bytes(totals->of[COST_PEAK]).text,
            plain, human_duration(profile->peak_us).text);
    fprintf(page->out, "  allocated  %s%9s%s  in %s allocation%s, %s of them temporary\n", bold,
            human_bytes(totals->of[COST_ALLOCATED]).text, plain, human_count(allocations).text,
            plural(allocations), human_count(totals->of[COST_TEMPORARY]).text);
    if (profile->attached && profile->older_frees)
        fprintf(page->out, "  %snot counted: %s free%s of blocks from before the attach%s\n", page->style.dim,
                human_count(profile->older_frees).text, plural(profile->older_frees), plain);
}

static void put_curves(const struct page *page)
{
    static const char *const names[CURVE_COUNT] = {[CURVE_HEAP] = "heap", [CURVE_RSS] = "RSS"};
    const struct timeline *timeline = &page->profile->timeline;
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
    fprintf(page->out, "        %s0%*s%s\n", page->style.dim, CURVE_WIDTH - 1,
            human_duration(timeline->last.time_us).text, page->style.plain);
}

// "file:line", or else the module unless the function's name already says it.
static char *place_of(const struct profile *profile, const struct location *location)
{
    const char *module = path_file_name(profile_text(profile, location->module));
    AUTO_FREE char *file = text_printable(profile_text(profile, location->file));
    if (*file)
        return location->line ? must_asprintf("%s:%" PRIu32, file, location->line) : must_strdup(file);
    AUTO_FREE char *unnamed = must_asprintf("%s+0x", module);
    return text_printable(text_starts_with(profile_text(profile, location->function), unnamed) ? "" : module);
}

static void put_frame(const struct page *page, const char *lead, const struct location *location,
                      const char *emphasis)
{
    AUTO_FREE char *name = style_function_name(profile_text(page->profile, location->function));
    AUTO_FREE char *place = place_of(page->profile, location);
    fprintf(page->out, "%s%s%-*s%s", lead, emphasis, *place ? NAME_WIDTH : 0, name, page->style.plain);
    if (*place)
        fprintf(page->out, "  %s%s%s", *emphasis ? "" : page->style.dim, place, page->style.plain);
}

// The node at which the path leaves the site, and the wrapper that it calls there, or CALL_ROOT.
static uint32_t site_node(const struct page *page, uint32_t node, uint32_t site, uint32_t *wrapper)
{
    const struct call_node *nodes = page->tree.nodes.items;
    for (*wrapper = CALL_ROOT; node != CALL_ROOT && nodes[node].location != site; node = nodes[node].parent)
        *wrapper = node;
    return node;
}

static void put_callers(const struct page *page, uint32_t node)
{
    const struct call_node *nodes = page->tree.nodes.items;
    size_t shown = 0, hidden = 0;
    for (node = nodes[node].parent; node != CALL_ROOT && shown < CALLERS_PER_PATH; shown++) {
        const struct location *location = call_tree_location(&page->tree, node);
        size_t repeats = 0;
        for (; node != CALL_ROOT && call_tree_location(&page->tree, node) == location;
             node = nodes[node].parent)
            repeats++;
        put_frame(page, shown ? "           " : "      from ", location, "");
        if (repeats > 1)
            fprintf(page->out, "  (%zu times)", repeats);
        fputc('\n', page->out);
        // What calls main is the same in every program.
        if (text_equal(profile_text(page->profile, location->function), "main"))
            return;
    }
    for (; node != CALL_ROOT; node = nodes[node].parent)
        hidden++;
    if (hidden)
        fprintf(page->out, "           %s... %zu more frame%s%s\n", page->style.dim, hidden, plural(hidden),
                page->style.plain);
}

static void put_paths(const struct page *page, const struct tallies *paths, uint64_t site_cost)
{
    const struct style *style = &page->style;
    uint64_t rest = site_cost;
    size_t shown = 0;
    for (; shown < MINIMUM(paths->list.count, PATHS_PER_SITE); shown++) {
        const struct tally *path = &paths->list.items[shown];
        if (shown && path->rank_cost < site_cost / 10)
            break;
        if (paths->list.count > 1)
            fprintf(page->out, "      %s%s%s of it\n", style->accent, human_cost(page, path->rank_cost).text,
                    style->plain);
        if (!text_equal(profile_text(page->profile, call_tree_location(&page->tree, path->id)->function),
                        "main"))
            put_callers(page, path->id);
        rest -= path->rank_cost;
    }
    if (shown < paths->list.count)
        fprintf(page->out, "      %s%s%s of it by %s other path%s\n", style->accent,
                human_cost(page, rest).text, style->plain, human_count(paths->list.count - shown).text,
                plural(paths->list.count - shown));
}

static void put_site_line(const struct page *page, const struct tally *site, size_t rank)
{
    const struct costs *costs = &site->costs;
    const struct style *style = &page->style;
    uint64_t count = page->cost == COST_LEAKED ? costs->leaked_blocks : costs->of[COST_ALLOCATIONS];
    fprintf(page->out, "\n%3zu. %s%s%s%s (%.1f%%)", rank, style->bold, style->accent,
            human_cost(page, site->rank_cost).text, style->plain,
            percentage(site->rank_cost, page->profile->totals.of[page->cost]));
    if (page->cost == COST_LEAKED)
        fprintf(page->out, " in %s block%s, of %s allocated\n", human_count(count).text, plural(count),
                human_count(costs->of[COST_ALLOCATIONS]).text);
    else if (page->cost == COST_ALLOCATIONS)
        fprintf(page->out, " allocation%s, of %s in all\n", plural(count),
                human_bytes(costs->of[COST_ALLOCATED]).text);
    else
        fprintf(page->out, " %s %s allocation%s\n", page->cost == COST_TEMPORARY ? "of" : "from",
                human_count(count).text, plural(count));
}

// `members` are the site's stacks that have the cost.
static void put_site(struct page *page, const struct tally *site, size_t rank, const uint32_t *members,
                     size_t count)
{
    struct tallies paths = {0}, wrappers = {0};
    for (size_t i = 0; i < count; i++) {
        const struct allocating_stack *member = &page->profile->allocating.items[members[i]];
        uint32_t wrapper,
            node = site_node(page, call_tree_enter(&page->tree, member->stack), site->id, &wrapper);
        tallies_add(&paths, node, &member->costs);
        tallies_add(&wrappers, wrapper == CALL_ROOT ? 0 : call_tree_location(&page->tree, wrapper)->function,
                    &member->costs);
    }
    tallies_rank(&paths, page->cost);
    tallies_rank(&wrappers, page->cost);
    put_site_line(page, site, rank);
    if (wrappers.list.count && wrappers.list.items[0].id) {
        AUTO_FREE char *name = style_function_name(profile_text(page->profile, wrappers.list.items[0].id));
        fprintf(page->out, "       %svia %s%s\n", page->style.dim, name, page->style.plain);
    }
    put_frame(page, "        at ", &page->profile->locations.items[site->id], page->style.bold);
    fputc('\n', page->out);
    put_paths(page, &paths, site->rank_cost);
    tallies_deinit(&paths);
    tallies_deinit(&wrappers);
}

typedef VECTOR(uint32_t) member_list;

static void put_sites(struct page *page, uint64_t top)
{
    static const char *const titles[COST_KINDS] = {[COST_LEAKED] = "leaked bytes",
                                                   [COST_PEAK] = "bytes held at the peak",
                                                   [COST_ALLOCATIONS] = "allocations",
                                                   [COST_ALLOCATED] = "allocated bytes",
                                                   [COST_TEMPORARY] = "temporary allocations"};
    const struct profile *profile = page->profile;
    struct sites sites;
    struct tallies ranking = {0};
    AUTO_FREE member_list *members = must_calloc(profile->locations.count, sizeof *members);
    sites_init(&sites, profile);
    vector_for_each(allocating, &profile->allocating) {
        uint32_t site = sites_of_stack(&sites, allocating->stack);
        tallies_add(&ranking, site, &allocating->costs);
        if (allocating->costs.of[page->cost])
            vector_push(&members[site], (uint32_t)(allocating - profile->allocating.items));
    }
    tallies_rank(&ranking, page->cost);
    size_t shown = MINIMUM(ranking.list.count, top), hidden = ranking.list.count - shown;
    uint64_t rest = profile->totals.of[page->cost];
    if (shown)
        fprintf(page->out, "\n%sSites by %s%s\n", page->style.bold, titles[page->cost], page->style.plain);
    else
        fprintf(page->out, "\nNo site has any %s.%s\n", titles[page->cost],
                page->cost == COST_LEAKED && profile->totals.of[COST_PEAK]
                    ? " To see what held memory meanwhile, add --cost=peak."
                    : "");
    for (size_t i = 0; i < shown; i++) {
        const struct tally *site = &ranking.list.items[i];
        put_site(page, site, i + 1, members[site->id].items, members[site->id].count);
        rest -= site->rank_cost;
    }
    if (hidden)
        fprintf(page->out, "\n%s more at %s other site%s; --top %zu shows them all.\n",
                human_cost(page, rest).text, human_count(hidden).text, plural(hidden), ranking.list.count);
    for (size_t i = 0; i < profile->locations.count; i++)
        vector_deinit(&members[i]);
    tallies_deinit(&ranking);
    sites_deinit(&sites);
}

void report_text(const struct report *report)
{
    struct page page = {report->profile, report->cost, report->out, style_for(report->out)};
    call_tree_init(&page.tree, page.profile, MERGE_BY_LINE);
    put_heading(&page);
    put_totals(&page);
    put_curves(&page);
    put_sites(&page, report->top ? report->top : DEFAULT_TOP);
    call_tree_deinit(&page.tree);
}
