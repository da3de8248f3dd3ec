#include "reader/analysis/stacks/call_tree.h"

enum { IN_RECORDING = 1, IN_BASE = 2 };

// Returns, by location, on which sides of a comparison it occurs. The caller frees the array.
static uint8_t *sides_of_locations(const struct profile *profile)
{
    AUTO_FREE uint8_t *of_stack = must_calloc(profile->stacks.count, 1);
    uint8_t *sides = must_calloc(profile->locations.count, 1);
    vector_for_each(allocating, &profile->allocating)
        of_stack[allocating->stack] |= allocating->is_base ? IN_BASE : IN_RECORDING;
    for (size_t id = profile->stacks.count; id-- > STACK_EMPTY + 1;) {
        const struct stack *stack = &profile->stacks.items[id];
        const struct frame *frame = &profile->frames.items[stack->frame];
        of_stack[stack->parent] |= of_stack[id];
        for (uint32_t i = 0; i < frame->location_count; i++)
            sides[profile_frame_locations(profile, frame)[i]] |= of_stack[id];
    }
    return sides;
}

static bool is_one_build(const struct profile *profile, uint32_t path)
{
    const struct build_id *known = NULL;
    vector_for_each(module, &profile->modules) {
        if (module->path != path)
            continue;
        if (!module->build_id.size || (known && !build_id_equal(known, &module->build_id)))
            return false;
        known = &module->build_id;
    }
    return known != NULL;
}

// A function's lines have moved if each side has some that the other lacks, and the builds may differ. All of
// them then get the label of its first.
static uint32_t *label_unmoved_lines(const struct profile *profile)
{
    const struct location *locations = profile->locations.items;
    AUTO_FREE uint8_t *sides = sides_of_locations(profile);
    AUTO_FREE struct function_lines {
        uint32_t first; // a location + 1
        uint8_t lone_sides;
        bool has_several_modules;
    } *functions = must_calloc(profile->strings.strings.count, sizeof *functions);
    for (uint32_t id = 0; id < profile->locations.count; id++) {
        struct function_lines *lines = &functions[locations[id].function];
        lines->first = lines->first ? lines->first : id + 1;
        lines->lone_sides |= sides[id] == (IN_RECORDING | IN_BASE) ? 0 : sides[id];
        lines->has_several_modules |= locations[id].module != locations[lines->first - 1].module;
    }
    uint32_t *labels = must_calloc(profile->locations.count, sizeof *labels);
    for (uint32_t id = 0; id < profile->locations.count; id++) {
        const struct function_lines *lines = &functions[locations[id].function];
        bool have_moved = lines->lone_sides == (IN_RECORDING | IN_BASE) &&
                          (lines->has_several_modules || !is_one_build(profile, locations[id].module));
        labels[id] = have_moved ? lines->first - 1 : id;
    }
    return labels;
}

struct call_tree call_tree_of(const struct profile *profile, enum merge_by merge_by)
{
    struct call_tree tree = {profile, merge_by,
                             .node_of_stack = must_calloc(profile->stacks.count, sizeof(uint32_t))};
    if (merge_by == MERGE_BY_UNMOVED_LINE)
        tree.labels = label_unmoved_lines(profile);
    vector_push(&tree.nodes, (struct call_node){0});
    return tree;
}

void call_tree_deinit(struct call_tree *tree)
{
    vector_deinit(&tree->nodes);
    id_map_deinit(&tree->node_ids);
    free(tree->node_of_stack);
    free(tree->labels);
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
        // The lowest id avoids the base, which is loaded last and whose lines may be those of another build.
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

uint32_t call_tree_enter_site(struct call_tree *tree, const struct sites *sites, uint32_t stack,
                              uint32_t *wrapper)
{
    uint32_t site = call_tree_label(tree, sites_of_stack(sites, stack));
    uint32_t node = call_tree_enter(tree, stack), callee = CALL_ROOT;
    const struct call_node *nodes = tree->nodes.items;
    for (; nodes[node].parent != CALL_ROOT && call_tree_label(tree, nodes[node].location) != site;
         node = nodes[node].parent)
        callee = node;
    if (wrapper)
        *wrapper = callee;
    return node;
}

struct weights *call_tree_weigh(struct call_tree *tree, enum cost_kind kind, const struct sites *sites)
{
    vector_for_each(allocating, &tree->profile->allocating) {
        if (allocating->costs.of[kind])
            call_tree_enter(tree, allocating->stack);
    }
    struct weights *weights = must_calloc(tree->nodes.count, sizeof *weights);
    vector_for_each(allocating, &tree->profile->allocating) {
        if (!allocating->costs.of[kind])
            continue;
        uint32_t node = sites ? call_tree_enter_site(tree, sites, allocating->stack, NULL)
                              : call_tree_enter(tree, allocating->stack);
        *(allocating->is_base ? &weights[node].base : &weights[node].cost) += allocating->costs.of[kind];
        weights[node].size = MAXIMUM(weights[node].cost, weights[node].base);
    }
    return weights;
}
