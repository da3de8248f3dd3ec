// Names the steps of paths: keys, upvalues, locals, frames and modules. All of Lua's text that reaches a
// trace passes through here or through chunks.h.
#pragma once

#include "reader/heap/holders/scripts/lua/walk.h"

enum { LUA_TEXT_SIZE = LONGEST_SCRIPT_NAME + 1 };

// A list is valid until the next is asked for.
struct lua_labels {
    uint32_t count;
    const uint32_t *items;
};

void lua_labels_init(struct lua_walk *walk);
void lua_labels_deinit(struct lua_walk *walk);

// Takes the names and literals of a live prototype. It must have seen all before a key or a module is named.
void lua_note_prototype(struct lua_walk *walk, uint32_t block, bool is_running);

// Returns `[*]` unless the key is a name in the code. `block` is the key's.
uint32_t lua_key_label(struct lua_walk *walk, uint32_t block);

// Whether the keys of a table should be named, as far as they can be.
bool lua_is_record(struct lua_walk *walk, const struct lua_contents *table);

// Returns NO_STEPS unless the code knows the module by this key of package.loaded.
uint32_t lua_module_label(struct lua_walk *walk, struct lua_value key);

// Returns the module or file that the prototype is from.
uint32_t lua_chunk_label(struct lua_walk *walk, uint64_t prototype);

struct lua_labels lua_upvalue_labels(struct lua_walk *walk, uint32_t prototype);

// Returns the frame's label, followed by that of each slot that is an active local. An unnamed one has the
// frame's.
struct lua_labels lua_frame_labels(struct lua_walk *walk, const struct lua_frame *frame);
