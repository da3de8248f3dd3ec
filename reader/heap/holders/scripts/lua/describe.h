// Gives each of Lua's objects its type and its labelled edges, and finds the garbage.
#pragma once

#include "reader/heap/holders/scripts/lua/walk.h"

// The roots must have been added.
void lua_describe(struct lua_walk *walk);
