#include "reader/analysis/outline.h"

#include "reader/analysis/sites.h"

enum { MAX_DEPTH = 10000 };

// Going up, a stack at the node that it has reached. Going down, a node with all below it.
struct item {
    uint32_t node, key;
    struct weights weights;
    size_t count; // of the items in a group
};

typedef VECTOR(struct item) item_list;

struct builder {
    struct call_tree tree;
    uint64_t smallest;
    item_list by_parent; // going down: every node that is large enough
    outline branches;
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
    builder->branches.items[parent].child_count++;
    vector_push(&builder->branches, (struct branch){builder->tree.nodes.items[node].location,
                                                    builder->branches.items[parent].depth + 1, 0, weights});
    return builder->branches.count - 1;
}

// `first_child` is an index into by_parent, + 1.
static void descend(struct builder *builder, size_t branch, uint32_t node, const uint32_t *first_child)
{
    const item_list *items = &builder->by_parent;
    if (!first_child[node] || builder->branches.items[branch].depth >= MAX_DEPTH)
        return;
    for (size_t i = first_child[node] - 1; i < items->count && items->items[i].key == node; i++)
        descend(builder, add_branch(builder, branch, items->items[i].node, items->items[i].weights),
                items->items[i].node, first_child);
}

static void build_downwards(struct builder *builder, struct weights *of_node)
{
    const struct call_node *nodes = builder->tree.nodes.items;
    AUTO_FREE uint32_t *first_child = must_calloc(builder->tree.nodes.count, sizeof(uint32_t));
    for (uint32_t node = (uint32_t)builder->tree.nodes.count; --node != CALL_ROOT;) {
        weights_add(&of_node[nodes[node].parent], of_node[node]);
        if (of_node[node].size >= builder->smallest)
            vector_push(&builder->by_parent, (struct item){node, nodes[node].parent, of_node[node]});
    }
    vector_sort(&builder->by_parent, compare_keys);
    for (size_t i = builder->by_parent.count; i > 0; i--)
        first_child[builder->by_parent.items[i - 1].key] = (uint32_t)i;
    descend(builder, 0, CALL_ROOT, first_child);
    vector_deinit(&builder->by_parent);
}

// Groups the stacks by the frame that each has reached, and moves each large group on to its callers.
// A whole reversed tree would share nothing, and take a node for every frame of every stack.
static void ascend(struct builder *builder, size_t branch, struct item *items, size_t count)
{
    item_list groups = {0}; // `node` is where a group starts among the items
    for (struct item *item = items; item < items + count; item++)
        item->key = item->node == CALL_ROOT
                        ? ID_NONE
                        : call_tree_label(&builder->tree, builder->tree.nodes.items[item->node].location);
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
        struct item *first = items + group->node, *end = first;
        size_t child = add_branch(builder, branch, first->node, group->weights);
        for (; end < first + group->count; end++)
            end->node = builder->tree.nodes.items[end->node].parent;
        ascend(builder, child, first, group->count);
    }
    vector_deinit(&groups);
}

outline outline_of(const struct profile *profile, struct outline_request request)
{
    struct builder builder = {0};
    struct sites sites = {0};
    item_list stacks = {0};
    call_tree_init(&builder.tree, profile, request.merge_by);
    if (request.from_sites)
        sites_init(&sites, profile);
    vector_for_each(allocating, &profile->allocating) {
        uint64_t cost = allocating->costs.of[request.cost];
        if (!cost)
            continue;
        uint32_t node = call_tree_enter(&builder.tree, allocating->stack), wrapper;
        if (request.from_sites)
            node = call_tree_leave_site(&builder.tree, node, sites_of_stack(&sites, allocating->stack),
                                        &wrapper);
        vector_push(&stacks, (struct item){node, .weights = {allocating->is_base ? 0 : cost,
                                                             allocating->is_base ? cost : 0}});
    }
    AUTO_FREE struct weights *of_node = must_calloc(builder.tree.nodes.count, sizeof *of_node);
    struct weights total = {0};
    vector_for_each(stack, &stacks)
        weights_add(&of_node[stack->node], stack->weights);
    stacks.count = 0;
    for (uint32_t node = 0; node < builder.tree.nodes.count; node++) {
        of_node[node].size = MAXIMUM(of_node[node].cost, of_node[node].base);
        weights_add(&total, of_node[node]);
        if (of_node[node].size)
            vector_push(&stacks, (struct item){node, .weights = of_node[node]});
    }
    builder.smallest = (uint64_t)MAXIMUM((double)total.size * request.smallest_share, 1);
    vector_push(&builder.branches, (struct branch){.weights = total});
    if (request.reverse && stacks.count)
        ascend(&builder, 0, stacks.items, stacks.count);
    else
        build_downwards(&builder, of_node);
    vector_deinit(&stacks);
    sites_deinit(&sites);
    call_tree_deinit(&builder.tree);
    return builder.branches;
}
