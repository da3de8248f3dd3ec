#include "reader/analysis/stacks/pruned_tree.h"

#include "share/util/search.h"

enum { MAX_DEPTH = 10000 };

// In a bottom-up tree, an item is a stack and the node that it has reached. In a top-down tree, it is a node
// with its descendants.
struct item {
    uint32_t node;
    uint32_t count; // of the items in a group
    uint64_t key;
    struct weights weights;
};

typedef VECTOR(struct item) item_list;

struct builder {
    const struct call_tree *tree;
    uint64_t smallest;
    item_list by_parent; // for a top-down tree: every node that is large enough
    pruned_tree branches;
};

static void weights_add(struct weights *sum, struct weights part)
{
    *sum = (struct weights){sum->cost + part.cost, sum->base + part.base, sum->size + part.size};
}

static int compare_keys(const void *first, const void *second)
{
    const struct item *a = first, *b = second;
    if (a->key != b->key)
        return COMPARE(a->key, b->key);
    return a->weights.size != b->weights.size ? COMPARE(b->weights.size, a->weights.size)
                                              : COMPARE(a->node, b->node);
}

static size_t add_branch(struct builder *builder, size_t parent, uint32_t node, struct weights weights)
{
    struct branch *above = &builder->branches.items[parent];
    above->child_count++;
    above->children_cost += weights.cost;
    vector_push(&builder->branches, (struct branch){builder->tree->nodes.items[node].location,
                                                    above->depth + 1, (uint32_t)parent, 0, weights});
    return builder->branches.count - 1;
}

// Adds a node's descendants. Their key in `by_parent` is their parent + 1.
static void descend(struct builder *builder, size_t branch, uint32_t node)
{
    const item_list *items = &builder->by_parent;
    if (builder->branches.items[branch].depth >= MAX_DEPTH)
        return;
    for (size_t i = vector_count_up_to(items, key, node); i < items->count && items->items[i].key == node + 1;
         i++)
        descend(builder, add_branch(builder, branch, items->items[i].node, items->items[i].weights),
                items->items[i].node);
}

static void build_downwards(struct builder *builder, struct weights *of_node)
{
    const struct call_node *nodes = builder->tree->nodes.items;
    for (uint32_t node = (uint32_t)builder->tree->nodes.count; --node != CALL_ROOT;) {
        weights_add(&of_node[nodes[node].parent], of_node[node]);
        if (of_node[node].size >= builder->smallest)
            vector_push(&builder->by_parent, (struct item){node, 0, nodes[node].parent + 1, of_node[node]});
    }
    vector_sort(&builder->by_parent, compare_keys);
    descend(builder, 0, CALL_ROOT);
    vector_deinit(&builder->by_parent);
}

// Groups the stacks by the frame that each has reached, and follows only the large groups to their callers. A
// complete bottom-up tree would share nothing, and need a node for every frame of every stack.
static void ascend(struct builder *builder, size_t branch, struct item *items, size_t count)
{
    AUTO_FREE item_list groups = {0}; // `node` is where a group starts among the items
    for (struct item *item = items; item < items + count; item++)
        item->key = item->node == CALL_ROOT
                        ? ID_NONE
                        : call_tree_label(builder->tree, builder->tree->nodes.items[item->node].location);
    if (count > 1)
        qsort(items, count, sizeof *items, compare_keys);
    for (size_t i = 0; i < count && items[i].key != ID_NONE; i++) {
        if (i == 0 || items[i].key != items[i - 1].key)
            vector_push(&groups, (struct item){(uint32_t)i});
        weights_add(&vector_last(&groups)->weights, items[i].weights);
        vector_last(&groups)->count++;
    }
    vector_sort(&groups, compare_keys);
    vector_for_each(group, &groups) {
        if (group->weights.size < builder->smallest || builder->branches.items[branch].depth >= MAX_DEPTH)
            break;
        struct item *first = items + group->node;
        size_t child = add_branch(builder, branch, first->node, group->weights);
        for (struct item *item = first; item < first + group->count; item++)
            item->node = builder->tree->nodes.items[item->node].parent;
        ascend(builder, child, first, group->count);
    }
}

pruned_tree pruned_tree_of(const struct profile *profile, struct pruned_tree_request request)
{
    AUTO(call_tree) tree = call_tree_of(profile, request.merge_by);
    AUTO(sites) sites = request.from_sites ? sites_find(profile) : (struct sites){0};
    AUTO_FREE struct weights *of_node =
        call_tree_weigh(&tree, request.cost, request.from_sites ? &sites : NULL);
    AUTO_FREE item_list stacks = {0};
    struct weights total = {0};
    for (uint32_t node = 0; node < tree.nodes.count; node++) {
        if (!of_node[node].size)
            continue;
        weights_add(&total, of_node[node]);
        vector_push(&stacks, (struct item){node, .weights = of_node[node]});
    }
    struct builder builder = {&tree, (uint64_t)MAXIMUM((double)total.size * request.smallest_share, 1)};
    vector_push(&builder.branches, (struct branch){.weights = total});
    if (request.reverse && stacks.count)
        ascend(&builder, 0, stacks.items, stacks.count);
    else
        build_downwards(&builder, of_node);
    return builder.branches;
}
