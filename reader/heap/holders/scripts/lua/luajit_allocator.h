// Reads the memory of LuaJIT's own allocator, which descends from dlmalloc. Each state has one.
#pragma once

#include "reader/heap/holders/scripts/runtime.h"

// Adds its memory and its blocks to the script's. `heap` tells which memory is malloc's.
void luajit_add_blocks(struct script_heap *script, const struct heap *heap);
