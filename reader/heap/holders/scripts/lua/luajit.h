// The layouts of LuaJIT 2.1, with and without GC64.
#pragma once

#include "reader/heap/holders/scripts/lua/objects.h"

// Returns true if the block holds a main thread and its global state, and then fills in the rest of `state`.
// It changes the reader's format.
bool luajit_find_state(struct lua_reader *reader, struct lua_state *state);
