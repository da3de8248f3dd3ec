// The layout of stack frames on x86-64, for the unwinders.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

// These are all the registers that unwinding tracks. `ip` is a return address, which was stored just below
// `sp`.
struct registers {
    uintptr_t ip, sp, bp;
};

enum { DWARF_BP = 6, DWARF_SP = 7, DWARF_RETURN_ADDRESS = 16 };

enum {
    // A call stores its return address this many bytes below the caller's stack pointer, which is the CFA.
    RETURN_ADDRESS_DEPTH = 8,
    // A function with a frame pointer stores its caller's this many bytes below the CFA, and points there.
    FRAME_POINTER_DEPTH = 16,
};

enum { SIGNAL_CONTEXT_SIZE = offsetof(ucontext_t, uc_mcontext.fpregs) };

// `context` is the stack pointer in the signal trampoline's frame. The interrupted instruction is not a
// return address, so 1 is added to have it looked up like one.
static inline struct registers frames_interrupted_registers(uintptr_t context)
{
    const greg_t *saved = ((const ucontext_t *)context)->uc_mcontext.gregs;
    return (struct registers){(uintptr_t)saved[REG_RIP] + 1, (uintptr_t)saved[REG_RSP],
                              (uintptr_t)saved[REG_RBP]};
}

// These select the same three registers in a perf_event_open sample: PERF_REG_X86_BP, _SP and _IP.
enum { SAMPLED_REGISTERS = 1 << 6 | 1 << 7 | 1 << 8, SAMPLED_REGISTER_COUNT = 3 };

static inline struct registers frames_sampled_registers(const uint64_t values[SAMPLED_REGISTER_COUNT])
{
    return (struct registers){values[2] + 1, values[1], values[0]};
}
