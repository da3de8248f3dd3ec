// The layout of LuaJIT 2.1's structures. Some offsets depend only on GC64, and are checked on a private
// state. Those in the global state differ from build to build, and are learnt from that private state.
#pragma once

#include "preload/runtimes/lua/luajit_bytecode.h"
#include "preload/runtimes/lua/vm.h"

enum { LUAJIT_COMPILER_ON = 0x10, LUAJIT_COMPILING = 0x20 }; // in the dispatch mode

struct luajit_layout {
    size_t activity_at, current_at; // vmstate and cur_L
    size_t mode_at; // the dispatch mode; 0 if it was built without a compiler
    size_t segments_at; // the table of light userdata's segments; 0 in builds without one
    _Atomic size_t traces_at; // 0 until a trace has been seen
    size_t string_header, c_frame_size;
    uint8_t first_header_opcode; // 0 unless the other opcodes are those of luajit_bytecode.h
    int32_t in_c; // the activity in a C function; anything lower is the VM's own work
    // These are the return addresses in the interpreter of a C function, of coroutine.resume and of a wrapped
    // coroutine.
    uintptr_t after_c_call, after_resume[2];
};

extern struct luajit_layout luajit;

// Returns false if the layout fails a check.
bool luajit_learn(void);
// Returns the trace of that number, which is running on the calling thread, or 0 if it fails a check.
uintptr_t luajit_trace(uintptr_t global, uint32_t number);
// Returns the line of the instruction before `next`, which lies in the prototype, or 0 if lines were
// stripped.
uint32_t luajit_line(const struct luajit_offsets *at, uintptr_t prototype, uintptr_t next);

ALWAYS_INLINE uintptr_t luajit_reference(const struct luajit_offsets *at, uintptr_t place)
{
    return at->reference_size == 8 ? word_at(place) : u32_at(place);
}

// Returns LuaJIT's vmstate. A value above 0 is the number of the running trace.
ALWAYS_INLINE int32_t luajit_activity(uintptr_t global)
{
    return (int32_t)u32_at(global + luajit.activity_at);
}

// Returns the base that replaces the thread's own while a trace runs, or else 0.
ALWAYS_INLINE uintptr_t luajit_trace_base(const struct luajit_offsets *at, uintptr_t global)
{
    return luajit_reference(at, global + luajit.current_at + at->reference_size);
}

// A C frame is the interpreter's frame on the native stack.
ALWAYS_INLINE uintptr_t luajit_c_frame(const struct luajit_offsets *at, uintptr_t thread)
{
    return word_at(thread + at->c_frame) & ~(uintptr_t)3;
}

// The frame address from which the unwinder can start.
ALWAYS_INLINE uintptr_t luajit_native_frame(uintptr_t c_frame)
{
    return c_frame + luajit_frame_record_at(luajit.c_frame_size);
}

ALWAYS_INLINE uintptr_t luajit_return_place(uintptr_t c_frame)
{
    return luajit_native_frame(c_frame) + PLATFORM_FRAME_IP * sizeof(uintptr_t);
}

// A frame is identified by the slot below its base, which holds the link to its caller.
ALWAYS_INLINE uintptr_t luajit_link(const struct luajit_offsets *at, uintptr_t frame)
{
    return luajit_reference(at, frame + LUAJIT_SLOT - at->reference_size);
}

ALWAYS_INLINE uintptr_t luajit_function(const struct luajit_offsets *at, uintptr_t frame)
{
    return luajit_reference(at, frame + LUAJIT_SLOT - at->frame_size) & (((uintptr_t)1 << 47) - 1);
}

// A thread, which stands in for the function at the bottom of a stack, counts as a C function.
ALWAYS_INLINE uint8_t luajit_function_kind(const struct luajit_offsets *at, uintptr_t frame)
{
    return byte_at(luajit_function(at, frame) + at->kind);
}

// Returns 0 unless a Lua function runs in the frame.
ALWAYS_INLINE uintptr_t luajit_prototype(const struct luajit_offsets *at, uintptr_t frame)
{
    if (luajit_function_kind(at, frame) != LUAJIT_LUA_FUNCTION)
        return 0;
    return luajit_reference(at, luajit_function(at, frame) + at->first_instruction) - at->code;
}

// LuaJIT identifies an instruction by the address of the next one.
ALWAYS_INLINE bool luajit_holds(const struct luajit_offsets *at, uintptr_t prototype, uintptr_t next)
{
    return (next - LUAJIT_INSTRUCTION - (prototype + at->code)) / LUAJIT_INSTRUCTION <
           u32_at(prototype + at->code_size);
}

// Returns the caller of a frame whose link is an instruction. That instruction's operand A is the slot of the
// call.
ALWAYS_INLINE uintptr_t luajit_calling_frame(const struct luajit_offsets *at, uintptr_t frame, uintptr_t link)
{
    return frame - at->frame_size - (uintptr_t)byte_at(link - LUAJIT_INSTRUCTION + 1) * LUAJIT_SLOT;
}
