// Finds the line for which a running JIT trace has called out. A trace keeps no table of lines. But each of
// its snapshots says where its machine code starts, and at which instruction of which inlined calls the
// interpreter would resume. So the call was compiled from a bytecode between two snapshots, and what it
// allocates tells from which one.
#pragma once

#include "preload/runtimes/lua/luajit_layout.h"

enum { LUAJIT_MAX_INLINED = 16 };

// The calls that a trace has entered, outermost first. The first runs in the frame that the trace runs on.
struct luajit_position {
    uintptr_t next[LUAJIT_MAX_INLINED]; // each follows the instruction that is running
    size_t depth;
    bool is_exact; // otherwise the last is one of several lines that may have made the call
};

// Finds the compiler's table of the functions that traces call. The module must be relocated.
void luajit_find_helpers(void);

// Returns the address in the trace to which its present call returns, or 0 if this build's snapshots cannot
// place it. The trace must be running on the calling thread, in that C frame.
uintptr_t luajit_trace_caller(uintptr_t trace, uintptr_t c_frame);

// `caller` is from luajit_trace_caller. Returns false if the snapshots fail a check.
bool luajit_locate(uintptr_t trace, uintptr_t caller, struct luajit_position *position);

// Returns the prototype that holds the instruction before `next`, or 0 if it is a built-in function's.
uintptr_t luajit_prototype_of(uintptr_t next);

// Returns the name by which the instruction before `next` calls a function, or NULL.
const char *luajit_called_name(uintptr_t next);
