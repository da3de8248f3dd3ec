// Lua's part of a thread's state.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// A call of the wrapper.
struct lua_request {
    struct lua_slot *slot; // NULL once it has returned
    uintptr_t old_block, frame;
    bool is_free;
    bool is_forwarded; // to the real allocator, which may call malloc or mmap
    uintptr_t thread; // that is running, where the wrapper knows it
    uint64_t summary; // of its frames, once they are walked
};

// What a native thread knows.
struct lua_user {
    struct lua_request request; // not on the stack, since an allocator may leave by longjmp
    struct lua_slot *recent[2]; // the last one first; either may have been closed, or gone to another thread
    struct lua_slot *walked;
    uint64_t searched_session;
};
