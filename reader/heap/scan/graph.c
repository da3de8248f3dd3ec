#include "reader/heap/scan/graph.h"

void graph_init(struct graph *graph, uint32_t count, uint8_t *reachabilities, struct holder *holders)
{
    *graph = (struct graph){count, table_memory_new(count * sizeof *graph->links),
                            .reachabilities = reachabilities, .holders = holders};
    vector_push(&graph->lists, 0);
}

void graph_deinit(struct graph *graph)
{
    table_memory_free(graph->links, graph->count * sizeof *graph->links);
    if (graph->ahead)
        table_memory_free(graph->ahead, graph->count * sizeof *graph->ahead);
    vector_deinit(&graph->lists);
}

static bool is_stronger(enum reachability reachability, enum reachability than)
{
    return than == REACH_UNDECIDED || (reachability == REACH_ANCHORED && than == REACH_STACK_ONLY);
}

void graph_add_root(struct graph *graph, uint32_t block, enum root_kind kind, uint64_t where)
{
    enum reachability reachability = kind >= ROOT_STACK ? REACH_STACK_ONLY : REACH_ANCHORED;
    if (!is_stronger(reachability, graph->reachabilities[block]))
        return;
    graph->reachabilities[block] = (uint8_t)reachability;
    if (graph->holders)
        graph->holders[block] = (struct holder){kind, where};
}

static bool is_leader(enum reachability reachability)
{
    return reachability == REACH_UNREFERENCED || reachability == REACH_LOST_IN_CYCLE;
}

// Builds graph->ahead by pointer jumping. Each round doubles the distance, and its cache misses overlap.
static void look_ahead(struct graph *graph)
{
    enum { ROUNDS = 3 };
    size_t size = graph->count * sizeof *graph->ahead;
    uint32_t *near = table_memory_new(size), *far = table_memory_new(size);
    for (uint32_t block = 0; block < graph->count; block++)
        near[block] = graph->links[block].first ? graph->links[block].first - 1 : block;
    for (int round = 0; round < ROUNDS; round++) {
        uint32_t *spare = near;
        for (uint32_t block = 0; block < graph->count; block++)
            far[block] = near[near[block]];
        near = far;
        far = spare;
    }
    table_memory_free(far, size);
    graph->ahead = near;
}

// In a scattered linked list the queue holds one block at a time, so without this each step waits for memory.
static void prefetch_along_list(struct graph *graph, uint32_t block, uint32_t previous)
{
    enum { NEAR = 4096, SLOW_SHARE = 32 };
    if (graph->ahead) {
        uint32_t later = graph->ahead[block];
        machine_prefetch(&graph->links[later]);
        machine_prefetch(&graph->ahead[later]);
        machine_prefetch(&graph->reachabilities[later]);
    } else if (block - previous + NEAR > 2 * NEAR && ++graph->slow_steps > graph->count / SLOW_SHARE) {
        look_ahead(graph);
    }
}

// The search is breadth first, so that each holder lies on a shortest chain. A leader is a lost block that
// counts as lost directly. Any other leader that is reached from `leader` becomes indirectly lost.
static void spread(struct graph *graph, uint32_t *queue, size_t count, enum reachability reachability,
                   uint32_t leader)
{
    enum { AHEAD = 8 };
    for (size_t done = 0; done < count; done++) {
        uint32_t block = queue[done];
        if (done + AHEAD < count)
            machine_prefetch(&graph->links[queue[done + AHEAD]]);
        else if (done)
            prefetch_along_list(graph, block, queue[done - 1]);
        for_each_target(target, graph, block)
        {
            enum reachability before = graph->reachabilities[target];
            if (target == leader) {
                graph->reachabilities[target] = REACH_LOST_IN_CYCLE;
            } else if (is_stronger(reachability, before) || is_leader(before)) {
                graph->reachabilities[target] = (uint8_t)reachability;
                if (graph->holders)
                    graph->holders[target] = (struct holder){ROOT_NONE, (uint64_t)block + 1};
                queue[count++] = target;
            }
        }
    }
}

static void lead(struct graph *graph, uint32_t *queue, uint32_t block)
{
    graph->reachabilities[block] = REACH_UNREFERENCED;
    queue[0] = block;
    spread(graph, queue, 1, REACH_LOST_INDIRECTLY, block);
}

static void decide_lost(struct graph *graph, uint32_t *queue)
{
    bool has_rings = false;
    for (uint32_t block = 0; block < graph->count; block++) {
        if (graph->reachabilities[block] == REACH_UNDECIDED)
            lead(graph, queue, block);
        has_rings |= graph->reachabilities[block] == REACH_LOST_IN_CYCLE;
    }
    if (!has_rings)
        return;
    // A later leader may point into a cycle that already has a leader. No leader reaches a later one, so a
    // second pass in reverse order leaves exactly those that nothing outside their own cycle reaches.
    for (uint32_t block = 0; block < graph->count; block++) {
        if (graph->reachabilities[block] == REACH_LOST_INDIRECTLY)
            graph->reachabilities[block] = REACH_UNDECIDED;
    }
    for (uint32_t block = graph->count; block-- > 0;) {
        if (is_leader(graph->reachabilities[block]))
            lead(graph, queue, block);
    }
}

void graph_decide(struct graph *graph, bool finds_lost)
{
    AUTO_FREE uint32_t *queue = must_calloc(graph->count, sizeof *queue);
    for (enum reachability reachability = REACH_ANCHORED; reachability <= REACH_STACK_ONLY; reachability++) {
        size_t count = 0;
        for (uint32_t block = 0; block < graph->count; block++) {
            if (graph->reachabilities[block] == reachability)
                queue[count++] = block;
        }
        spread(graph, queue, count, reachability, ID_NONE);
    }
    if (finds_lost)
        decide_lost(graph, queue);
}
