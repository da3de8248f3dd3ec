// What both the tracking library and the reader know of LuaJIT 2.1: the offsets that depend only on GC64, and
// the opcodes.
#pragma once

#include "luajit_frame.h"
#include "share/util/compiler.h"

#include <stdbool.h>

// The types of objects.
enum {
    LUAJIT_STRING = 4,
    LUAJIT_UPVALUE,
    LUAJIT_THREAD,
    LUAJIT_PROTOTYPE,
    LUAJIT_FUNCTION,
    LUAJIT_TRACE,
    LUAJIT_CDATA,
    LUAJIT_TABLE,
    LUAJIT_USERDATA,
};

enum { LUAJIT_LUA_FUNCTION, LUAJIT_C_FUNCTION }; // other kinds are built-in functions
enum { LUAJIT_SLOT = 8 };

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
        gc64 =  {8, 16, 9,  16, 32, 56, 80, 88,  10, 32,  12, 64, 72, 76, 80, 104,   LUAJIT_C_FRAME_GC64,
                 64, 72, 84, 88, 104, 108},
        other = {4,  8, 5,   8, 16, 36, 48, 56,   6, 16,   8, 40, 44, 48, 52,  64,   LUAJIT_C_FRAME_OTHER,
                 48, 52, 60, 64, 80, 84};
    // clang-format on
    return is_gc64 ? &gc64 : &other;
}

// A frame's link is the caller's next instruction, or one of these plus the distance to the caller.
enum { LINK_FROM_C = 1, LINK_CONTINUATION, LINK_VARARG, LINK_KIND = 7 };

enum { LUAJIT_INSTRUCTION = 4 };

// These are LuaJIT's own names. Comparisons come first, then tests, and a jump follows each of them.
enum {
    OP_ISNEP = 11,
    OP_ISF = 15,
    OP_CAT = 38,
    OP_UGET = 45,
    OP_UCLO = 50,
    OP_TNEW = 52,
    OP_TDUP,
    OP_GGET,
    OP_GSET,
    OP_TGETS = 57,
    OP_TSETV = 60,
    OP_TSETS,
    OP_TSETR = 64,
    OP_CALLM,
    OP_CALL,
    OP_CALLMT,
    OP_CALLT,
    OP_ITERC,
    OP_ISNEXT = 72,
    OP_RETM,
    OP_RET0 = 75,
    OP_RET1,
    OP_FORI,
    OP_JFORI,
    OP_FORL,
    OP_JITERL = 84,
    OP_JMP = 88,
};
