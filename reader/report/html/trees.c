#include "reader/report/html/trees.h"

#include <string.h>

enum { MOST_SITES = 5000 };

// A position in an allocating stack, which moves from its site to its outermost caller.
struct walker {
    uint32_t owner;
    uint32_t node; // in the tree of all stacks; CALL_ROOT after the outermost frame
    double weight;
};

// A node that may still be added to the tree, with the walkers that have reached it.
struct candidate {
    double weight;
    struct call_node node;
    uint32_t first, count;
};

typedef VECTOR(struct candidate) candidate_list;

struct up_builder {
    const struct profile *profile;
    struct ranked_tree *tree;
    struct call_tree *stacks; // merged as the text report merges them
    const struct sites *sites;
    VECTOR(struct walker) walkers;
    struct walker *sorted; // scratch space, as long as `walkers`
    uint32_t *group_of_label; // scratch space: an index into `groups` + 1
    uint64_t *cost_of_path; // scratch space, by node of `stacks`; all zero between uses
    candidate_list groups, heap;
};

static double weight_of(const struct profile *profile, const struct allocating_stack *stack)
{
    const struct costs *totals = stack->is_base ? &profile->base_totals : &profile->totals;
    double weight = 0;
    for (int kind = 0; kind < COST_KINDS; kind++)
        weight += (double)stack->costs.of[kind] / (double)MAXIMUM(totals->of[kind], 1);
    // The stack's own highest point counts too, since it may lead in some range of time.
    uint64_t held = 0, most_held = 0;
    for (size_t i = 0; stack->changes && i < stack->changes->count; i++) {
        held += stack->changes->items[i].bytes;
        most_held = MAXIMUM(most_held, held);
    }
    return weight + (double)most_held / (double)MAXIMUM(totals->of[COST_PEAK], 1) / 4;
}

static int compare_weights(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    return a->weight != b->weight ? COMPARE(b->weight, a->weight) : COMPARE(a->first, b->first);
}

static void start_tree(struct ranked_tree *tree, const struct profile *profile)
{
    tree->places = must_calloc(profile->allocating.count, sizeof *tree->places);
    for (size_t i = 0; i < profile->allocating.count; i++)
        tree->places[i].node = ID_NONE;
    vector_push(&tree->nodes, (struct call_node){0});
}

// Merges the lines of each function. Files and modules stay apart, since a search matches those too.
// `merged` gets the new node for each node of `stacks`.
static call_node_list merge_lines(const struct call_tree *stacks, uint32_t *merged)
{
    call_node_list nodes = {0};
    AUTO(id_map) sources = {0};
    AUTO(id_map) labels = {0};
    AUTO(id_map) ids = {0};
    vector_push(&nodes, (struct call_node){0});
    for (uint32_t id = CALL_ROOT + 1; id < stacks->nodes.count; id++) {
        const struct location *place = call_tree_location(stacks, id);
        struct call_node node = {merged[stacks->nodes.items[id].parent], stacks->nodes.items[id].location};
        uint64_t source = id_map_intern(&sources, (uint64_t)place->module << 32 | place->file, id);
        uint32_t label = id_map_intern(&labels, source << 32 | place->function, id);
        merged[id] = id_map_intern(&ids, (uint64_t)node.parent << 32 | label, (uint32_t)nodes.count);
        if (merged[id] == nodes.count)
            vector_push(&nodes, node);
    }
    return nodes;
}

static uint32_t innermost_node(const struct up_builder *up_builder, const struct walker *walker)
{
    return call_tree_enter(up_builder->stacks, up_builder->profile->allocating.items[walker->owner].stack);
}

static void rank_down(struct ranked_tree *tree, const struct up_builder *up_builder, size_t most_nodes)
{
    AUTO_FREE uint32_t *merged = must_calloc(up_builder->stacks->nodes.count, sizeof *merged);
    AUTO_FREE call_node_list whole = merge_lines(up_builder->stacks, merged);
    start_tree(tree, up_builder->profile);
    vector_for_each(walker, &up_builder->walkers)
        tree->places[walker->owner].node = merged[innermost_node(up_builder, walker)];

    uint32_t count = (uint32_t)whole.count;
    AUTO_FREE struct candidate *ranking = must_calloc(count, sizeof *ranking); // `first` is the node's id
    vector_for_each(walker, &up_builder->walkers)
        ranking[tree->places[walker->owner].node].weight += walker->weight;
    for (uint32_t id = count; --id != CALL_ROOT;) {
        ranking[id] = (struct candidate){ranking[id].weight, whole.items[id], id};
        ranking[ranking[id].node.parent].weight += ranking[id].weight;
    }
    qsort(ranking, count, sizeof *ranking, compare_weights);

    AUTO_FREE struct tree_place *kept = must_calloc(count, sizeof *kept);
    for (uint32_t rank = 1; rank < count; rank++) {
        struct call_node node = {kept[ranking[rank].node.parent].node, ranking[rank].node.location};
        bool is_cut = rank >= most_nodes;
        kept[ranking[rank].first] = (struct tree_place){is_cut ? node.parent : rank, is_cut};
        if (!is_cut)
            vector_push(&tree->nodes, node);
    }
    vector_for_each(walker, &up_builder->walkers)
        tree->places[walker->owner] = kept[tree->places[walker->owner].node];
}

// Sorts a node's walkers into `groups` by their current location, and drops those that have finished.
static void split(struct up_builder *up_builder, uint32_t node, uint32_t first, uint32_t count)
{
    const struct call_tree *stacks = up_builder->stacks;
    const struct call_node *nodes = stacks->nodes.items;
    struct walker *start = up_builder->walkers.items + first, *end = start + count;
    up_builder->groups.count = 0;
    for (const struct walker *walker = start; walker < end; walker++) {
        up_builder->tree->places[walker->owner] = (struct tree_place){node, walker->node != CALL_ROOT};
        if (walker->node == CALL_ROOT)
            continue;
        uint32_t location = nodes[walker->node].location;
        uint32_t *index = &up_builder->group_of_label[call_tree_label(stacks, location)];
        if (!*index) {
            vector_push(&up_builder->groups, (struct candidate){0, {node, location}});
            *index = (uint32_t)up_builder->groups.count;
        }
        struct candidate *group = &up_builder->groups.items[*index - 1];
        // The lowest id avoids the base, which is loaded last and whose lines may be those of another build.
        group->node.location = MINIMUM(group->node.location, location);
        group->weight += walker->weight;
        group->count++;
    }
    uint32_t next = first;
    vector_for_each(group, &up_builder->groups)
        group->first = next += group->count;
    for (const struct walker *walker = end; walker-- > start;) {
        if (walker->node == CALL_ROOT)
            continue;
        uint32_t index = up_builder->group_of_label[call_tree_label(stacks, nodes[walker->node].location)];
        up_builder->sorted[--up_builder->groups.items[index - 1].first] = *walker;
    }
    memcpy(start, up_builder->sorted + first, (next - first) * sizeof *start);
    vector_for_each(group, &up_builder->groups)
        up_builder->group_of_label[call_tree_label(stacks, group->node.location)] = 0;
}

static void heap_push(candidate_list *heap, struct candidate candidate)
{
    size_t at = heap->count;
    vector_push(heap, candidate);
    for (; at && compare_weights(&candidate, &heap->items[(at - 1) / 2]) < 0; at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = candidate;
}

static struct candidate heap_pop(candidate_list *heap)
{
    struct candidate *items = heap->items, heaviest = items[0], last = items[--heap->count];
    size_t at = 0;
    for (size_t child = 1; child < heap->count; at = child, child = 2 * at + 1) {
        child += child + 1 < heap->count && compare_weights(&items[child + 1], &items[child]) < 0;
        if (compare_weights(&last, &items[child]) < 0)
            break;
        items[at] = items[child];
    }
    items[at] = last;
    return heaviest;
}

// Adds a node to the tree, and makes its callers candidates.
static void add_node(struct up_builder *up_builder, struct candidate candidate)
{
    vector_push(&up_builder->tree->nodes, candidate.node);
    struct walker *first = up_builder->walkers.items + candidate.first;
    for (struct walker *walker = first; walker < first + candidate.count; walker++)
        walker->node = up_builder->stacks->nodes.items[walker->node].parent;
    split(up_builder, (uint32_t)up_builder->tree->nodes.count - 1, candidate.first, candidate.count);
    vector_for_each(group, &up_builder->groups)
        heap_push(&up_builder->heap, *group);
}

static struct trend trend_of_site(const struct up_builder *up_builder, const struct candidate *site)
{
    const struct walker *first = &up_builder->walkers.items[site->first];
    struct trend trend = {0};
    for (const struct walker *walker = first; walker < first + site->count; walker++)
        trend_add(&trend, &up_builder->profile->trends.items[walker->owner]);
    return trend;
}

static enum trend_kind trend_kind_of_site(const struct up_builder *up_builder, const struct candidate *site,
                                          const struct trend *trend)
{
    const struct profile *profile = up_builder->profile;
    const struct walker *first = &up_builder->walkers.items[site->first];
    struct costs costs = {0};
    AUTO_FREE struct changes *changes = NULL;
    for (const struct walker *walker = first; walker < first + site->count; walker++) {
        const struct allocating_stack *stack = &profile->allocating.items[walker->owner];
        if (!stack->is_base)
            costs_add(&costs, &stack->costs);
        changes_add(&changes, stack->changes);
    }
    struct samples samples = samples_of(profile, changes);
    return trend_kind_of(trend, &samples, &costs);
}

// Stacks that differ only in their wrappers count as one path, as they do in the text report.
static uint32_t heaviest_stack(const struct up_builder *up_builder, const struct candidate *site,
                               enum cost_kind kind)
{
    const struct allocating_stack *stacks = up_builder->profile->allocating.items;
    const struct walker *first = &up_builder->walkers.items[site->first], *end = first + site->count,
                        *heaviest = first;
    uint64_t *costs = up_builder->cost_of_path, most = 0;
    for (const struct walker *walker = first; walker < end; walker++) {
        uint64_t cost = stacks[walker->owner].costs.of[kind];
        costs[walker->node] += stacks[walker->owner].is_base ? -cost : cost;
    }
    for (const struct walker *walker = first; walker < end; walker++) {
        uint64_t size = MINIMUM(costs[walker->node], -costs[walker->node]);
        if (size > most || (size == most && walker->weight > heaviest->weight)) {
            most = size;
            heaviest = walker;
        }
    }
    for (const struct walker *walker = first; walker < end; walker++)
        costs[walker->node] = 0;
    return stacks[heaviest->owner].stack;
}

static struct ranked_site describe_site(const struct up_builder *up_builder, const struct candidate *site)
{
    const struct call_node *nodes = up_builder->stacks->nodes.items;
    const struct walker *first = &up_builder->walkers.items[site->first];
    struct ranked_site ranked = {trend_of_site(up_builder, site)};
    ranked.trend_kind = trend_kind_of_site(up_builder, site, &ranked.trend);
    AUTO(id_map) known = {0};
    for (enum cost_kind kind = 0; kind < COST_KINDS; kind++)
        ranked.heaviest_stacks[kind] = heaviest_stack(up_builder, site, kind);
    uint32_t stack = ranked.heaviest_stacks[COST_LEAKED],
             inner = sites_innermost_line(up_builder->sites, stack);
    ranked.inner_line = inner == sites_of_stack(up_builder->sites, stack) ? site->node.location : inner;
    for (const struct walker *walker = first; walker < first + site->count; walker++) {
        for (uint32_t id = innermost_node(up_builder, walker); id != walker->node; id = nodes[id].parent) {
            uint32_t count = (uint32_t)ranked.wrappers.count;
            if (id_map_intern(&known, nodes[id].location, count) == count)
                vector_push(&ranked.wrappers, nodes[id].location);
        }
    }
    return ranked;
}

// Sites are ranked before all callers, and growing sites before all others.
static void rank_up(struct ranked_trees *trees, struct up_builder *up_builder, size_t most_nodes)
{
    start_tree(up_builder->tree, up_builder->profile);
    if (!up_builder->walkers.count)
        return;
    split(up_builder, CALL_ROOT, 0, (uint32_t)up_builder->walkers.count);
    AUTO_FREE candidate_list sites = up_builder->groups;
    up_builder->groups = (candidate_list){0};
    vector_for_each(site, &sites)
        site->weight += trend_of_site(up_builder, site).bytes_per_s ? COST_KINDS : 0;
    vector_sort(&sites, compare_weights);
    for (size_t i = 0; i < MINIMUM(sites.count, MOST_SITES); i++) {
        vector_push(&trees->sites, describe_site(up_builder, &sites.items[i]));
        add_node(up_builder, sites.items[i]);
    }
    while (up_builder->heap.count && up_builder->tree->nodes.count < most_nodes)
        add_node(up_builder, heap_pop(&up_builder->heap));
}

struct ranked_trees ranked_trees_of(const struct profile *profile, size_t most_nodes)
{
    struct ranked_trees trees = {0};
    AUTO(call_tree) stacks = call_tree_of(profile, finest_merge(profile));
    AUTO(sites) sites = sites_find(profile);
    struct up_builder up_builder = {profile, &trees.up, &stacks, &sites};
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        const struct allocating_stack *stack = &profile->allocating.items[owner];
        if (costs_have_allocations(&stack->costs))
            vector_push(&up_builder.walkers,
                        (struct walker){owner, call_tree_enter_site(&stacks, &sites, stack->stack, NULL),
                                        weight_of(profile, stack)});
    }
    rank_down(&trees.down, &up_builder, most_nodes);

    up_builder.sorted = must_calloc(up_builder.walkers.count, sizeof *up_builder.sorted);
    up_builder.group_of_label =
        must_calloc(MAXIMUM(profile->locations.count, profile->strings.strings.count), sizeof(uint32_t));
    up_builder.cost_of_path = must_calloc(stacks.nodes.count, sizeof(uint64_t));
    rank_up(&trees, &up_builder, most_nodes);
    free(up_builder.cost_of_path);
    free(up_builder.sorted);
    free(up_builder.group_of_label);
    vector_deinit(&up_builder.walkers);
    vector_deinit(&up_builder.groups);
    vector_deinit(&up_builder.heap);
    return trees;
}

void ranked_trees_deinit(struct ranked_trees *trees)
{
    vector_deinit(&trees->down.nodes);
    vector_deinit(&trees->up.nodes);
    free(trees->down.places);
    free(trees->up.places);
    vector_for_each(site, &trees->sites)
        vector_deinit(&site->wrappers);
    vector_deinit(&trees->sites);
}
