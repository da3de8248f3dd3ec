#include "reader/heap/holders/scripts/scripts.h"

#include "reader/heap/holders/scripts/lua/lua.h"
#include "reader/heap/holders/scripts/postgres/contexts.h"
#include "reader/heap/holders/scripts/python/python.h"
#include "reader/heap/holders/scripts/ruby/ruby.h"

static const struct script_runtime *const runtimes[] = {&postgres_runtime, &lua_runtime,
                                                        &python_script_runtime, &ruby_runtime, NULL};

_Static_assert(LENGTH(runtimes) <= MOST_SCRIPT_HEAPS, "each has a heap");

static void script_heap_deinit(struct script_heap *script)
{
    if (script->runtime->deinit)
        script->runtime->deinit(script);
    free(script->state);
    script_memory_deinit(&script->memory);
    script_blocks_deinit(&script->blocks);
    string_pool_deinit(&script->names.known);
}

void scripts_find(struct scripts *scripts, struct heap *heap, struct space *space)
{
    for (size_t i = 0; runtimes[i]; i++) {
        struct script_heap *script = &scripts->heaps[scripts->count];
        *script = (struct script_heap){runtimes[i], must_calloc(1, runtimes[i]->state_size)};
        script_memory_init(&script->memory, space);
        string_pool_init(&script->names.known);
        if (!runtimes[i]->find(script, heap)) {
            script_heap_deinit(script);
            continue;
        }
        if (!script_blocks_join(&script->blocks, heap, space))
            script_damage(&script->memory, "its blocks overlap, or lie outside its memory");
        scripts->count++;
    }
}

static void mark_blocks(struct script_graph *graph, const range_list *ranges)
{
    const struct block_index *index = graph->index;
    vector_for_each(range, ranges) {
        size_t block = block_index_count_before(index, range->start);
        for (; block < index->count && index->blocks[block].start < range->end; block++) {
            if (!(graph->flags[block] >> SCRIPT_RUNTIME_SHIFT))
                graph->flags[block] |= graph->runtime;
            graph->flags[block] |= SCRIPT_HELD;
        }
    }
}

void scripts_walk(struct scripts *scripts, struct reach *reach, struct types *types, int root)
{
    struct script_graph *graph = &scripts->graph;
    if (scripts->count)
        script_graph_init(graph, &reach->index, &reach->graph, types);
    for (size_t i = 0; i < scripts->count; i++) {
        struct script_heap *script = &scripts->heaps[i];
        script->graph = graph;
        graph->memory = &script->memory;
        graph->runtime = (uint8_t)((i + 1) << SCRIPT_RUNTIME_SHIFT);
        graph->unheld[i + 1] = script_label(graph, NO_STEPS, script->runtime->unheld);
        mark_blocks(graph, &script->blocks.memory);
        mark_blocks(graph, &script->blocks.backing);
        script_files_init(&script->files, script->memory.space, root);
        script->runtime->walk(script);
        script_files_deinit(&script->files);
        object_queue_deinit(&graph->queue);
        script_memory_deinit(&script->memory);
        if (script->memory.damage)
            space_note(
                script->memory.space,
                "%s's heap is corrupt, or in mid-change: %s. So some of its objects may be missing, or "
                "lack their holders",
                script->runtime->name, script->memory.damage);
    }
}

void scripts_decide(const struct scripts *scripts, struct reach *reach, bool finds_lost)
{
    if (!scripts->count)
        return;
    for (uint32_t block = 0; block < reach->index.count; block++) {
        if (scripts->graph.flags[block] & SCRIPT_HELD && reach->reachabilities[block] == REACH_UNDECIDED)
            graph_add_root(&reach->graph, block, ROOT_MEMORY, reach->index.blocks[block].start);
    }
    graph_decide(&reach->graph, finds_lost);
}

void scripts_deinit(struct scripts *scripts)
{
    for (size_t i = 0; i < scripts->count; i++)
        script_heap_deinit(&scripts->heaps[i]);
    script_graph_deinit(&scripts->graph);
}
