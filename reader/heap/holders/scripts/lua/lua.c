#include "reader/heap/holders/scripts/lua/lua.h"

#include "reader/heap/holders/scripts/lua/describe.h"
#include "reader/heap/holders/scripts/lua/labels.h"
#include "reader/heap/holders/scripts/lua/luajit.h"
#include "reader/heap/holders/scripts/lua/luajit_allocator.h"
#include "reader/heap/holders/scripts/lua/mark.h"
#include "reader/heap/holders/scripts/lua/puc.h"
#include "reader/heap/holders/scripts/lua/roots.h"
#include "share/protocol/runtimes/lua.h"

typedef VECTOR(struct lua_state) state_list;

bool lua_has_luajit(struct space *space)
{
    return script_next_module(space, NULL, "luaJIT_setmode");
}

struct state {
    const range_list *accounted; // the memory of the allocators that we know
};

static bool find(struct script_heap *script, const struct heap *heap)
{
    struct space *space = script->memory.space;
    if (!script_next_module(space, NULL, LUA_MARKER))
        return false;
    *(struct state *)script->state = (struct state){&heap->accounted};
    if (lua_has_luajit(space))
        luajit_add_blocks(script, heap);
    return true;
}

struct search {
    uint8_t *flags; // by block
    VECTOR(uint32_t) queue;
    size_t states_left;
};

enum { IS_REACHED = 1, IS_STATE };

static void reach(struct search *search, uint32_t block)
{
    if (search->flags[block] != IS_REACHED)
        vector_push(&search->queue, block);
    search->states_left -= search->flags[block] == IS_STATE;
    search->flags[block] = IS_REACHED;
}

// A state that its host has dropped without closing it is a leak, and walking it would hide that. So this
// takes out of the list those that a root or a script's object leads to, and returns them.
static state_list take_reachable(const struct script_graph *graph, state_list *states)
{
    struct search search = {must_calloc((size_t)graph->index->count + 1, 1), .states_left = states->count};
    vector_for_each(state, states)
        search.flags[state->block] = IS_STATE;
    vector_for_each(root, &graph->guesses->roots)
        reach(&search, root->target);
    for (uint32_t block = 0; search.states_left && block < graph->index->count; block++) {
        if (graph->flags[block] & SCRIPT_HELD)
            reach(&search, block);
    }
    for (size_t done = 0; search.states_left && done < search.queue.count; done++) {
        for_each_edge(edge, script_guesses(graph, search.queue.items[done]))
            reach(&search, edge->target);
    }
    state_list reachable = {0};
    size_t kept = 0;
    vector_for_each(state, states) {
        if (search.flags[state->block] == IS_STATE)
            states->items[kept++] = *state;
        else
            vector_push(&reachable, *state);
    }
    states->count = kept;
    free(search.flags);
    vector_deinit(&search.queue);
    return reachable;
}

// A state is found by its shape, since nothing that is exported leads to it.
static state_list find_states(struct script_heap *script)
{
    struct lua_reader reader = {.memory = &script->memory, .graph = script->graph};
    state_list states = {0};
    for (uint32_t block = 0; block < script->graph->index->count; block++) {
        struct lua_state state = {.block = block};
        if (puc_find_state(&reader, &state) || luajit_find_state(&reader, &state))
            vector_push(&states, state);
    }
    return states;
}

// Tables and strings are described in full, so their guesses can make room for their edges. Those of a block
// that no root is known to hold are yet to decide what is lost.
static bool needs_guesses(const void *context, uint32_t block)
{
    const struct lua_walk *walk = context;
    enum lua_kind kind = lua_node_of(walk, block)->kind;
    return (kind != LUA_TABLE && kind != LUA_STRING && kind != LUA_PART) ||
           walk->graph->guesses->reachabilities[block] != REACH_ANCHORED;
}

// Walks all states of one format together, and takes them out of the list.
static void walk_states(struct script_heap *script, state_list *states)
{
    static const char *const types[LUA_KINDS] = {
        [LUA_STRING] = "Lua string",       [LUA_TABLE] = "Lua table",     [LUA_FUNCTION] = "Lua function",
        [LUA_USERDATA] = "Lua userdata",   [LUA_CDATA] = "Lua cdata",     [LUA_THREAD] = "Lua coroutine",
        [LUA_PROTOTYPE] = "Lua prototype", [LUA_UPVALUE] = "Lua upvalue", [LUA_TRACE] = "JIT trace"};
    struct script_graph *graph = script->graph;
    struct lua_walk walk = {{states->items->format, &script->memory, graph,
                             must_calloc((size_t)graph->index->count + 1, sizeof(struct lua_node))},
                            graph,
                            &script->names,
                            &script->files};
    size_t kept = 0;
    vector_for_each(state, states) {
        if (state->format == walk.reader.format)
            vector_push(&walk.states, *state);
        else
            states->items[kept++] = *state;
    }
    states->count = kept;
    for (size_t kind = 0; kind < LUA_KINDS; kind++)
        walk.types[kind] = types[kind] ? script_type(graph, types[kind]) : 0;
    lua_labels_init(&walk);
    lua_mark(&walk);
    if (!script->memory.damage)
        graph_drop_pointers(graph->guesses, needs_guesses, &walk);
    lua_add_roots(&walk);
    lua_describe(&walk);
    lua_labels_deinit(&walk);
    lua_reader_deinit(&walk.reader);
    vector_deinit(&walk.states);
}

// The blocks of LuaJIT's allocator that are no objects are the buffers of its compiler, its FFI and so on. If
// the walk has failed, they are objects too, whose pointers can only be guessed.
static void claim_buffers(struct script_graph *graph, bool is_whole)
{
    uint32_t type = script_type(graph, LUA_STATE_TYPE),
             label = script_label(graph, NO_STEPS, LUA_STATE_LABEL);
    for (uint32_t block = 0; block < graph->index->count; block++) {
        if (!lua_is_unclaimed(graph, block))
            continue;
        script_claim(graph, block, type);
        script_hold(graph, SCRIPT_ROOT, block, label, HOLD_INDIRECT);
        if (!is_whole)
            script_keep_guesses(graph, block, 0, SPACE_END, NO_STEPS);
    }
}

// Each state keeps one string with the name of each metamethod, whatever its version and its allocator. The
// length lies in the last word of the header, or from 5.3 on in a byte.
static bool is_name_of_metamethod(struct script_heap *script, uint64_t at)
{
    enum { SHORT_LENGTH = 13 };
    static const char name[] = "__newindex";
    struct script_memory *memory = &script->memory;
    char text[sizeof name];
    script_read(memory, at, text, sizeof text);
    return !memcmp(text, name, sizeof name) && (script_u32(memory, at - sizeof(uint32_t)) == strlen(name) ||
                                                script_word(memory, at - WORD_SIZE) == strlen(name) ||
                                                script_u8(memory, at - SHORT_LENGTH) == strlen(name));
}

// A closed state leaves its strings in free memory.
static bool is_in_unknown_use(struct script_heap *script, uint64_t at)
{
    const struct state *state = script->state;
    uint32_t block = script_block(script->graph, at);
    return block != ID_NONE ? !script_is_claimed(script->graph, block)
                            : state->accounted->count && !ranges_contain(state->accounted, at) &&
                                  !ranges_contain(&script->memory.space->own, at);
}

// Saves reading a large heap once more.
static uint64_t skip_objects(const struct script_graph *graph, uint64_t at)
{
    enum { LARGEST_HEADER = 32 };
    const struct block_index *index = graph->index;
    size_t block = count_keys_up_to(index->blocks, index->count, sizeof *index->blocks, 0, at);
    for (block -= block > 0; block < index->count && index->blocks[block].start <= at + LARGEST_HEADER &&
                             script_is_claimed(graph, (uint32_t)block);
         block++)
        at = MAXIMUM(at, index->blocks[block].start + index->blocks[block].size);
    return at;
}

// Counts the states that have not been walked.
static size_t count_other_states(struct script_heap *script)
{
    struct space *space = script->memory.space;
    size_t count = 0;
    vector_for_each(region, &space->regions) {
        if (!region_is_anonymous_data(region) || region->flags & REGION_MAIN_STACK)
            continue;
        const struct piece *piece;
        for (uint64_t at = region->start;
             (at = ROUND_DOWN(skip_objects(script->graph, at), space->page_size)) < region->end &&
             (piece = space_next_piece(space, at, region->end));) {
            for (at = piece->start; at < piece->end; at += WORD_SIZE)
                count += !memcmp(piece->words + (at - piece->start) / WORD_SIZE, "__newindex", WORD_SIZE) &&
                         is_in_unknown_use(script, at) && is_name_of_metamethod(script, at);
        }
    }
    return count;
}

static void walk(struct script_heap *script)
{
    AUTO_FREE state_list states = find_states(script);
    bool has_states = states.count;
    // The scan cannot follow LuaJIT's light userdata, by which one state may hold another.
    enum { MOST_ROUNDS = 4 };
    for (size_t round = 0, before = 0; states.count && states.count != before && round < MOST_ROUNDS;
         round++) {
        before = states.count;
        AUTO_FREE state_list reachable = take_reachable(script->graph, &states);
        while (reachable.count)
            walk_states(script, &reachable);
    }
    if (!has_states && script->blocks.memory.count)
        space_note(script->memory.space, "its LuaJIT is of a version that we do not know, or corrupt, so the "
                                         "objects of that are counted but lack their holders");
    else if (!script->memory.damage && count_other_states(script) > states.count)
        space_note(script->memory.space,
                   "%s is of a version that we do not know, or keeps its objects in a pool "
                   "of the program's, so they are not named and lack their holders",
                   has_states ? "one of its Lua states" : "its Lua");
    claim_buffers(script->graph, has_states && !script->memory.damage);
}

const struct script_runtime lua_runtime = {"Lua", "[other Lua objects]", sizeof(struct state), find, walk};
