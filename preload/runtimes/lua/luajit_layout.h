// Where LuaJIT 2.1 keeps what. Some offsets depend on GC64 alone, and are checked on a private state;
// those in the global state differ from build to build, and are learnt there.
#pragma once

#include "preload/runtimes/lua/vm.h"

enum { LUAJIT_STRING = 4, LUAJIT_THREAD = 6, LUAJIT_PROTOTYPE, LUAJIT_FUNCTION, LUAJIT_TRACE };
enum { LUAJIT_LUA_FUNCTION, LUAJIT_C_FUNCTION }; // the others are built in
enum { LUAJIT_COMPILER_ON = 0x10, LUAJIT_COMPILING = 0x20 }; // in the dispatch mode
enum { LUAJIT_SLOT = 8, LUAJIT_INSTRUCTION = 4 };

struct luajit_offsets {
    uint8_t reference_size, frame_size, type;
    uint8_t global, base, stack, c_frame, stack_slots; // in a thread
    uint8_t kind, first_instruction; // in a function
    uint8_t code_size, chunk, first_line, line_count, lines, code; // in a prototype
    uint8_t results, thread, instruction, outer; // in a C frame
    uint8_t prototype, start, machine_size, machine_code, number, root; // in a trace
};

ALWAYS_INLINE const struct luajit_offsets *luajit_offsets(bool is_gc64)
{
    // clang-format off
    static const struct luajit_offsets
        gc64 =  {8, 16, 9,  16, 32, 56, 80, 88,  10, 32,  12, 64, 72, 76, 80, 104,   8, 16, 24, 32,
                 64, 72, 84, 88, 104, 108},
        other = {4,  8, 5,   8, 16, 36, 48, 56,   6, 16,   8, 40, 44, 48, 52,  64,  16, 24, 28, 32,
                 48, 52, 60, 64, 80, 84};
    // clang-format on
    return is_gc64 ? &gc64 : &other;
}

struct luajit_layout {
    size_t activity_at, current_at; // vmstate and cur_L
    size_t mode_at; // the dispatch mode; 0 if it was built without a compiler
    size_t segments_at; // the table of light userdata's segments; 0 in builds without one
    _Atomic size_t traces_at; // 0 until a trace has been seen
    size_t string_header, c_frame_size;
    int32_t in_c; // the activity in a C function; anything lower is the VM's own work
    // Where the interpreter goes on after a C function, and after coroutine.resume and a wrapped coroutine.
    uintptr_t after_c_call, after_resume[2];
};

extern struct luajit_layout luajit;

// False if the layout fails a check.
bool luajit_learn(void);
// The trace of that number, which is running on the calling thread; 0 if it fails a check.
uintptr_t luajit_trace(uintptr_t global, uint32_t number);
// The line of the instruction before `next`, which lies in the prototype; 0 if it was stripped.
uint32_t luajit_line(const struct luajit_offsets *at, uintptr_t prototype, uintptr_t next);

ALWAYS_INLINE uintptr_t luajit_reference(const struct luajit_offsets *at, uintptr_t place)
{
    return at->reference_size == 8 ? word_at(place) : u32_at(place);
}

// Above 0, the number of the running trace.
ALWAYS_INLINE int32_t luajit_activity(uintptr_t global)
{
    return (int32_t)u32_at(global + luajit.activity_at);
}

// While a trace runs, this stands for the thread's own base. Otherwise 0.
ALWAYS_INLINE uintptr_t luajit_trace_base(const struct luajit_offsets *at, uintptr_t global)
{
    return luajit_reference(at, global + luajit.current_at + at->reference_size);
}

// A C frame is the interpreter's frame on the native stack.
ALWAYS_INLINE uintptr_t luajit_c_frame(const struct luajit_offsets *at, uintptr_t thread)
{
    return word_at(thread + at->c_frame) & ~(uintptr_t)3;
}

// The interpreter pushes bp first, so its frame ends like any function's.
ALWAYS_INLINE uintptr_t luajit_native_frame(uintptr_t c_frame)
{
    return c_frame + luajit.c_frame_size - 2 * sizeof(uintptr_t);
}

ALWAYS_INLINE uintptr_t luajit_return_place(uintptr_t c_frame)
{
    return c_frame + luajit.c_frame_size - sizeof(uintptr_t);
}

// A frame is known by the slot below its base, which holds the link to its caller.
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

// 0 unless a Lua function runs in the frame.
ALWAYS_INLINE uintptr_t luajit_prototype(const struct luajit_offsets *at, uintptr_t frame)
{
    if (luajit_function_kind(at, frame) != LUAJIT_LUA_FUNCTION)
        return 0;
    return luajit_reference(at, luajit_function(at, frame) + at->first_instruction) - at->code;
}

// LuaJIT knows an instruction by the address of the next.
ALWAYS_INLINE bool luajit_holds(const struct luajit_offsets *at, uintptr_t prototype, uintptr_t next)
{
    return (next - LUAJIT_INSTRUCTION - (prototype + at->code)) / LUAJIT_INSTRUCTION <
           u32_at(prototype + at->code_size);
}

// The caller of a frame whose link is an instruction, in which operand A is the slot of the call.
ALWAYS_INLINE uintptr_t luajit_calling_frame(const struct luajit_offsets *at, uintptr_t frame, uintptr_t link)
{
    return frame - at->frame_size - (uintptr_t)byte_at(link - LUAJIT_INSTRUCTION + 1) * LUAJIT_SLOT;
}
