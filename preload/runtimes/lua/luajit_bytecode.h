// Decodes the instructions of LuaJIT 2.1. Each is identified by its address.
#pragma once

#include "preload/base/memory.h"
#include "share/protocol/runtimes/luajit.h"

// Functions' headers have the highest opcodes, and this many of those are for Lua functions.
enum { LUA_HEADER_OPCODES = 6 };

static inline uint8_t opcode_at(uintptr_t instruction)
{
    return (uint8_t)u32_at(instruction);
}

static inline uint8_t operand_a(uintptr_t instruction)
{
    return (uint8_t)(u32_at(instruction) >> 8);
}

static inline uint8_t operand_c(uintptr_t instruction)
{
    return (uint8_t)(u32_at(instruction) >> 16);
}

static inline uint16_t operand_d(uintptr_t instruction)
{
    return (uint16_t)(u32_at(instruction) >> 16);
}

static inline uintptr_t jump_target(uintptr_t instruction)
{
    enum { BIAS = 0x8000 };
    return instruction + (1 + (uintptr_t)operand_d(instruction) - BIAS) * LUAJIT_INSTRUCTION;
}

static inline bool leaves_function(uint8_t opcode)
{
    return opcode == OP_CALLMT || opcode == OP_CALLT || (opcode >= OP_RETM && opcode <= OP_RET1);
}

static inline bool ends_loop(uint8_t opcode)
{
    return opcode >= OP_FORL && opcode <= OP_JITERL;
}
