// The text report's list of sites: those that are growing, and then the costliest.
#include "reader/analysis/sites.h"
#include "reader/analysis/call_tree.h"
#include "reader/analysis/groups.h"
#include "reader/report/text/page.h"
#include "share/util/text.h"

enum { DEFAULT_TOP = 10, CURVE_WIDTH = 20, PATHS_PER_SITE = 3, CALLERS_PER_PATH = 12 };

typedef VECTOR(uint32_t) member_list;

struct listing {
    const struct page *page;
    struct call_tree tree;
    struct sites sites;
    struct tallies ranking; // by the label of each site's location
    member_list *members; // by the same: the allocating stacks that have a cost or a curve
    size_t shown;
};

static void put_callers(const struct page *page, const struct call_tree *tree, uint32_t node)
{
    const struct call_node *nodes = tree->nodes.items;
    size_t shown = 0, hidden = 0;
    for (node = nodes[node].parent; node != CALL_ROOT && shown < CALLERS_PER_PATH; shown++) {
        const struct location *location = call_tree_location(tree, node);
        size_t repeats = 0;
        if (location->kind == FRAME_GROUP)
            return;
        for (; node != CALL_ROOT && call_tree_location(tree, node) == location; node = nodes[node].parent)
            repeats++;
        page_put_frame(page, shown ? "           " : "      from ", location, "");
        if (repeats > 1)
            fprintf(page->out, "  (%zu times)", repeats);
        fputc('\n', page->out);
        // What calls main is the same in every program.
        if (text_equal(profile_text(page->profile, location->function), "main"))
            return;
    }
    for (; node != CALL_ROOT; node = nodes[node].parent)
        hidden += call_tree_location(tree, node)->kind != FRAME_GROUP;
    if (hidden)
        fprintf(page->out, "           %s... %zu more frame%s%s\n", page->style.dim, hidden, plural(hidden),
                page->style.plain);
}

static struct human tally_amount(const struct page *page, const struct tally *tally)
{
    const struct report *report = page->report;
    uint64_t cost = tally->costs.of[report->cost];
    return page->profile->has_base ? report_change(report, cost, tally->base.of[report->cost])
                                   : report_amount(report, cost);
}

// " in NAME", or nothing. The caller frees it.
static char *group_phrase(const struct call_tree *tree, uint32_t node)
{
    while (tree->nodes.items[node].parent != CALL_ROOT)
        node = tree->nodes.items[node].parent;
    const struct location *root = call_tree_location(tree, node);
    AUTO_FREE char *name = text_printable(profile_text(tree->profile, root->name));
    return root->kind == FRAME_GROUP ? must_asprintf(" in %s", name) : must_strdup("");
}

static void put_paths(const struct listing *listing, const struct tallies *paths)
{
    const struct page *page = listing->page;
    const struct style *style = &page->style;
    struct tally rest = {0};
    size_t shown = 0;
    vector_for_each(path, &paths->list) {
        if (shown == PATHS_PER_SITE || path->rank_cost < paths->list.items[0].rank_cost / 8) {
            costs_add(&rest.costs, &path->costs);
            costs_add(&rest.base, &path->base);
            continue;
        }
        AUTO_FREE char *group = group_phrase(&listing->tree, path->id);
        if (paths->list.count > 1)
            fprintf(page->out, "      %s%s%s of it%s\n", style->accent, tally_amount(page, path).text,
                    style->plain, group);
        else if (*group)
            fprintf(page->out, "       %s\n", group);
        if (!text_equal(profile_text(page->profile, call_tree_location(&listing->tree, path->id)->function),
                        "main"))
            put_callers(page, &listing->tree, path->id);
        shown++;
    }
    if (shown < paths->list.count)
        fprintf(page->out, "      %s%s%s of it by %s other path%s\n", style->accent,
                tally_amount(page, &rest).text, style->plain, human_count(paths->list.count - shown).text,
                plural(paths->list.count - shown));
}

static void put_site_curve(const struct page *page, const struct tally *site)
{
    struct samples samples = samples_of(page->profile, site->changes);
    struct timeline timeline = {0};
    uint64_t values[CURVE_WIDTH];
    timeline_add(&timeline, (struct moment){0});
    for (size_t i = 0; i < samples.count; i++)
        timeline_add(&timeline, (struct moment){samples.times_us[i], {samples.bytes[i]}});
    timeline_sample(&timeline, CURVE_HEAP, values, CURVE_WIDTH);
    fprintf(page->out, "  %s", page->style.accent);
    style_put_curve(&page->style, page->out, values, CURVE_WIDTH);
    fprintf(page->out, "%s  %s%s", page->style.plain, site->trend.bytes_per_s ? page->style.warning : "",
            trend_names[site->trend.kind]);
    if (site->trend.bytes_per_s)
        fprintf(page->out, " by %s/s", human_bytes(site->trend.bytes_per_s).text);
    fputs(page->style.plain, page->out);
    vector_deinit(&timeline.moments);
}

static void put_site_line(const struct page *page, const struct tally *site, size_t rank)
{
    const struct report *report = page->report;
    const struct style *style = &page->style;
    fprintf(page->out, "\n%3zu. %s%s%s%s ", rank, style->bold, style->accent, tally_amount(page, site).text,
            style->plain);
    page_put_error(page, &site->costs, report->cost);
    if (page->profile->has_base)
        fprintf(page->out, "(from %s to %s)", report_amount(report, site->base.of[report->cost]).text,
                report_amount(report, site->costs.of[report->cost]).text);
    else
        fprintf(page->out, "(%.1f%%)", percentage(site->rank_cost, page->profile->totals.of[report->cost]));
    if (report->cost == COST_LEAKED)
        fprintf(page->out, " in %s block%s", human_count(site->costs.leaked_blocks).text,
                plural(site->costs.leaked_blocks));
    if (report->cost == COST_UNREACHABLE)
        fprintf(page->out, " in %s block%s, %s lost directly and %s through another",
                human_count(site->costs.unreachable_blocks).text, plural(site->costs.unreachable_blocks),
                human_bytes(site->costs.of[COST_UNREACHABLE] - site->costs.indirectly_unreachable).text,
                human_bytes(site->costs.indirectly_unreachable).text);
    else if (page->profile->sample_count >= TREND_FEWEST_SAMPLES)
        put_site_curve(page, site);
    fputc('\n', page->out);
}

static void put_site_details(const struct page *page, const struct costs *costs)
{
    uint64_t allocations = costs->of[COST_ALLOCATIONS];
    if (!allocations)
        return;
    fprintf(page->out, "     %s%s allocation%s of %s", page->style.dim, human_count(allocations).text,
            plural(allocations), human_bytes(costs->of[COST_ALLOCATED] / allocations).text);
    if (costs->size_classes & (costs->size_classes - 1))
        fprintf(page->out, " on average (%s to under %s)", human_bytes(costs_smallest_size(costs)).text,
                human_bytes(costs_largest_size(costs) + 1).text);
    else if (allocations > 1)
        fputs(" on average", page->out);
    fprintf(page->out, "; %s freed", costs->frees ? human_count(costs->frees).text : "none");
    if (costs->frees)
        fprintf(page->out, ", after %s on average and %s at most",
                human_duration(costs->lifetimes_us / costs->frees).text,
                human_duration(costs->longest_us).text);
    if (costs->frees && page->profile->has_collections)
        fprintf(page->out, " (%.1f and %s GC runs)", (double)costs->collections / (double)costs->frees,
                human_count(costs->most_collections).text);
    fprintf(page->out, "%s\n", page->style.plain);
}

static void put_site(struct listing *listing, const struct tally *site)
{
    const struct page *page = listing->page;
    const struct profile *profile = page->profile;
    struct call_tree *tree = &listing->tree;
    struct tallies paths = {0}, wrappers = {0};
    uint32_t location = sites_of_stack(&listing->sites, profile->allocating.items[site->member].stack);
    vector_for_each(index, &listing->members[site->id]) {
        const struct allocating_stack *member = &profile->allocating.items[*index];
        uint32_t wrapper,
            node = call_tree_leave_site(tree, call_tree_enter(tree, member->stack), location, &wrapper);
        tallies_add(&paths, node, profile, member);
        tallies_add(&wrappers, wrapper == CALL_ROOT ? 0 : call_tree_location(tree, wrapper)->name, profile,
                    member);
    }
    // A site that freed everything at shutdown is listed for its growth alone.
    enum cost_kind cost = site->rank_cost ? page->report->cost : COST_ALLOCATED;
    tallies_rank(&paths, profile, cost, false);
    tallies_rank(&wrappers, profile, cost, false);
    put_site_line(page, site, ++listing->shown);
    if (!page->report->leak_only)
        put_site_details(page, &site->costs);
    if (wrappers.list.count && wrappers.list.items[0].id) {
        AUTO_FREE char *name = style_function_name(profile_text(profile, wrappers.list.items[0].id));
        fprintf(page->out, "       %svia %s%s\n", page->style.dim, name, page->style.plain);
    }
    page_put_frame(page, "        at ", &profile->locations.items[location], page->style.bold);
    fputc('\n', page->out);
    if (site->rank_cost)
        put_paths(listing, &paths);
    else if (paths.list.count)
        put_callers(page, tree, paths.list.items[0].id);
    tallies_deinit(&paths);
    tallies_deinit(&wrappers);
}

static int compare_growth(const void *first, const void *second)
{
    const struct tally *a = first, *b = second;
    if (a->trend.bytes_per_s != b->trend.bytes_per_s)
        return COMPARE(b->trend.bytes_per_s, a->trend.bytes_per_s);
    return a->rank_cost != b->rank_cost ? COMPARE(b->rank_cost, a->rank_cost) : COMPARE(a->id, b->id);
}

static void put_section(struct listing *listing, const char *title, const struct tally *sites, size_t count)
{
    const struct page *page = listing->page;
    size_t shown = MINIMUM(count, page->report->top ? page->report->top : DEFAULT_TOP);
    struct tally rest = {0};
    if (count)
        fprintf(page->out, "\n%s%s%s\n", page->style.bold, title, page->style.plain);
    for (size_t i = 0; i < count; i++) {
        if (i < shown) {
            put_site(listing, &sites[i]);
        } else {
            costs_add(&rest.costs, &sites[i].costs);
            costs_add(&rest.base, &sites[i].base);
        }
    }
    if (shown < count)
        fprintf(page->out, "\n%s more at %s other site%s; --top %zu shows them all.\n",
                tally_amount(page, &rest).text, human_count(count - shown).text, plural(count - shown),
                count);
}

// Moves the growing sites to the front, fastest first, and returns their number.
static size_t lead_with_growing(struct listing *listing)
{
    const struct page *page = listing->page;
    size_t growing = 0;
    vector_sort(&listing->ranking.list, compare_growth);
    vector_for_each(site, &listing->ranking.list)
        growing += site->trend.kind == TREND_GROWING;
    if (!growing)
        fputs(page->profile->sample_count < TREND_FEWEST_SAMPLES
                  ? "\nThis is too short a time to tell what is growing.\n"
                  : "\nNo site is growing.\n",
              page->out);
    return growing;
}

void page_put_groups(const struct page *page)
{
    const struct report *report = page->report;
    enum { NAME_WIDTH = 32 };
    bool has_curves = page->profile->sample_count >= TREND_FEWEST_SAMPLES;
    struct tallies groups = groups_of(page->profile);
    tallies_rank(&groups, page->profile, report->cost, false);
    size_t shown = MINIMUM(groups.list.count, MAXIMUM(report->top, DEFAULT_TOP));
    if (shown)
        fprintf(page->out, "\n%sGroups by %s%s\n", page->style.bold, cost_titles[report->cost],
                page->style.plain);
    for (const struct tally *group = groups.list.items; shown && group < groups.list.items + shown; group++) {
        AUTO_FREE char *name =
            text_printable(profile_text(page->profile, page->profile->locations.items[group->id].name));
        fprintf(page->out, "  %s%10s%s  %-*s", page->style.accent, tally_amount(page, group).text,
                page->style.plain, has_curves ? NAME_WIDTH : 0, name);
        if (has_curves)
            put_site_curve(page, group);
        fputc('\n', page->out);
    }
    if (shown < groups.list.count)
        fprintf(page->out, "  and %s more\n", human_count(groups.list.count - shown).text);
    tallies_deinit(&groups);
}

void page_put_sites(const struct page *page)
{
    const struct profile *profile = page->profile;
    const struct report *report = page->report;
    struct listing listing = {page};
    size_t label_count = MAXIMUM(profile->locations.count, profile->strings.strings.count);
    bool by_growth = report->cost == COST_LEAKED && !profile->has_base && !report->leak_only;
    listing.members = must_calloc(label_count, sizeof *listing.members);
    // A rebuild moves lines, so a base is matched by functions alone.
    call_tree_init(&listing.tree, profile, profile->has_base ? MERGE_BY_FUNCTION : MERGE_BY_LINE);
    sites_init(&listing.sites, profile);
    vector_for_each(allocating, &profile->allocating) {
        uint32_t label = call_tree_label(&listing.tree, sites_of_stack(&listing.sites, allocating->stack));
        tallies_add(&listing.ranking, label, profile, allocating);
        if (allocating->costs.of[report->cost] || allocating->changes)
            vector_push(&listing.members[label], (uint32_t)(allocating - profile->allocating.items));
    }
    tallies_rank(&listing.ranking, profile, report->cost, by_growth);

    size_t growing = by_growth ? lead_with_growing(&listing) : 0, count = listing.ranking.list.count;
    AUTO_FREE char *title = must_asprintf("%s by %s%s", growing ? "Other sites" : "Sites",
                                          profile->has_base ? "change in " : "", cost_titles[report->cost]);
    if (count) {
        put_section(&listing, "Growing", listing.ranking.list.items, growing);
        put_section(&listing, title, listing.ranking.list.items + growing, count - growing);
    } else {
        fprintf(page->out, "\nNo site has any %s%s.%s\n", profile->has_base ? "change in " : "",
                cost_titles[report->cost],
                by_growth && profile->totals.of[COST_PEAK]
                    ? " To see what held memory meanwhile, add --cost=peak."
                    : "");
    }
    for (size_t i = 0; i < label_count; i++)
        vector_deinit(&listing.members[i]);
    free(listing.members);
    tallies_deinit(&listing.ranking);
    sites_deinit(&listing.sites);
    call_tree_deinit(&listing.tree);
}
