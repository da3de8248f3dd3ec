// Finds the states that were already running when the recording began; the others come through the
// hooked functions. A running state has left its address on a native stack, so no heap is scanned.
#pragma once

#include "preload/runtimes/lua/states.h"

// Searches the calling thread's stack from `stack_pointer` outwards. For LuaJIT it also searches the other
// threads' stacks during an attach, and wraps the state of `known_thread` unless that is 0.
void lua_search(struct recorder *recorder, uintptr_t stack_pointer, bool is_attaching,
                uintptr_t known_thread);

// Delays lua_close while another thread may be about to wrap the state.
void lua_search_await_end(void);
