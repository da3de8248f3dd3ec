// This is the path-based algorithm, with a stack of its own, since a lost list may have millions of blocks.
#include "reader/heap/scan/components.h"

#define FINISHED UINT32_MAX

// A block on the path, and where those of its pointers start that are still to be followed.
struct __attribute__((packed)) step {
    uint32_t block;
    const uint8_t *left;
};

struct search {
    const struct graph *graph;
    uint32_t *numbers; // 0 for a block that was not seen, its position in `open` + 1, or FINISHED
    VECTOR(struct step) path;
    VECTOR(uint32_t) open, boundaries; // blocks without a component yet, and where each possible one starts
    component_list finished;
    struct lookahead lookahead;
};

static void enter(struct search *search, uint32_t block)
{
    const struct graph *graph = search->graph;
    uint32_t later = look_ahead(&search->lookahead, graph, block);
    machine_prefetch(&graph->reachabilities[later]);
    machine_prefetch(&search->numbers[later]);
    vector_push(&search->open, block);
    search->numbers[block] = (uint32_t)search->open.count;
    vector_push(&search->boundaries, search->numbers[block]);
    vector_push(&search->path, (struct step){block, graph_pointers(graph, block).at});
}

static void leave(struct search *search)
{
    uint32_t number = search->numbers[search->path.items[--search->path.count].block];
    if (*vector_last(&search->boundaries) != number)
        return;
    search->boundaries.count--;
    uint32_t count = (uint32_t)search->open.count + 1 - number;
    while (search->open.count >= number) {
        uint32_t member = search->open.items[--search->open.count];
        search->numbers[member] = FINISHED;
        vector_push(&search->finished, member);
    }
    vector_push(&search->finished, count);
}

static void search_from(struct search *search, uint32_t root)
{
    const struct graph *graph = search->graph;
    for (enter(search, root); search->path.count;) {
        struct step *step = vector_last(&search->path);
        struct edge_cursor left = graph_pointers(graph, step->block);
        struct edge pointer;
        left.at = step->left;
        if (!edges_next(&left, &pointer)) {
            leave(search);
            continue;
        }
        uint32_t target = pointer.target;
        step->left = left.at;
        if (!reachability_is_lost(graph->reachabilities[target]))
            continue;
        if (!search->numbers[target])
            enter(search, target);
        while (*vector_last(&search->boundaries) > search->numbers[target])
            search->boundaries.count--;
    }
}

component_list components_of_lost(const struct graph *graph)
{
    struct search search = {graph, table_memory_new(graph->count * sizeof *search.numbers)};
    for (uint32_t block = 0; block < graph->count; block++) {
        if (reachability_is_lost(graph->reachabilities[block]) && edges_size(graph_pointers(graph, block)) &&
            !search.numbers[block])
            search_from(&search, block);
    }
    table_memory_free(search.numbers, graph->count * sizeof *search.numbers);
    vector_deinit(&search.path);
    vector_deinit(&search.open);
    vector_deinit(&search.boundaries);
    return search.finished;
}
