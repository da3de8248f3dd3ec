#include "reader/heap/holders/co_holders.h"

#include "share/util/hash.h"

#include <string.h>

// The first set names nobody. It stands for any set once there are too many.
enum { MOST_SETS = 1 << 18, MOST_UNIONS = 1 << 20 };

static struct label_set set_of(const struct co_holders *co_holders, uint32_t id)
{
    return id >= SEVERAL_LABELS ? co_holders->sets.items[id - SEVERAL_LABELS]
                                : (struct label_set){1, false, {id - 1}};
}

// A label stands for all that start with it, as a container's links do for the members of its elements.
static void insert(const struct steps *steps, struct label_set *set, uint32_t label)
{
    uint32_t at = 0, kept = 0;
    for (uint32_t i = 0; i < set->count; i++) {
        if (steps_common_start(steps, set->labels[i], label) == set->labels[i])
            return;
    }
    for (uint32_t i = 0; i < set->count; i++) {
        uint32_t old = set->labels[i];
        set->labels[i] = 0;
        if (steps_common_start(steps, old, label) != label)
            set->labels[kept++] = old;
    }
    set->count = kept;
    while (at < set->count && set->labels[at] < label)
        at++;
    if (set->count == MOST_CO_HOLDERS) {
        set->has_others = true;
        return;
    }
    memmove(set->labels + at + 1, set->labels + at, (set->count++ - at) * sizeof label);
    set->labels[at] = label;
}

static uint32_t intern_set(struct co_holders *co_holders, const struct label_set *set)
{
    if (set->count == 1 && !set->has_others)
        return set->labels[0] + 1;
    uint64_t key = hash_bytes(0, set, sizeof *set);
    uint32_t index = id_map_find(&co_holders->set_ids, key);
    if (index == ID_NONE && co_holders->sets.count < MOST_SETS) {
        index = id_map_intern(&co_holders->set_ids, key, (uint32_t)co_holders->sets.count);
        vector_push(&co_holders->sets, *set);
    }
    return SEVERAL_LABELS + (index == ID_NONE ? 0 : index);
}

// A set that has overflowed stays as it is, so a node's set changes only a few times.
static uint32_t unite(struct co_holders *co_holders, uint32_t own, uint32_t added)
{
    if (!own || own == added)
        return own ? own : added;
    uint64_t key = (uint64_t)own << 32 | added;
    uint32_t known = id_map_find(&co_holders->unions, key);
    if (known != ID_NONE)
        return known;
    struct label_set set = set_of(co_holders, own), other = set_of(co_holders, added);
    if (set.has_others)
        return own;
    set.has_others |= other.has_others;
    for (uint32_t i = 0; i < other.count; i++)
        insert(co_holders->steps, &set, other.labels[i]);
    if (co_holders->unions.count == MOST_UNIONS)
        id_map_clear(&co_holders->unions);
    return id_map_intern(&co_holders->unions, key, intern_set(co_holders, &set));
}

// A container and its elements are one holder.
static uint32_t without_elements(const struct steps *steps, uint32_t label)
{
    return steps->list.items[label].name == steps->elements ? steps->list.items[label].parent : label;
}

// An edge either comes from its target's dominator, or from below a sibling of the target in the dominator
// tree. In that case the target is held by whatever holds the sibling.
static void take_edges(struct co_holders *co_holders, const struct holder_graph *graph,
                       const struct dominators *dominators, struct node_lists *siblings)
{
    AUTO_FREE uint32_t *depth = node_array(graph);
    AUTO_FREE uint32_t *above = node_array(graph); // the current node's dominators, by depth
    for (uint32_t i = 1; i < dominators->count; i++)
        depth[dominators->order[i]] = depth[dominators->of_node[dominators->order[i]]] + 1;
    for (uint32_t i = 0; i < dominators->count; i++) {
        uint32_t node = dominators->order[i];
        above[depth[node]] = node;
        for_each_held(edge, graph, node) {
            uint32_t *set = &co_holders->of_node[edge->target];
            if (!node_set_has(dominators->needed, edge->target))
                continue;
            if (dominators->of_node[edge->target] == node)
                *set = unite(co_holders, *set, without_elements(co_holders->steps, edge->label) + 1);
            else if (above[depth[edge->target]] != edge->target)
                node_lists_add(siblings, above[depth[edge->target]], edge->target);
        }
    }
}

void co_holders_init(struct co_holders *co_holders, const struct holder_graph *graph,
                     const struct dominators *dominators, struct steps *steps)
{
    *co_holders = (struct co_holders){steps, node_array(graph)};
    vector_push(&co_holders->sets, (struct label_set){.has_others = true});
    AUTO(node_lists) siblings = node_lists_for(graph);
    AUTO_FREE VECTOR(uint32_t) changed = {0};
    uint32_t *sets = co_holders->of_node;
    take_edges(co_holders, graph, dominators, &siblings);
    AUTO_FREE uint64_t *starts = node_set(graph);
    for (uint32_t node = 0; node < graph->count; node++) {
        if (sets[node] && siblings.heads[node])
            node_set_add(starts, node);
    }
    for (uint32_t block = 0; block < graph->block_count; block++) {
        if (node_set_has(starts, graph->node_of[block]))
            vector_push(&changed, graph->node_of[block]);
        while (changed.count) {
            uint32_t from = changed.items[--changed.count];
            for (struct node_cell cell = {.next = siblings.heads[from]}; cell.next;) {
                cell = node_lists_cell(&siblings, cell.next);
                uint32_t to = cell.value, before = sets[to];
                sets[to] = unite(co_holders, before, sets[from]);
                if (sets[to] != before)
                    vector_push(&changed, to);
            }
        }
    }
}

void co_holders_deinit(struct co_holders *co_holders)
{
    free(co_holders->of_node);
    vector_deinit(&co_holders->sets);
    id_map_deinit(&co_holders->set_ids);
    id_map_deinit(&co_holders->unions);
    id_map_deinit(&co_holders->shared_labels);
}

static int compare_texts(const void *first, const void *second)
{
    return strcmp(*(char *const *)first, *(char *const *)second);
}

// Holders whose labels start alike. `rests` spells how they go on, and is NULL for a single holder.
struct group {
    uint32_t start;
    char *rests;
};

// Replaces the groups that lie below `start` with one. Its names are sorted, so that two snapshots give the
// same step.
static uint32_t join_groups(const struct steps *steps, struct group *groups, uint32_t count, uint32_t start)
{
    char *names[MOST_CO_HOLDERS], *text = NULL;
    uint32_t joined = 0, kept = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (steps_common_start(steps, groups[i].start, start) != start) {
            groups[kept++] = groups[i];
            continue;
        }
        AUTO_FREE char *name = steps_text(steps, start, groups[i].start);
        AUTO_FREE char *rests = groups[i].rests;
        names[joined++] = rests ? must_asprintf("%s.(%s)", name, rests) : must_strdup(name);
    }
    qsort(names, joined, sizeof *names, compare_texts);
    for (uint32_t i = 0; i < joined; i++) {
        AUTO_FREE char *before = text;
        text = must_asprintf("%s%s%s", i ? before : "", i ? " + " : "", names[i]);
        free(names[i]);
    }
    groups[kept] = (struct group){start, text};
    return kept + 1;
}

static uint32_t longest_common_start(const struct steps *steps, const struct group *groups, uint32_t count)
{
    uint32_t longest = NO_STEPS;
    for (uint32_t i = 0; i < count; i++) {
        for (uint32_t j = 0; j < i; j++) {
            uint32_t common = steps_common_start(steps, groups[i].start, groups[j].start);
            longest = steps->list.items[common].depth > steps->list.items[longest].depth ? common : longest;
        }
    }
    return longest;
}

// What holders have in common is spelled once, as in "index + server.(clients + queue)".
static uint32_t name_set(struct steps *steps, const struct label_set *set)
{
    struct group groups[MOST_CO_HOLDERS] = {0};
    uint32_t count = set->count;
    for (uint32_t i = 0; i < count; i++)
        groups[i].start = set->labels[i];
    while (count > 1)
        count = join_groups(steps, groups, count, longest_common_start(steps, groups, count));
    if (set->has_others && groups->start != NO_STEPS)
        join_groups(steps, groups, count, NO_STEPS);
    AUTO_FREE char *rests = groups->rests;
    AUTO_FREE char *text = must_asprintf("%s%s%s", rests ? rests : "", rests && set->has_others ? " + " : "",
                                         set->has_others ? "[others]" : "");
    return steps_add_text(steps, groups->start, text);
}

uint32_t co_holders_label(struct co_holders *co_holders, uint32_t node)
{
    uint32_t index = co_holders->of_node[node] - SEVERAL_LABELS;
    uint32_t label = id_map_find(&co_holders->shared_labels, index);
    return label != ID_NONE ? label
                            : id_map_intern(&co_holders->shared_labels, index,
                                            name_set(co_holders->steps, &co_holders->sets.items[index]));
}
