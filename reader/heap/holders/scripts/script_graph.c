#include "reader/heap/holders/scripts/script_graph.h"

#include <string.h>

void script_graph_init(struct script_graph *graph, const struct block_index *index, struct graph *guesses,
                       struct types *types)
{
    *graph = (struct script_graph){index, guesses, types, .flags = must_calloc((size_t)index->count + 1, 1),
                                   .first_type = (uint32_t)types->names.strings.count};
    steps_init(&graph->steps);
    edge_lists_init(&graph->roots, 1);
    graph->elements = script_label(graph, NO_STEPS, STEP_ELEMENTS);
}

void script_graph_drop_edges(struct script_graph *graph)
{
    packed_queue_deinit(&graph->found);
    edge_lists_deinit(&graph->edges);
    edge_lists_deinit(&graph->roots);
}

void script_graph_deinit(struct script_graph *graph)
{
    free(graph->flags);
    steps_deinit(&graph->steps);
    script_graph_drop_edges(graph);
    free(graph->labels);
    vector_deinit(&graph->pools);
    vector_deinit(&graph->last_roots);
    object_queue_deinit(&graph->queue);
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
        !memcmp(&graph->last_found, &edge, sizeof edge) || !script_spend(graph->memory, EDGE_WORDS))
        return;
    if (graph->edge_count + graph->guesses->pointer_count + 2 * (uint64_t)graph->index->count >= UINT32_MAX) {
        script_damage(graph->memory, "it has more references than we can count");
        return;
    }
    graph->flags[target] |= hold == HOLD_GUESS ? 0 : SCRIPT_HELD;
    graph->edge_count++;
    if (from == SCRIPT_ROOT) {
        edge_lists_add(&graph->roots, 0, (struct edge){target, .label = label, .weakness = hold});
    } else {
        edge_queue_push(&graph->found, from, (struct edge){target, .label = label, .weakness = hold});
        graph->last_found = edge;
    }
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

void script_keep_guesses(struct script_graph *graph, uint32_t block, uint64_t start, uint64_t end,
                         uint32_t label)
{
    for_each_edge(guess, script_guesses(graph, block)) {
        uint64_t place = graph->index->blocks[block].start + guess->offset;
        if (!script_spend(graph->memory, 1))
            return;
        if (place >= start && place < end)
            script_hold(graph, block, guess->target, label, HOLD_GUESS);
    }
}

void script_add_pool(struct script_graph *graph, uint64_t start, uint64_t end, const char *name)
{
    vector_push(&graph->pools, (struct range){block_index_count_before(graph->index, start),
                                              block_index_count_before(graph->index, end),
                                              string_pool_add(&graph->steps.names, name, SIZE_MAX)});
}

uint32_t script_queue(struct script_graph *graph, uint64_t address, uint32_t kind)
{
    uint32_t block = script_block(graph, address);
    if (block != ID_NONE && !(graph->flags[block] & SCRIPT_QUEUED)) {
        graph->flags[block] |= SCRIPT_QUEUED;
        object_queue_push(&graph->queue, graph->index, (struct script_object){address, block, kind});
    }
    return block;
}

bool script_next(struct script_graph *graph, struct script_object *object)
{
    return object_queue_take(&graph->queue, graph->index, object) && script_spend(graph->memory, 1);
}

static void translate_labels(struct script_graph *graph, struct steps *steps)
{
    const struct steps *own = &graph->steps;
    graph->labels = must_calloc(own->list.count, sizeof *graph->labels);
    for (size_t i = 1; i < own->list.count; i++)
        graph->labels[i] = steps_add_text(steps, graph->labels[own->list.items[i].parent],
                                          string_pool_get(&own->names, own->list.items[i].name));
}

static bool is_unclaimed(const void *context, uint32_t block)
{
    return !script_is_claimed(context, block);
}

void script_graph_finish(struct script_graph *graph, struct graph *guesses, struct steps *steps)
{
    if (!graph->flags)
        return;
    translate_labels(graph, steps);
    ranges_merge(&graph->last_roots);
    graph_drop_pointers(guesses, is_unclaimed, graph);
    edge_lists_init_from(&graph->edges, guesses->count, &graph->found);
    edge_lists_end(&graph->roots, 1);
}
