// Records Lua and LuaJIT: script frames, and the objects of each state.
#pragma once

#include "preload/events/runtime.h"

extern const struct runtime lua_runtime;
