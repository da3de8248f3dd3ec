#include "reader/heap/scan/graph.h"

// How many steps of a search a prefetch is given to arrive.
enum { AHEAD = 8, TWICE_AHEAD = 2 * AHEAD, THRICE_AHEAD = 3 * AHEAD };

void graph_init(struct graph *graph, uint32_t count, uint8_t *reachabilities, struct holder *holders)
{
    *graph = (struct graph){count, .reachabilities = reachabilities, .holders = holders};
    edge_lists_init(&graph->pointers, count);
}

static void free_ahead(struct graph *graph)
{
    if (graph->ahead)
        table_memory_free(graph->ahead, graph->count * sizeof *graph->ahead);
    graph->ahead = NULL;
}

void graph_deinit(struct graph *graph)
{
    edge_lists_deinit(&graph->pointers);
    vector_deinit(&graph->roots);
    free_ahead(graph);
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
// `link` is the number of the pointer that leads on, since a list may also have one that leads back.
static void find_ahead(struct graph *graph, uint32_t link)
{
    enum { ROUNDS = 3 };
    size_t size = graph->count * sizeof *graph->ahead;
    uint32_t *near = table_memory_new(size), *far = table_memory_new(size);
    for (uint32_t block = 0; block < graph->count; block++) {
        struct edge_cursor pointers = graph_pointers(graph, block);
        struct edge pointer = {block};
        for (uint32_t number = 0; number <= link && edges_next(&pointers, &pointer);)
            number++;
        near[block] = pointer.target;
    }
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

// In a scattered linked list the queue holds one block at a time, so each step waits for memory.
static void note_step(struct graph *graph, uint32_t block, uint32_t previous, uint32_t link)
{
    enum { NEAR = 4096, SLOW_SHARE = 32 };
    if (block - previous + NEAR > 2 * NEAR && ++graph->slow_steps > graph->count / SLOW_SHARE)
        find_ahead(graph, link);
}

static void prefetch_queued(const struct graph *graph, const uint32_t *queue)
{
    edge_lists_prefetch_start(&graph->pointers, queue[THRICE_AHEAD]);
    edge_lists_prefetch(&graph->pointers, queue[TWICE_AHEAD]);
    for_each_edge(pointer, edges_if_few(graph_pointers(graph, queue[AHEAD])))
        machine_prefetch(&graph->reachabilities[pointer->target]);
}

// The search is breadth first, so that each holder lies on a shortest chain. A leader is a lost block that
// counts as lost directly. Any other leader that is reached from `leader` becomes indirectly lost.
static void spread(struct graph *graph, uint32_t *queue, size_t count, enum reachability reachability,
                   uint32_t leader)
{
    struct lookahead lookahead = {0};
    uint32_t link = 0;
    for (size_t done = 0; done < count; done++) {
        uint32_t block = queue[done], number = 0;
        if (done + THRICE_AHEAD < count)
            prefetch_queued(graph, queue + done);
        else if (graph->ahead)
            machine_prefetch(&graph->reachabilities[look_ahead(&lookahead, graph, block)]);
        else if (done)
            note_step(graph, block, queue[done - 1], link);
        struct edge_cursor pointers = graph_pointers(graph, block), later = edges_ahead(pointers);
        for_each_edge(pointer, pointers) {
            uint32_t target = pointer->target;
            machine_prefetch(&graph->reachabilities[edges_next_target(&later)]);
            enum reachability before = graph->reachabilities[target];
            if (target == leader) {
                graph->reachabilities[target] = REACH_LOST_IN_CYCLE;
            } else if (is_stronger(reachability, before) || is_leader(before)) {
                graph->reachabilities[target] = (uint8_t)reachability;
                if (graph->holders)
                    graph->holders[target] = (struct holder){ROOT_NONE, (uint64_t)block + 1};
                queue[count++] = target;
                link = number;
            }
            number++;
        }
    }
    // Later searches take much the same way as this one, also where a list is followed from both ends.
    for (size_t done = 0; graph->ahead && done + AHEAD < count; done++)
        graph->ahead[queue[done]] = queue[done + AHEAD];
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
    edge_lists_end(&graph->pointers, graph->count);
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

struct need {
    const struct graph *graph;
    node_filter *is_needed;
    const void *context;
};

static bool is_kept(const void *context, uint32_t block)
{
    const struct need *need = context;
    return reachability_is_lost(need->graph->reachabilities[block]) ||
           (need->is_needed && need->is_needed(need->context, block));
}

void graph_drop_pointers(struct graph *graph, node_filter *is_needed, const void *context)
{
    enum { FEW_SHARE = 8 };
    const struct need need = {graph, is_needed, context};
    uint32_t kept = 0;
    if (graph->holders)
        return;
    edge_lists_keep(&graph->pointers, is_kept, &need);
    for (uint32_t block = 0; graph->ahead && block < graph->count; block++)
        kept += is_kept(&need, block);
    if (kept < graph->count / FEW_SHARE)
        free_ahead(graph);
}
