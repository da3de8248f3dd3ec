#include "reader/heap/scan/graph.h"

void graph_init(struct graph *graph, uint32_t count, uint8_t *fates, struct holder *holders)
{
    *graph = (struct graph){count, table_memory_new(count * sizeof *graph->links), .fates = fates,
                            .holders = holders};
    vector_push(&graph->lists, 0);
}

void graph_deinit(struct graph *graph)
{
    table_memory_free(graph->links, graph->count * sizeof *graph->links);
    if (graph->ahead)
        table_memory_free(graph->ahead, graph->count * sizeof *graph->ahead);
    vector_deinit(&graph->lists);
}

static bool is_stronger(enum fate fate, enum fate than)
{
    return than == FATE_UNDECIDED || (fate == FATE_ANCHORED && than == FATE_STACK_ONLY);
}

void graph_add_root(struct graph *graph, uint32_t block, enum root_kind kind, uint64_t where)
{
    enum fate fate = kind >= ROOT_STACK ? FATE_STACK_ONLY : FATE_ANCHORED;
    if (!is_stronger(fate, graph->fates[block]))
        return;
    graph->fates[block] = (uint8_t)fate;
    if (graph->holders)
        graph->holders[block] = (struct holder){kind, where};
}

// NOLINTBEGIN(bugprone-macro-parentheses): `target` is being declared
#define for_each_target(target, graph, block) \
    for (uint32_t target = (graph)->links[block].first, next_ = (graph)->links[block].rest; target--; \
         target = (graph)->lists.items[next_++])
// NOLINTEND(bugprone-macro-parentheses)

static bool is_leader(enum fate fate)
{
    return fate == FATE_UNREFERENCED || fate == FATE_LOST_IN_CYCLE;
}

// Each round doubles the distance, and its cache misses overlap.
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

// Along a scattered list the queue has nothing to fetch early, and each step waits for memory.
static void prefetch_along_list(struct graph *graph, uint32_t block, uint32_t previous)
{
    enum { NEAR = 4096, SLOW_SHARE = 32 };
    if (graph->ahead) {
        uint32_t later = graph->ahead[block];
        machine_prefetch(&graph->links[later]);
        machine_prefetch(&graph->ahead[later]);
        machine_prefetch(&graph->fates[later]);
    } else if (block - previous + NEAR > 2 * NEAR && ++graph->slow_steps > graph->count / SLOW_SHARE) {
        look_ahead(graph);
    }
}

// Breadth first, so that each holder lies on a shortest chain. Where `leader` is a lost block, any
// other that stood for itself turns out to be lost through it.
static void spread(struct graph *graph, uint32_t *queue, size_t count, enum fate fate, uint32_t leader)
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
            enum fate before = graph->fates[target];
            if (target == leader) {
                graph->fates[target] = FATE_LOST_IN_CYCLE;
            } else if (is_stronger(fate, before) || is_leader(before)) {
                graph->fates[target] = (uint8_t)fate;
                if (graph->holders)
                    graph->holders[target] = (struct holder){ROOT_NONE, (uint64_t)block + 1};
                queue[count++] = target;
            }
        }
    }
}

static void lead(struct graph *graph, uint32_t *queue, uint32_t block)
{
    graph->fates[block] = FATE_UNREFERENCED;
    queue[0] = block;
    spread(graph, queue, 1, FATE_LOST_INDIRECTLY, block);
}

static void decide_lost(struct graph *graph, uint32_t *queue)
{
    bool has_rings = false;
    for (uint32_t block = 0; block < graph->count; block++) {
        if (graph->fates[block] == FATE_UNDECIDED)
            lead(graph, queue, block);
        has_rings |= graph->fates[block] == FATE_LOST_IN_CYCLE;
    }
    if (!has_rings)
        return;
    // A later leader may point into a ring past the ring's own. None leads to a later one, so going
    // over them again from the last leaves exactly those that nothing outside their ring leads to.
    for (uint32_t block = 0; block < graph->count; block++) {
        if (graph->fates[block] == FATE_LOST_INDIRECTLY)
            graph->fates[block] = FATE_UNDECIDED;
    }
    for (uint32_t block = graph->count; block-- > 0;) {
        if (is_leader(graph->fates[block]))
            lead(graph, queue, block);
    }
}

void graph_decide(struct graph *graph, bool finds_lost)
{
    AUTO_FREE uint32_t *queue = must_calloc(graph->count, sizeof *queue);
    for (enum fate fate = FATE_ANCHORED; fate <= FATE_STACK_ONLY; fate++) {
        size_t count = 0;
        for (uint32_t block = 0; block < graph->count; block++) {
            if (graph->fates[block] == fate)
                queue[count++] = block;
        }
        spread(graph, queue, count, fate, ID_NONE);
    }
    if (finds_lost)
        decide_lost(graph, queue);
}
