// The layout of the frame that LuaJIT's interpreter keeps on the native stack, which LuaJIT calls a C frame.
#pragma once

#include <stddef.h>
#include <stdint.h>

// The offsets of the result count, the thread, the saved instruction and the enclosing C frame.
#define LUAJIT_C_FRAME_GC64 8, 16, 24, 32
#define LUAJIT_C_FRAME_OTHER 16, 24, 28, 32

enum { LUAJIT_C_FRAME_MIN_SIZE = 64, LUAJIT_C_FRAME_MAX_SIZE = 128 };

// Where a C frame of this size holds its caller's frame pointer, which the return address follows.
static inline size_t luajit_frame_record_at(size_t c_frame_size)
{
    return c_frame_size - 2 * sizeof(uintptr_t);
}

// Where a function that a trace has called finds its return address. Below the C frame lie two saved
// registers and the trace's own stack.
static inline uintptr_t luajit_trace_return_place(uintptr_t c_frame, size_t trace_stack_size)
{
    return c_frame - 2 * sizeof(uintptr_t) - trace_stack_size - sizeof(uintptr_t);
}

enum { LUAJIT_CALL_SIZE = 5 };

// Returns the function that a direct call before this address calls, or 0. Traces call the VM only that way.
static inline uintptr_t luajit_callee(uintptr_t return_address)
{
    const uint8_t *call = (const uint8_t *)return_address - LUAJIT_CALL_SIZE;
    int32_t distance;
    __builtin_memcpy(&distance, call + 1, sizeof distance);
    return *call == 0xe8 ? return_address + (uintptr_t)(intptr_t)distance : 0;
}
