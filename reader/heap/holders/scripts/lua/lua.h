// The heaps of Lua 5.1 to 5.5 and of LuaJIT.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"

extern const struct script_runtime lua_runtime;

bool lua_has_luajit(struct space *space);
