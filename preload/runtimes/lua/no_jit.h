// Turns LuaJIT's compiler off for --no-jit, and on again. That is safe only between two instructions, so
// these functions set a Lua hook, as a signal handler may. Only the thread that uses the state may call them.
#pragma once

#include "preload/runtimes/lua/states.h"

void no_jit_enforce(struct lua_slot *slot);
// Returns true once the state is as the program left it.
bool no_jit_restore(struct lua_slot *slot);
// Notes that the program is calling luaJIT_setmode.
void no_jit_notice_mode(struct lua_slot *slot, int mode);
