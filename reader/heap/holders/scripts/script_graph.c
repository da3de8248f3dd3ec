#include "reader/heap/holders/scripts/script_graph.h"

#include <string.h>

void script_graph_init(struct script_graph *graph, const struct block_index *index,
                       const struct edges *guesses, struct types *types)
{
    *graph = (struct script_graph){index, guesses, types, .flags = must_calloc((size_t)index->count + 1, 1),
                                   .first_type = (uint32_t)types->names.strings.count};
    steps_init(&graph->steps);
    graph->elements = script_label(graph, NO_STEPS, STEP_ELEMENTS);
}

void script_graph_deinit(struct script_graph *graph)
{
    free(graph->flags);
    steps_deinit(&graph->steps);
    vector_deinit(&graph->edges);
    vector_deinit(&graph->roots);
    vector_deinit(&graph->pools);
    vector_deinit(&graph->last_roots);
    vector_deinit(&graph->queue);
    vector_deinit(&graph->later);
}

static uint64_t room_in(const struct script_graph *graph, uint32_t block, uint64_t address)
{
    return block == ID_NONE ? 0
                            : graph->index->blocks[block].start + graph->index->blocks[block].size - address;
}

uint64_t script_room(const struct script_graph *graph, uint64_t address)
{
    return room_in(graph, script_block(graph, address), address);
}

uint32_t script_key(struct script_graph *graph, const struct script_names *names, uint32_t label,
                    const char *text, size_t length)
{
    return steps_add(&graph->steps, label,
                     script_names_have(names, text, length)
                         ? string_pool_add(&graph->steps.names, text, length)
                         : graph->steps.elements);
}

bool script_claim(struct script_graph *graph, uint32_t block, uint32_t type)
{
    if (block >= graph->index->count || graph->flags[block] & SCRIPT_CLAIMED)
        return false;
    graph->flags[block] =
        (graph->flags[block] & ((1 << SCRIPT_RUNTIME_SHIFT) - 1)) | SCRIPT_CLAIMED | graph->runtime;
    graph->types->of_block[block] = type;
    return true;
}

void script_hold(struct script_graph *graph, uint32_t from, uint32_t target, uint32_t label, enum hold hold)
{
    // At this price, the budget also bounds the memory that the edges take.
    enum { EDGE_WORDS = 4 };
    struct script_edge edge = {from, target, label, hold};
    if (from == ID_NONE || target >= graph->index->count || from == target ||
        (graph->edges.count && !memcmp(vector_last(&graph->edges), &edge, sizeof edge)) ||
        !script_spend(graph->memory, EDGE_WORDS))
        return;
    if (graph->edges.count + graph->roots.count + graph->guesses->list.count + graph->guesses->roots.count +
            graph->index->count >=
        UINT32_MAX) {
        script_damage(graph->memory, "it has more references than we can count");
        return;
    }
    graph->flags[target] |= hold == HOLD_GUESS ? 0 : SCRIPT_HELD;
    if (from == SCRIPT_ROOT)
        vector_push(&graph->roots, edge);
    else
        vector_push(&graph->edges, edge);
}

uint64_t script_part(struct script_graph *graph, uint32_t owner, uint64_t address)
{
    uint32_t block = script_block(graph, address);
    if (owner < graph->index->count) {
        script_claim(graph, block, graph->types->of_block[owner]);
        script_hold(graph, owner, block, NO_STEPS, HOLD_STRONG);
    }
    return room_in(graph, block, address);
}

struct script_guesses script_guesses(const struct script_graph *graph, uint32_t block)
{
    const struct edges *edges = graph->guesses;
    if (block >= edges->first.count || !edges->list.count)
        return (struct script_guesses){0};
    size_t start = edges->first.items[block];
    size_t end = block + 1 < edges->first.count ? edges->first.items[block + 1] : edges->list.count;
    return (struct script_guesses){edges->list.items + start, end - start};
}

void script_keep_guesses(struct script_graph *graph, uint32_t block, uint64_t start, uint64_t end,
                         uint32_t label)
{
    struct script_guesses guesses = script_guesses(graph, block);
    for (size_t i = 0; i < guesses.count && script_spend(graph->memory, 1); i++) {
        uint64_t place = graph->index->blocks[block].start + guesses.items[i].offset;
        if (place >= start && place < end)
            script_hold(graph, block, guesses.items[i].target, label, HOLD_GUESS);
    }
}

uint32_t script_queue(struct script_graph *graph, uint64_t address, uint32_t kind)
{
    uint32_t block = script_block(graph, address);
    if (block != ID_NONE && !(graph->flags[block] & SCRIPT_QUEUED)) {
        graph->flags[block] |= SCRIPT_QUEUED;
        vector_push(&graph->later, (struct script_object){address, block, kind});
    }
    return block;
}

static int compare_descending(const void *first, const void *second)
{
    return compare_starts(second, first);
}

bool script_next(struct script_graph *graph, struct script_object *object)
{
    if (!graph->queue.count) {
        __typeof__(graph->queue) empty = graph->queue;
        graph->queue = graph->later;
        graph->later = empty;
        vector_sort(&graph->queue, compare_descending);
    }
    if (!graph->queue.count || !script_spend(graph->memory, 1))
        return false;
    *object = graph->queue.items[--graph->queue.count];
    return true;
}

static void translate_labels(struct script_graph *graph, struct steps *steps)
{
    const struct steps *own = &graph->steps;
    AUTO_FREE uint32_t *labels = must_calloc(own->list.count, sizeof *labels);
    for (size_t i = 1; i < own->list.count; i++)
        labels[i] = steps_add_text(steps, labels[own->list.items[i].parent],
                                   string_pool_get(&own->names, own->list.items[i].name));
    vector_for_each(edge, &graph->edges)
        edge->label = labels[edge->label];
    vector_for_each(edge, &graph->roots)
        edge->label = labels[edge->label];
    for (size_t i = 0; i < LENGTH(graph->unheld); i++)
        graph->unheld[i] = labels[graph->unheld[i]];
}

static void drop_guesses(const struct script_graph *graph, struct edges *edges)
{
    uint32_t *first = edges->first.items, kept = 0;
    for (uint32_t block = 0; block < graph->index->count; block++) {
        uint32_t start = first[block], count = script_is_claimed(graph, block) ? 0 : first[block + 1] - start;
        memmove(edges->list.items + kept, edges->list.items + start, count * sizeof(struct edge));
        first[block] = kept;
        kept += count;
    }
    edges->list.count = first[graph->index->count] = kept;
}

// A heap has too many edges for a copy, so the guesses that stay are moved up in place.
void script_graph_merge(struct script_graph *graph, struct edges *edges, struct steps *steps)
{
    if (!graph->flags)
        return;
    uint32_t count = graph->index->count;
    translate_labels(graph, steps);
    ranges_merge(&graph->last_roots);
    edges_start(edges, count);
    vector_reserve(&edges->list, 1);
    drop_guesses(graph, edges);
    AUTO_FREE uint32_t *next = must_calloc((size_t)count + 1, sizeof *next);
    vector_for_each(edge, &graph->edges) {
        next[edge->from] += script_is_claimed(graph, edge->from);
        edges->list.count += script_is_claimed(graph, edge->from);
    }
    vector_reserve(&edges->list, edges->list.count);
    uint32_t *first = edges->first.items, end = (uint32_t)edges->list.count;
    for (uint32_t block = count; block-- > 0;) {
        uint32_t guessed = first[block + 1] - first[block];
        first[block + 1] = end;
        next[block] = end -= guessed + next[block];
        memmove(edges->list.items + end, edges->list.items + first[block], guessed * sizeof(struct edge));
    }
    vector_for_each(edge, &graph->edges) {
        if (script_is_claimed(graph, edge->from))
            edges->list.items[next[edge->from]++] = (struct edge){edge->target, {edge->label}, {edge->hold}};
    }
    vector_deinit(&graph->edges);
}
