#include "reader/report/text/sites.h"

#include "reader/analysis/stacks/aggregates.h"
#include "reader/analysis/stacks/call_tree.h"
#include "reader/analysis/stacks/origin.h"
#include "reader/report/text/holders.h"
#include "share/util/text.h"

enum { DEFAULT_TOP = 10, CURVE_WIDTH = 20, NAME_WIDTH = 32, PATHS_PER_SITE = 3, CALLERS_PER_PATH = 12 };

typedef VECTOR(uint32_t) member_list;

struct listing {
    const struct printer *printer;
    struct call_tree *tree;
    const struct sites *sites;
    const member_list *members; // by the label of a site's location: its stacks that have a cost or a curve
    const struct holder_paths *paths;
    const struct holder_shares *holders; // by that label too
    size_t shown;
};

// Prints `lead`, a function and its place in the source, without a newline.
static void put_frame(const struct printer *printer, const char *lead, const struct location *location,
                      bool is_site)
{
    AUTO_FREE char *name = style_function_name(profile_text(printer->profile, location->name));
    AUTO_FREE char *place = printer_place(printer, location);
    print(printer, is_site ? "%s" BOLD "%-*s" PLAIN : "%s%-*s" PLAIN, lead, *place ? NAME_WIDTH : 0, name);
    if (*place)
        print(printer, is_site ? "  %s" PLAIN : "  " DIM "%s" PLAIN, place);
}

// The callers of main are the same in every program, so they are not shown.
static bool is_main(const struct printer *printer, const struct location *location)
{
    return text_equal(profile_text(printer->profile, location->function), "main");
}

// Returns how many frames from `*node` outwards are the machinery of an import, and moves past them. Built-in
// functions between them, such as exec, are part of it. A lone frame is not worth folding.
static size_t skip_loader(const struct call_tree *tree, uint32_t *node)
{
    size_t count = 0, seen = 0;
    for (uint32_t at = *node; at != CALL_ROOT; at = tree->nodes.items[at].parent) {
        const struct location *location = call_tree_location(tree, at);
        bool is_loader = origin_is_loader(tree->profile, location);
        if (!is_loader && (!seen || (location->kind == FRAME_SCRIPT && location->line)))
            break;
        if (++seen > 1 && is_loader) {
            count = seen;
            *node = tree->nodes.items[at].parent;
        }
    }
    return count;
}

static void put_callers(const struct printer *printer, const struct call_tree *tree, uint32_t node)
{
    const struct call_node *nodes = tree->nodes.items;
    size_t shown = 0, hidden = 0;
    for (node = nodes[node].parent; node != CALL_ROOT && shown < CALLERS_PER_PATH; shown++) {
        const struct location *location = call_tree_location(tree, node);
        size_t repeats = 0;
        if (location->kind == FRAME_GROUP)
            return;
        const char *lead = shown ? "           " : "      from ";
        size_t folded = skip_loader(tree, &node);
        if (folded) {
            print(printer, "%s" DIM "(%zu frames of import machinery)" PLAIN "\n", lead, folded);
            continue;
        }
        for (; node != CALL_ROOT && call_tree_location(tree, node) == location; node = nodes[node].parent)
            repeats++;
        put_frame(printer, lead, location, false);
        if (repeats > 1)
            print(printer, "  (%zu times)", repeats);
        print(printer, "\n");
        if (is_main(printer, location))
            return;
    }
    for (; node != CALL_ROOT; node = nodes[node].parent)
        hidden += call_tree_location(tree, node)->kind != FRAME_GROUP;
    if (hidden)
        print(printer, "           " DIM "... %zu more frame%s" PLAIN "\n", hidden, plural(hidden));
}

static struct human aggregate_amount(const struct printer *printer, const struct aggregate *aggregate)
{
    const struct report *report = printer->report;
    uint64_t cost = aggregate->costs.of[report->cost];
    return printer->profile->has_base ? report_change(report, cost, aggregate->base.of[report->cost])
                                      : report_amount(report, cost);
}

static struct human total_amount(const struct printer *printer, const struct aggregate *items, size_t count)
{
    struct aggregate total = {0};
    for (size_t i = 0; i < count; i++) {
        costs_add(&total.costs, &items[i].costs);
        costs_add(&total.base, &items[i].base);
    }
    return aggregate_amount(printer, &total);
}

// Returns " in NAME" for a stack in a group, or else "". The caller frees it.
static char *group_phrase(const struct call_tree *tree, uint32_t node)
{
    while (tree->nodes.items[node].parent != CALL_ROOT)
        node = tree->nodes.items[node].parent;
    const struct location *root = call_tree_location(tree, node);
    AUTO_FREE char *name = text_printable(profile_text(tree->profile, root->name));
    return root->kind == FRAME_GROUP ? must_asprintf(" in %s", name) : must_strdup("");
}

static void put_paths(const struct listing *listing, const struct aggregates *paths)
{
    const struct printer *printer = listing->printer;
    size_t shown = 0;
    vector_for_each(path, &paths->list) {
        if (shown == PATHS_PER_SITE || path->rank_cost < paths->list.items[0].rank_cost / 8)
            break;
        AUTO_FREE char *group = group_phrase(listing->tree, path->id);
        if (paths->list.count > 1)
            print(printer, "      " ACCENT "%s" PLAIN " of it%s\n", aggregate_amount(printer, path).text,
                  group);
        else if (*group)
            print(printer, "       %s\n", group);
        if (!is_main(printer, call_tree_location(listing->tree, path->id)))
            put_callers(printer, listing->tree, path->id);
        shown++;
    }
    size_t rest = paths->list.count - shown;
    if (rest)
        print(printer, "      " ACCENT "%s" PLAIN " of it by %s\n",
              total_amount(printer, paths->list.items + shown, rest).text, counted(rest, "other path").text);
}

static void put_site_curve(const struct printer *printer, const struct aggregate *site)
{
    struct samples samples = samples_of(printer->profile, site->changes);
    struct timeline timeline = {0};
    timeline_add(&timeline, (struct moment){0});
    samples_add_to_timeline(&samples, &timeline);
    print(printer, "  ");
    print_curve(printer, &timeline, CURVE_HEAP, CURVE_WIDTH, 0);
    if (site->trend.bytes_per_s)
        print(printer, "  " WARNING "%s by %s/s" PLAIN, trend_names[TREND_GROWING],
              human_bytes(site->trend.bytes_per_s).text);
    else if (site->trend.record_for_us)
        print(printer, "  %s" PLAIN,
              site->trend.replaces_older ? "replacing older blocks" : "too soon to tell");
    else
        print(printer, "  %s" PLAIN, trend_names[trend_kind_of(&site->trend, &samples, &site->costs)]);
    vector_deinit(&timeline.moments);
}

// Such a site is listed for its growth, which its leaked bytes do not show.
static bool was_freed_at_exit(const struct printer *printer, const struct aggregate *site)
{
    return report_ranks_by_growth(printer->report) && site->costs.of[COST_LEAKED] < site->trend.grew_to / 2;
}

static void put_site_line(const struct printer *printer, const struct aggregate *site, size_t rank)
{
    const struct report *report = printer->report;
    if (was_freed_at_exit(printer, site)) {
        print(printer, "\n%3zu. grew to " BOLD ACCENT "%s" PLAIN ", then freed", rank,
              human_bytes(site->trend.grew_to).text);
        if (site->rank_cost)
            print(printer, " but for %s", human_bytes(site->rank_cost).text);
        put_site_curve(printer, site);
        print(printer, "\n");
        return;
    }
    print(printer, "\n%3zu. " BOLD ACCENT "%s" PLAIN " ", rank, aggregate_amount(printer, site).text);
    print_error(printer, &site->costs, report->cost);
    if (printer->profile->has_base)
        print(printer, "(from %s to %s)", report_amount(report, site->base.of[report->cost]).text,
              report_amount(report, site->costs.of[report->cost]).text);
    else
        print(printer, "(%.1f%%)", percentage(site->rank_cost, printer->profile->totals.of[report->cost]));
    if (report->cost == COST_LEAKED)
        print(printer, " in %s", counted(site->costs.leaked_blocks, "block").text);
    if (report->cost == COST_UNREACHABLE)
        print(printer, " in %s, %s lost directly and %s through another",
              counted(site->costs.unreachable_blocks, "block").text,
              human_bytes(site->costs.of[COST_UNREACHABLE] - site->costs.indirectly_unreachable).text,
              human_bytes(site->costs.indirectly_unreachable).text);
    else if (printer->profile->sample_count >= TREND_FEWEST_SAMPLES && costs_have_allocations(&site->costs))
        put_site_curve(printer, site);
    print(printer, "\n");
}

static void put_site_details(const struct printer *printer, const struct costs *costs)
{
    uint64_t allocations = costs->of[COST_ALLOCATIONS];
    if (!allocations)
        return;
    print(printer, "     " DIM "%s of %s", counted(allocations, "allocation").text,
          human_bytes(costs->of[COST_ALLOCATED] / allocations).text);
    if (costs->size_classes & (costs->size_classes - 1))
        print(printer, " on average (%s to under %s)", human_bytes(costs_smallest_size(costs)).text,
              human_bytes(costs_largest_size(costs) + 1).text);
    else if (allocations > 1)
        print(printer, " on average");
    print(printer, "; %s freed", costs->frees ? human_count(costs->frees).text : "none");
    if (costs->frees)
        print(printer, ", after %s on average and up to %s",
              human_duration(costs->lifetimes_us / costs->frees).text,
              human_duration(costs->longest_us).text);
    if (costs->frees && printer->profile->has_collections)
        print(printer, " (%.1f and %s GC runs)", (double)costs->collections / (double)costs->frees,
              human_count(costs->most_collections).text);
    print(printer, PLAIN "\n");
}

static void put_site(struct listing *listing, const struct aggregate *site)
{
    const struct printer *printer = listing->printer;
    const struct profile *profile = printer->profile;
    struct call_tree *tree = listing->tree;
    AUTO(aggregates) paths = {0};
    AUTO(aggregates) wrappers = {0};
    AUTO(aggregates) inner_lines = {0};
    uint32_t location = sites_of_stack(listing->sites, profile->allocating.items[site->member].stack);
    vector_for_each(index, &listing->members[site->id]) {
        const struct allocating_stack *member = &profile->allocating.items[*index];
        uint32_t wrapper, node = call_tree_enter_site(tree, listing->sites, member->stack, &wrapper);
        aggregates_add(&paths, node, profile, member);
        aggregates_add(&inner_lines, sites_innermost_line(listing->sites, member->stack), profile, member);
        aggregates_add(&wrappers, wrapper == CALL_ROOT ? 0 : call_tree_location(tree, wrapper)->name, profile,
                       member);
    }
    bool was_freed = was_freed_at_exit(printer, site) || !site->rank_cost;
    enum cost_kind cost = was_freed ? COST_ALLOCATED : printer->report->cost;
    aggregates_rank(&paths, cost, was_freed);
    aggregates_rank(&wrappers, cost, false);
    aggregates_rank(&inner_lines, cost, false);
    uint32_t inner = inner_lines.list.count ? inner_lines.list.items[0].id : location;
    bool is_in_library = call_tree_label(tree, inner) != site->id;
    put_site_line(printer, site, ++listing->shown);
    if (!printer->report->leak_only)
        put_site_details(printer, &site->costs);
    if (wrappers.list.count && wrappers.list.items[0].id && !is_in_library) {
        AUTO_FREE char *name = style_function_name(profile_text(profile, wrappers.list.items[0].id));
        print(printer, "       " DIM "via %s" PLAIN "\n", name);
    }
    put_frame(printer, "        at ", &profile->locations.items[location], true);
    print(printer, "\n");
    if (is_in_library) {
        put_frame(printer, "        in ", &profile->locations.items[inner], false);
        print(printer, "\n");
    }
    if (!was_freed)
        put_paths(listing, &paths);
    else if (paths.list.count)
        put_callers(printer, tree, paths.list.items[0].id);
    // The little that a shutdown leaves is not held by what made the site grow.
    if (printer->report->cost == COST_LEAKED && site->costs.of[COST_LEAKED] >= site->trend.grew_to / 8)
        print_held_by(printer, listing->paths, holder_shares_of(listing->holders, site->id));
}

static void put_section(struct listing *listing, const char *title, const struct aggregate *sites,
                        size_t count)
{
    const struct printer *printer = listing->printer;
    size_t shown = MINIMUM(count, printer->report->top ? printer->report->top : DEFAULT_TOP);
    if (count)
        print(printer, "\n" BOLD "%s" PLAIN "\n", title);
    for (size_t i = 0; i < shown; i++)
        put_site(listing, &sites[i]);
    if (shown < count)
        print(printer, "\n%s more at %s; --top %zu shows them all.\n",
              total_amount(printer, sites + shown, count - shown).text,
              counted(count - shown, "other site").text, count);
}

// Says what the list cannot: that nothing is growing, or that a longer recording is needed to tell. Returns
// the number of growing sites.
static size_t put_verdict(const struct printer *printer, const struct aggregates *ranking)
{
    size_t growing = 0, replacing = 0, doubtful = 0;
    uint64_t turnover_us = 0, enough_us = 0;
    vector_for_each(site, &ranking->list) {
        uint64_t *longest_us = site->trend.replaces_older ? &turnover_us : &enough_us;
        *longest_us = MAXIMUM(*longest_us, site->trend.record_for_us);
        growing += site->trend.bytes_per_s != 0;
        replacing += site->trend.replaces_older;
        doubtful += site->trend.record_for_us && !site->trend.replaces_older;
    }
    if (printer->profile->sample_count < TREND_FEWEST_SAMPLES)
        print(printer, "\nThis is too short a time to tell what is growing. Record for 10 s or more.\n");
    else if (!growing || replacing || doubtful)
        print(printer, growing    ? "\n"
                       : doubtful ? "\nNo site is growing for certain.\n"
                                  : "\nNo site is growing.\n");
    if (doubtful)
        print(printer, "This is too short a time to tell about %s. Record for %s or more.\n",
              counted(doubtful, "site").text, human_duration(enough_us).text);
    if (replacing)
        print(
            printer,
            "New blocks replace older ones at %s, as in a full cache. To see %s level off, record for %s.\n",
            counted(replacing, "site").text, replacing == 1 ? "it" : "them",
            human_duration(turnover_us).text);
    return growing;
}

void print_groups(const struct printer *printer)
{
    const struct report *report = printer->report;
    bool has_curves = printer->profile->sample_count >= TREND_FEWEST_SAMPLES;
    AUTO(aggregates) groups = aggregates_by_group(printer->profile, report->cost);
    size_t shown = MINIMUM(groups.list.count, MAXIMUM(report->top, DEFAULT_TOP));
    if (shown)
        print(printer, "\n" BOLD "Groups by %s" PLAIN "\n", cost_titles[report->cost]);
    for (size_t i = 0; i < shown; i++) {
        const struct aggregate *group = &groups.list.items[i];
        AUTO_FREE char *name =
            text_printable(profile_text(printer->profile, printer->profile->locations.items[group->id].name));
        print(printer, "  " ACCENT "%10s" PLAIN "  %-*s", aggregate_amount(printer, group).text,
              has_curves ? NAME_WIDTH : 0, name);
        if (has_curves)
            put_site_curve(printer, group);
        print(printer, "\n");
    }
    if (shown < groups.list.count)
        print(printer, "  and %s more\n", human_count(groups.list.count - shown).text);
}

void print_sites(const struct printer *printer)
{
    const struct profile *profile = printer->profile;
    const struct report *report = printer->report;
    size_t label_count = MAXIMUM(profile->locations.count, profile->strings.strings.count);
    bool by_growth = report_ranks_by_growth(report);
    AUTO(call_tree) tree = call_tree_of(profile, finest_merge(profile));
    AUTO(sites) sites = sites_find(profile);
    AUTO(aggregates) ranking = {0};
    AUTO_FREE member_list *members = must_calloc(label_count, sizeof *members);
    AUTO_FREE uint32_t *labels = must_calloc(profile->allocating.count, sizeof *labels);
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        const struct allocating_stack *stack = &profile->allocating.items[owner];
        uint32_t label = labels[owner] = call_tree_label(&tree, sites_of_stack(&sites, stack->stack));
        aggregates_add(&ranking, label, profile, stack);
        if (stack->costs.of[report->cost] || stack->changes)
            vector_push(&members[label], owner);
    }
    aggregates_rank(&ranking, report->cost, by_growth);

    size_t growing = by_growth ? put_verdict(printer, &ranking) : 0, count = ranking.list.count;
    const char *change = profile->has_base ? "change in " : "";
    AUTO(holder_paths) paths = holder_paths_of(profile, COST_LEAKED);
    AUTO(holder_shares) holders = holder_shares_by_owner(&paths, labels);
    struct listing listing = {printer, &tree, &sites, members, &paths, &holders};
    AUTO_FREE char *title =
        must_asprintf("%s by %s%s", growing ? "Other sites" : "Sites", change, cost_titles[report->cost]);
    if (count) {
        put_section(&listing, "Growing", ranking.list.items, growing);
        // Not every site can be linked with its holder in a folder's snapshot, so those come early.
        if (profile->snapshot && by_growth)
            print_holders(printer, "\n", "");
        put_section(&listing, title, ranking.list.items + growing, count - growing);
    } else {
        print(printer, "\nNo site has any %s%s.%s\n", change, cost_titles[report->cost],
              by_growth && profile->totals.of[COST_PEAK]
                  ? " To see what held memory meanwhile, add --cost=peak."
                  : "");
        if (profile->snapshot && by_growth)
            print_holders(printer, "\n", "");
    }
    for (size_t i = 0; i < label_count; i++)
        free(members[i].items);
}
