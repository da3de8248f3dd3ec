// What the steps of a walk of Lua's objects share. mark.c finds the live objects and the names in their code,
// roots.c decides where paths start, and describe.c gives each object its edges.
#pragma once

#include "reader/heap/holders/scripts/lua/objects.h"

#define LUA_STATE_TYPE "Lua state"
#define LUA_STATE_LABEL "[Lua state]"

// The flags of a node.
enum {
    IS_ROOT = 1 << 0, // it has a name of its own, so no edge leads to it
    IS_STATIC = 1 << 1, // see roots.c
    IS_GARBAGE = 1 << 2,
    IS_CONSTANT = 1 << 3, // of some code
    // It is small and has many holders, so only the first is given, and then it has the second flag too.
    IS_COMMON = 1 << 4,
    HAS_HOLDER = 1 << 5,
    // For a prototype or an upvalue, by functions.
    IS_USED = 1 << 6,
    IS_USED_TWICE = 1 << 7,
    // For a metatable.
    KNOWS_MODE = 1 << 8,
    HAS_WEAK_KEYS = 1 << 9,
    HAS_WEAK_VALUES = 1 << 10,
    IS_MAIN = 1 << 11, // the thread that shares a block with its global state
};

// A node's detail is an upvalue's label, 1 + a string's label as a key, where a prototype's upvalues start in
// `label_lists`, or the number of static upvalues that hold a table or a function.

struct lua_chunk {
    uint32_t file, module; // in `texts`; `module` is the file unless one of package.loaded matches it
};

struct lua_walk {
    struct lua_reader reader;
    struct script_graph *graph;
    struct script_names *names;
    const struct script_files *files;
    VECTOR(struct lua_state) states; // all have the reader's format
    uint32_t types[LUA_KINDS];
    struct {
        uint32_t state, garbage, stack, code, metatable, environment, user_value, upvalue;
    } labels;

    // These belong to chunks.c.
    struct string_pool modules, folders, texts;
    VECTOR(struct lua_chunk) chunks;
    struct id_map chunk_ids;

    // These belong to labels.c.
    struct id_map literals; // the addresses of the strings that the code spells out
    VECTOR(uint32_t) label_lists; // each is its length and then its labels
    struct id_map frame_lists;
    lua_names scratch;
};

static inline struct lua_node *lua_node_of(const struct lua_walk *walk, uint32_t block)
{
    return &walk->reader.nodes[block];
}

// Whether the block is from LuaJIT's allocator, and not known to be an object or a part of one.
static inline bool lua_is_unclaimed(const struct script_graph *graph, uint32_t block)
{
    return graph->flags[block] >> SCRIPT_RUNTIME_SHIFT == graph->runtime >> SCRIPT_RUNTIME_SHIFT &&
           !script_is_claimed(graph, block);
}

// Returns the block of an object that is known to be alive, or ID_NONE.
static inline uint32_t lua_live_block(const struct lua_walk *walk, struct lua_value value)
{
    uint32_t block = value.kind >= LUA_STRING ? script_block(walk->graph, value.address) : ID_NONE;
    return block != ID_NONE && lua_node_of(walk, block)->kind == value.kind &&
                   !(lua_node_of(walk, block)->flags & IS_GARBAGE)
               ? block
               : ID_NONE;
}
