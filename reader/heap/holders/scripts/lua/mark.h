// Finds the objects that Lua's collector would keep, and the names in their code. Code that is garbage gives
// no names, since it may be data that was loaded and dropped.
#pragma once

#include "reader/heap/holders/scripts/lua/walk.h"

// Gives the node of each live object its kind.
void lua_mark(struct lua_walk *walk);
