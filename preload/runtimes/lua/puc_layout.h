// The layout of the reference implementation of Lua, from 5.1 on, as learnt from a private state.
#pragma once

#include "preload/runtimes/lua/vm.h"

enum { PUC_TYPE_AT = 8, PUC_THREAD = 8, PUC_THREAD_WORDS = 24 };

struct puc_layout {
    size_t error_jump_at; // errorJmp, which points into the native stack while the thread runs
    size_t line_at; // in lua_Debug; the function's first line follows
    bool has_numbered_frames; // true in 5.1; later versions link their frames
    size_t caller_at; // in a frame
    size_t base_frame_at, stack_at; // in a thread
    // These are a C function's return addresses in the interpreter, after a plain call and after a tail call.
    uintptr_t after_c_call[2];
};

extern struct puc_layout puc;

// Returns false if the layout fails a check.
bool puc_learn(void);

// Returns lua_Debug's private field, which is a frame's number or address.
static inline uintptr_t puc_frame_of(const union lua_record *record)
{
    return puc.has_numbered_frames ? (uint32_t)record->ints[lua_vm.frame_at / 4]
                                   : record->words[lua_vm.frame_at / 8];
}
