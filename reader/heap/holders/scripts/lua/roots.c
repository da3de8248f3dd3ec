// A module keeps its state in its file's locals, which outlive the file's chunk as upvalues. They are best
// named as C's static variables are, since it is chance which function a path would take to them. So a
// function is static if a few names lead to it from a root, and it is the only one of its prototype. Its
// upvalues are then roots, and its code counts under its module.
#include "reader/heap/holders/scripts/lua/roots.h"

#include "reader/heap/holders/scripts/lua/labels.h"
#include "reader/heap/holders/scripts/lua/tables.h"

enum { MOST_NAMES = 3 };

struct candidate {
    uint32_t block, names; // by which it was reached from a root
};

struct search {
    struct lua_walk *walk;
    VECTOR(struct candidate) queue;
};

static void consider(struct search *search, uint32_t block, uint32_t names)
{
    if (block == ID_NONE)
        return;
    struct lua_node *node = lua_node_of(search->walk, block);
    if (node->flags & IS_STATIC || (node->kind == LUA_TABLE && names == MOST_NAMES))
        return;
    if (node->kind == LUA_TABLE || node->kind == LUA_FUNCTION || node->kind == LUA_UPVALUE) {
        node->flags |= IS_STATIC;
        vector_push(&search->queue, (struct candidate){block, names});
    }
}

static void add_root(struct search *search, uint32_t block, uint32_t label)
{
    if (block == ID_NONE || lua_node_of(search->walk, block)->flags & IS_ROOT)
        return;
    lua_node_of(search->walk, block)->flags |= IS_ROOT;
    script_hold(search->walk->graph, SCRIPT_ROOT, block, label, HOLD_STRONG);
    consider(search, block, 0);
}

static void search_table(struct search *search, const struct lua_contents *table, struct candidate candidate)
{
    struct lua_walk *walk = search->walk;
    vector_for_each(metatable, &table->references)
        consider(search, lua_live_block(walk, metatable->value), candidate.names + 1);
    const struct lua_contents copy = *table;
    if ((!(lua_node_of(walk, candidate.block)->flags & IS_ROOT) && !lua_is_record(walk, table)) ||
        lua_table_mode(walk))
        return;
    for (uint64_t i = copy.array_size; i < lua_entry_count(&copy); i++) {
        struct lua_value key, value = walk->reader.format->entry(&walk->reader, &copy, i, &key);
        if ((value.kind == LUA_TABLE || value.kind == LUA_FUNCTION) &&
            lua_key_label(walk, lua_live_block(walk, key)) != walk->graph->elements)
            consider(search, lua_live_block(walk, value), candidate.names + 1);
    }
}

static void search_function(struct search *search, const struct lua_contents *function, uint32_t block)
{
    struct lua_walk *walk = search->walk;
    uint32_t chunk = NO_STEPS;
    bool is_bare = true;
    vector_for_each(reference, &function->references) {
        uint32_t target = lua_live_block(walk, reference->value);
        is_bare &= reference->role != ROLE_PROTOTYPE &&
                   (reference->role != ROLE_C_UPVALUE || reference->value.kind <= LUA_STRING ||
                    reference->value.kind == LUA_FUNCTION);
        if (target == ID_NONE)
            continue;
        struct lua_node *node = lua_node_of(walk, target);
        if (reference->role == ROLE_PROTOTYPE && !(node->flags & IS_USED_TWICE)) {
            chunk = lua_chunk_label(walk, reference->value.address);
            uint32_t code = steps_join(&walk->graph->steps, chunk, walk->labels.code);
            add_root(search, block, code);
            add_root(search, target, code);
        } else if (reference->role == ROLE_UPVALUE && chunk) {
            add_root(search, target, steps_join(&walk->graph->steps, chunk, node->detail));
        }
    }
    // Many modules keep the same built-in function in a local.
    lua_node_of(walk, block)->flags |= is_bare ? IS_COMMON : 0;
}

static void search_upvalue(struct search *search, struct lua_value value)
{
    uint32_t block = lua_live_block(search->walk, value);
    if (block != ID_NONE && (value.kind == LUA_TABLE || value.kind == LUA_FUNCTION))
        lua_node_of(search->walk, block)->detail++;
    consider(search, block, 0);
}

static void add_modules(struct search *search, uint32_t registry)
{
    struct lua_walk *walk = search->walk;
    struct lua_value table = lua_field(walk, registry, "_LOADED");
    uint32_t loaded = table.kind == LUA_TABLE ? lua_live_block(walk, table) : ID_NONE;
    if (loaded == ID_NONE)
        return;
    add_root(search, loaded, script_label(walk->graph, NO_STEPS, "package.loaded"));
    const struct lua_contents *modules = lua_read_object(&walk->reader, loaded);
    for (uint64_t i = modules->array_size; i < lua_entry_count(modules); i++) {
        struct lua_value key, value = walk->reader.format->entry(&walk->reader, modules, i, &key);
        uint32_t label = value.kind > LUA_STRING ? lua_module_label(walk, key) : NO_STEPS;
        // A module that has been required is code, whether or not it can be named.
        if (label)
            add_root(search, lua_live_block(walk, value), label);
        else
            consider(search, lua_live_block(walk, value), 1);
    }
}

static void add_state(struct search *search, const struct lua_state *state)
{
    struct lua_walk *walk = search->walk;
    struct script_graph *graph = walk->graph;
    uint32_t registry = ID_NONE;
    script_hold(graph, SCRIPT_ROOT, state->block, walk->labels.state, HOLD_INDIRECT);
    const struct lua_contents *contents = lua_read_state(&walk->reader, state);
    vector_for_each(reference, &contents->references) {
        uint32_t block = lua_live_block(walk, reference->value);
        if (reference->role == ROLE_GLOBALS) {
            add_root(search, block, script_label(graph, NO_STEPS, "_G"));
        } else if (reference->role == ROLE_REGISTRY && block != ID_NONE) {
            registry = block;
            lua_node_of(walk, block)->flags |= IS_ROOT;
            script_hold(graph, SCRIPT_ROOT, block, script_label(graph, NO_STEPS, "[registry]"), HOLD_LOCAL);
        } else if (reference->role == ROLE_INTERNAL && reference->value.kind == LUA_TRACE) {
            script_hold(graph, SCRIPT_ROOT, block, script_label(graph, NO_STEPS, "[JIT traces]"),
                        HOLD_INDIRECT);
        } else if (reference->role == ROLE_INTERNAL && block != ID_NONE) {
            lua_node_of(walk, block)->flags |= reference->value.kind == LUA_STRING ? IS_ROOT : 0;
            script_hold(graph, state->block, block, NO_STEPS, HOLD_INDIRECT);
        }
    }
    add_modules(search, registry);
}

void lua_add_roots(struct lua_walk *walk)
{
    struct search search = {walk};
    vector_for_each(state, &walk->states)
        add_state(&search, state);
    for (size_t done = 0; done < search.queue.count && walk->reader.memory->budget; done++) {
        struct candidate candidate = search.queue.items[done];
        const struct lua_contents *contents = lua_read_object(&walk->reader, candidate.block);
        enum lua_kind kind = lua_node_of(walk, candidate.block)->kind;
        if (kind == LUA_TABLE)
            search_table(&search, contents, candidate);
        else if (kind == LUA_FUNCTION)
            search_function(&search, contents, candidate.block);
        else
            search_upvalue(&search, contents->references.items->value);
    }
    vector_deinit(&search.queue);
}
