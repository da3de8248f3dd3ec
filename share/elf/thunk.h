// Works out the jump and the thunk that divert one function to a hook. One file per processor.
#pragma once

#include "share/protocol/library.h"
#include "share/util/error.h"

#include <stddef.h>

// How many bytes past a function's end the planner may look, for padding.
enum { FUNCTION_CODE_SLACK = 32 };

struct function_code {
    uint64_t address;
    size_t size; // the symbol's
    const uint8_t *bytes; // size + FUNCTION_CODE_SLACK of them
};

// The test by which a thunk spares most calls the jumps to the hook and back. All but the last serve
// --sample.
enum bypass {
    BYPASS_NONE,
    // A size that leaves some of the thread's countdown is taken off it. The datum is HOOK_DATA_THREADS.
    BYPASS_MALLOC,
    BYPASS_CALLOC,
    BYPASS_FREE, // a block whose byte in the filter is 0; the datum is HOOK_DATA_FILTER
    BYPASS_EMPTY_REALLOC, // NULL goes to malloc, whose address is the datum
    BYPASS_SYSCALL, // any call of libc's syscall but those that can enter a sandbox
};

struct hook_call {
    uint64_t address;
    unsigned original_argument; // from 0: which argument carries the unhooked function
    // Unless 0, the thunk goes through this, which keeps all registers. A compiler that sees a
    // function's code lets its callers keep values in whatever registers it leaves alone.
    uint64_t guard;
    bool has_datum; // for the guard that fits any function
    uint64_t datum;
    enum bypass bypass; // with a guard, only BYPASS_SYSCALL
};

// Fills in `patch` for a thunk at `thunk`. The error says why the function cannot be patched.
bool thunk_build(struct patch *patch, const struct function_code *function, uint64_t thunk,
                 struct hook_call hook, struct error *error);
