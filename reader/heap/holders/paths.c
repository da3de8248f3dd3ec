#include "reader/heap/holders/paths.h"

#include "reader/heap/holders/co_holders.h"
#include "reader/heap/holders/scripts/script_graph.h"
#include "share/util/hash.h"

// A script's modules and classes alone can take many positions.
enum { MOST_POSITIONS = 100000, MOST_SCRIPT_POSITIONS = 500000, MOST_MOVES = 1 << 20 };

struct walk {
    struct paths *paths;
    const struct holder_graph *graph;
    struct steps *steps;
    struct id_map moves;
};

static uint32_t find_position(struct walk *walk, uint32_t from, uint32_t label, uint32_t shape)
{
    struct paths *paths = walk->paths;
    const struct position *positions = paths->positions.items;
    const struct shape *kind = &walk->graph->shapes.items[shape];
    const struct step *last = &walk->steps->list.items[label];
    bool is_named = last->parent || (last->name && last->name != walk->steps->elements);
    for (uint32_t at = from; at && kind->can_recur; at = positions[at].previous) {
        if (positions[at].shape == shape &&
            (!kind->needs_same_label || (is_named && positions[at].label == label)))
            return at;
    }
    // A root is always named, or its bytes would count nowhere.
    size_t most = walk->graph->scripts ? MOST_SCRIPT_POSITIONS : MOST_POSITIONS;
    if (from && (paths->positions.count >= most || positions[from].depth == MOST_STEPS)) {
        paths->is_cut = true;
        return from;
    }
    uint32_t path = steps_join(walk->steps, positions[from].path, label);
    for (uint32_t at = from; at && positions[at].path == path; at = positions[at].previous) {
        if (positions[at].shape == shape)
            return at;
    }
    vector_push(&paths->positions, (struct position){path, shape, from, positions[from].depth + 1, label});
    return (uint32_t)paths->positions.count - 1;
}

static uint32_t move(struct walk *walk, uint32_t from, uint32_t label, uint32_t shape)
{
    uint64_t key = hash_pair(hash_pair((uint64_t)from << 32 | label, 0), shape);
    uint32_t to = id_map_find(&walk->moves, key);
    if (to != ID_NONE)
        return to;
    to = find_position(walk, from, label, shape);
    return walk->moves.count < MOST_MOVES ? id_map_intern(&walk->moves, key, to) : to;
}

static void name_pools(struct paths *paths, const struct script_graph *scripts, struct steps *steps)
{
    struct id_map moved = {0};
    vector_for_each(pool, &scripts->pools) {
        uint32_t label =
            steps_add_text(steps, NO_STEPS, string_pool_get(&scripts->steps.names, (uint32_t)pool->value));
        for (size_t block = pool->start; block < pool->end; block++) {
            uint32_t *id = &paths->position_of[block];
            struct position position = paths->positions.items[*id];
            *id = id_map_intern(&moved, (uint64_t)label << 32 | *id, (uint32_t)paths->positions.count);
            if (*id < paths->positions.count)
                continue;
            position.path = steps_join(steps, label, position.path);
            vector_push(&paths->positions, position);
        }
    }
    id_map_deinit(&moved);
}

// The search is breadth first, so a node's dominator has its position before the node, and paths are short.
static uint32_t *place_nodes(struct paths *paths, const struct holder_graph *graph, struct steps *steps)
{
    AUTO_FREE uint64_t *needed = dominators_needed(graph);
    AUTO(dominators) dominators;
    AUTO(co_holders) co_holders;
    dominators_init(&dominators, graph, needed);
    co_holders_init(&co_holders, graph, &dominators, steps);

    struct walk walk = {paths, graph, steps};
    uint32_t *position_of = node_array(graph), *queue = dominators.order;
    for (uint32_t done = 0, count = 1; done < count; done++) {
        uint32_t node = queue[done];
        for_each_held(edge, graph, node) {
            uint32_t target = edge->target;
            if (position_of[target])
                continue;
            bool is_shared = node_set_has(needed, target) && co_holders_share(&co_holders, target);
            uint32_t dominator = is_shared ? dominators.of_node[target] : node;
            // What the same holders share stays below the step that names them.
            bool starts_sharing = is_shared && (node == dominator || dominators.of_node[node] != dominator ||
                                                co_holders.of_node[node] != co_holders.of_node[target]);
            position_of[target] = move(&walk, position_of[starts_sharing ? dominator : node],
                                       starts_sharing ? co_holders_label(&co_holders, target) : edge->label,
                                       graph->shape_of[target]);
            queue[count++] = target;
        }
    }
    id_map_deinit(&walk.moves);
    return position_of;
}

void paths_init(struct paths *paths, const struct holder_graph *graph, struct steps *steps)
{
    *paths = (struct paths){0};
    vector_push(&paths->positions, (struct position){0});
    AUTO_FREE uint32_t *of_node = place_nodes(paths, graph, steps);
    paths->position_of = with_huge_pages(must_calloc(graph->block_count, sizeof *paths->position_of));
    for (uint32_t block = 0; block < graph->block_count; block++)
        paths->position_of[block] = of_node[graph->node_of[block]];
    if (graph->scripts)
        name_pools(paths, graph->scripts, steps);
}

void paths_deinit(struct paths *paths)
{
    free(paths->position_of);
    vector_deinit(&paths->positions);
}
