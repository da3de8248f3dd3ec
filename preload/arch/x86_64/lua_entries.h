// One allocator function for each Lua state: all that an allocator is told may be equal for two states.
#pragma once

#include <stddef.h>

#define LUA_ENTRY_COUNT 4096
enum { LUA_ENTRY_SIZE = 16 };

// Each jumps to lua_allocate, with its number as a fifth argument.
extern const char lua_entries[LUA_ENTRY_COUNT][LUA_ENTRY_SIZE] __attribute__((visibility("hidden")));

void *lua_allocate(void *data, void *old, size_t old_size, size_t size, unsigned number);
