// Provides a separate allocator function for each Lua state. An allocator's arguments can be the same for two
// states, so only the function that was called tells them apart.
#pragma once

#include <stddef.h>

#define LUA_ENTRY_COUNT 4096
enum { LUA_ENTRY_SIZE = 16 };

// Each entry jumps to lua_allocate with its own number as a fifth argument.
extern const char lua_entries[LUA_ENTRY_COUNT][LUA_ENTRY_SIZE] __attribute__((visibility("hidden")));

void *lua_allocate(void *data, void *old, size_t old_size, size_t size, unsigned number);
