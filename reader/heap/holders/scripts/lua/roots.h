// Starts paths at the globals, the modules, the variables of a module's file, and each state's own tables.
#pragma once

#include "reader/heap/holders/scripts/lua/walk.h"

// The objects must have been marked. The main threads' frames are left to describe.c.
void lua_add_roots(struct lua_walk *walk);
