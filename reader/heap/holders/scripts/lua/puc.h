// The layouts of Lua 5.1 to 5.5, which is called PUC Lua where it must be told from LuaJIT.
#pragma once

#include "reader/heap/holders/scripts/lua/objects.h"

// Returns true if the block holds a main thread and its global state, and then fills in the rest of `state`.
// It changes the reader's format.
bool puc_find_state(struct lua_reader *reader, struct lua_state *state);
