#include "reader/analysis/call_tree.h"

void call_tree_init(struct call_tree *tree, const struct profile *profile, enum merge_by merge_by)
{
    *tree = (struct call_tree){profile, merge_by,
                               .node_of_stack = must_calloc(profile->stacks.count, sizeof(uint32_t))};
    vector_push(&tree->nodes, (struct call_node){0});
}

void call_tree_deinit(struct call_tree *tree)
{
    vector_deinit(&tree->nodes);
    id_map_deinit(&tree->node_ids);
    free(tree->node_of_stack);
    vector_deinit(&tree->unentered);
}

static uint32_t enter_frame(struct call_tree *tree, uint32_t node, uint32_t frame_id)
{
    const struct profile *profile = tree->profile;
    const struct frame *frame = &profile->frames.items[frame_id];
    for (uint32_t i = 0; i < frame->location_count; i++) {
        uint32_t location = profile_frame_locations(profile, frame)[i], parent = node;
        uint32_t label = call_tree_label(tree, location);
        node = id_map_intern(&tree->node_ids, (uint64_t)parent << 32 | label, (uint32_t)tree->nodes.count);
        if (node == tree->nodes.count)
            vector_push(&tree->nodes, (struct call_node){parent, location});
        // The base comes last among the traces, and its lines are those of another build.
        tree->nodes.items[node].location = MINIMUM(tree->nodes.items[node].location, location);
    }
    return node;
}

uint32_t call_tree_enter(struct call_tree *tree, uint32_t stack)
{
    const struct stack *stacks = tree->profile->stacks.items;
    if (stack == STACK_EMPTY)
        return enter_frame(tree, CALL_ROOT, FRAME_NONE);
    for (; stack != STACK_EMPTY && !tree->node_of_stack[stack]; stack = stacks[stack].parent)
        vector_push(&tree->unentered, stack);
    uint32_t node = tree->node_of_stack[stack];
    while (tree->unentered.count) {
        stack = tree->unentered.items[--tree->unentered.count];
        node = tree->node_of_stack[stack] = enter_frame(tree, node, stacks[stack].frame);
    }
    return node;
}

uint32_t call_tree_leave_site(const struct call_tree *tree, uint32_t node, uint32_t site, uint32_t *wrapper)
{
    const struct call_node *nodes = tree->nodes.items;
    for (*wrapper = CALL_ROOT; nodes[node].parent != CALL_ROOT &&
                               call_tree_label(tree, nodes[node].location) != call_tree_label(tree, site);
         node = nodes[node].parent)
        *wrapper = node;
    return node;
}
