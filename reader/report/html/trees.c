#include "reader/report/html/trees.h"

#include "reader/analysis/sites.h"

#include <string.h>

enum { MOST_SITES = 5000 };

// An allocating stack on its way from its site to its outermost caller.
struct climber {
    uint32_t owner;
    uint32_t stack, inlined; // where it stands: a stack's frame, and one of that frame's locations
    uint32_t location; // of that; ID_NONE once it has left the last frame
    double weight;
};

// A node that may yet enter the tree, with the climbers that have reached it.
struct candidate {
    double weight;
    struct call_node node;
    uint32_t first, count;
};

typedef VECTOR(struct candidate) candidate_list;

struct ascent {
    const struct profile *profile;
    struct ranked_tree *tree;
    VECTOR(struct climber) climbers;
    struct climber *sorted; // scratch, as long as the climbers
    uint32_t *group_of_label; // scratch: + 1
    candidate_list groups, heap;
};

static double weight_of(const struct profile *profile, const struct allocating_stack *stack)
{
    const struct costs *totals = stack->is_base ? &profile->base_totals : &profile->totals;
    double weight = 0;
    for (int kind = 0; kind < COST_KINDS; kind++)
        weight += (double)stack->costs.of[kind] / (double)MAXIMUM(totals->of[kind], 1);
    // What it held at any other time may lead in a range.
    uint64_t held = 0, most_held = 0;
    for (size_t i = 0; stack->changes && i < profile->sample_count; i++) {
        held += stack->changes->bytes[i];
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

static void rank_down(struct ranked_tree *tree, const struct ascent *ascent, size_t most_nodes)
{
    const struct profile *profile = ascent->profile;
    struct call_tree whole;
    call_tree_init(&whole, profile, MERGE_BY_FUNCTION);
    start_tree(tree, profile);
    vector_for_each(climber, &ascent->climbers)
        tree->places[climber->owner].node =
            call_tree_enter(&whole, profile->allocating.items[climber->owner].stack);

    uint32_t count = (uint32_t)whole.nodes.count;
    AUTO_FREE struct candidate *ranking = must_calloc(count, sizeof *ranking); // `first` is the node's id
    vector_for_each(climber, &ascent->climbers)
        ranking[tree->places[climber->owner].node].weight += climber->weight;
    for (uint32_t id = count; --id != CALL_ROOT;) {
        ranking[id] = (struct candidate){ranking[id].weight, whole.nodes.items[id], id};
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
    vector_for_each(climber, &ascent->climbers)
        tree->places[climber->owner] = kept[tree->places[climber->owner].node];
    call_tree_deinit(&whole);
}

// A rebuild moves lines, so a base is matched by functions alone.
static uint32_t label_of(const struct profile *profile, uint32_t location)
{
    return profile->has_base ? profile->locations.items[location].function : location;
}

static void climb(const struct profile *profile, struct climber *climber)
{
    const struct stack *stacks = profile->stacks.items;
    if (climber->inlined == 0) {
        climber->stack = stacks[climber->stack].parent;
        climber->inlined = profile->frames.items[stacks[climber->stack].frame].location_count;
    }
    const struct frame *frame = &profile->frames.items[stacks[climber->stack].frame];
    climber->inlined--;
    climber->location =
        climber->stack == STACK_EMPTY ? ID_NONE : profile_frame_locations(profile, frame)[climber->inlined];
}

static struct climber climber_at_site(const struct profile *profile, const struct sites *sites,
                                      uint32_t owner)
{
    const struct allocating_stack *allocating = &profile->allocating.items[owner];
    const struct frame *frame = &profile->frames.items[profile->stacks.items[allocating->stack].frame];
    uint32_t site = sites_of_stack(sites, allocating->stack), innermost = frame->location_count - 1;
    struct climber climber = {owner, allocating->stack, innermost,
                              profile_frame_locations(profile, frame)[innermost],
                              weight_of(profile, allocating)};
    while (climber.location != site && climber.location != ID_NONE)
        climb(profile, &climber);
    climber.location = site;
    return climber;
}

// Sorts a node's climbers into `groups`, by where they stand. Those that have arrived are dropped.
static void split(struct ascent *ascent, uint32_t node, uint32_t first, uint32_t count)
{
    const struct profile *profile = ascent->profile;
    struct climber *start = ascent->climbers.items + first, *end = start + count;
    ascent->groups.count = 0;
    for (const struct climber *climber = start; climber < end; climber++) {
        ascent->tree->places[climber->owner] = (struct tree_place){node, climber->location != ID_NONE};
        if (climber->location == ID_NONE)
            continue;
        uint32_t *index = &ascent->group_of_label[label_of(profile, climber->location)];
        if (!*index) {
            vector_push(&ascent->groups, (struct candidate){0, {node, climber->location}});
            *index = (uint32_t)ascent->groups.count;
        }
        struct candidate *group = &ascent->groups.items[*index - 1];
        // The base comes last among the traces, and its lines are those of another build.
        group->node.location = MINIMUM(group->node.location, climber->location);
        group->weight += climber->weight;
        group->count++;
    }
    uint32_t next = first;
    vector_for_each(group, &ascent->groups)
        group->first = next += group->count;
    for (const struct climber *climber = end; climber-- > start;) {
        if (climber->location == ID_NONE)
            continue;
        uint32_t index = ascent->group_of_label[label_of(profile, climber->location)];
        ascent->sorted[--ascent->groups.items[index - 1].first] = *climber;
    }
    memcpy(start, ascent->sorted + first, (next - first) * sizeof *start);
    vector_for_each(group, &ascent->groups)
        ascent->group_of_label[label_of(profile, group->node.location)] = 0;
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

// Enters a node, and makes its callers candidates.
static void admit(struct ascent *ascent, struct candidate candidate)
{
    vector_push(&ascent->tree->nodes, candidate.node);
    for (uint32_t i = 0; i < candidate.count; i++)
        climb(ascent->profile, &ascent->climbers.items[candidate.first + i]);
    split(ascent, (uint32_t)ascent->tree->nodes.count - 1, candidate.first, candidate.count);
    vector_for_each(group, &ascent->groups)
        heap_push(&ascent->heap, *group);
}

static struct ranked_site judge_site(const struct ascent *ascent, const struct candidate *site)
{
    const struct profile *profile = ascent->profile;
    const struct climber *first = &ascent->climbers.items[site->first], *heaviest = first;
    struct costs costs = {0};
    struct changes changes = {{0}};
    for (const struct climber *climber = first; climber < first + site->count; climber++) {
        const struct allocating_stack *stack = &profile->allocating.items[climber->owner];
        if (!stack->is_base)
            costs_add(&costs, &stack->costs);
        for (size_t i = 0; stack->changes && i < profile->sample_count; i++)
            changes.bytes[i] += stack->changes->bytes[i];
        heaviest = climber->weight > heaviest->weight ? climber : heaviest;
    }
    struct samples samples = samples_of(profile, &changes);
    return (struct ranked_site){trend_of(&samples, &costs), profile->allocating.items[heaviest->owner].stack};
}

// Sites go before every caller, and those that grow before all others.
static void rank_up(struct ranked_trees *trees, struct ascent *ascent, size_t most_nodes)
{
    start_tree(ascent->tree, ascent->profile);
    if (!ascent->climbers.count)
        return;
    split(ascent, CALL_ROOT, 0, (uint32_t)ascent->climbers.count);
    candidate_list sites = ascent->groups;
    ascent->groups = (candidate_list){0};
    vector_for_each(site, &sites)
        site->weight += judge_site(ascent, site).trend.kind == TREND_GROWING ? COST_KINDS : 0;
    vector_sort(&sites, compare_weights);
    for (size_t i = 0; i < MINIMUM(sites.count, MOST_SITES); i++) {
        vector_push(&trees->sites, judge_site(ascent, &sites.items[i]));
        admit(ascent, sites.items[i]);
    }
    while (ascent->heap.count && ascent->tree->nodes.count < most_nodes)
        admit(ascent, heap_pop(&ascent->heap));
    vector_deinit(&sites);
}

void ranked_trees_init(struct ranked_trees *trees, const struct profile *profile, size_t most_nodes)
{
    struct ascent ascent = {profile, &trees->up};
    struct sites sites;
    *trees = (struct ranked_trees){0};
    sites_init(&sites, profile);
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        const struct costs *costs = &profile->allocating.items[owner].costs;
        if (costs->of[COST_ALLOCATIONS] || costs->of[COST_ALLOCATED])
            vector_push(&ascent.climbers, climber_at_site(profile, &sites, owner));
    }
    sites_deinit(&sites);
    rank_down(&trees->down, &ascent, most_nodes);

    ascent.sorted = must_calloc(ascent.climbers.count, sizeof *ascent.sorted);
    ascent.group_of_label =
        must_calloc(MAXIMUM(profile->locations.count, profile->strings.strings.count), sizeof(uint32_t));
    rank_up(trees, &ascent, most_nodes);
    free(ascent.sorted);
    free(ascent.group_of_label);
    vector_deinit(&ascent.climbers);
    vector_deinit(&ascent.groups);
    vector_deinit(&ascent.heap);
}

void ranked_trees_deinit(struct ranked_trees *trees)
{
    vector_deinit(&trees->down.nodes);
    vector_deinit(&trees->up.nodes);
    free(trees->down.places);
    free(trees->up.places);
    vector_deinit(&trees->sites);
}
