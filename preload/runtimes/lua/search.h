// Finds the states that were already running when the recording began; the others come through the
// hooked functions. A running state has left its address on a native stack, so no heap is scanned.
#pragma once

#include "preload/runtimes/lua/states.h"

void lua_search_own_stack(struct recorder *recorder, uintptr_t stack_pointer);

// For LuaJIT, whose threads may never call anything that we have hooked. The list ends with a 0.
void lua_search_other_stacks(struct recorder *recorder, const uint64_t *stack_pointers, size_t count);

// For a LuaJIT whose host has told us of the thread.
void lua_search_consider(struct recorder *recorder, uintptr_t thread);

// Holds lua_close back while another thread may be about to wrap the state.
void lua_search_await_end(void);
