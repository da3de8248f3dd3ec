// How stack frames look on this processor.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

// All that unwinding tracks. `ip` is a return address, which was stored just below `sp`.
struct registers {
    uintptr_t ip, sp, bp;
};

enum { DWARF_BP = 6, DWARF_SP = 7, DWARF_RETURN_ADDRESS = 16 };

enum { SIGNAL_CONTEXT_SIZE = offsetof(ucontext_t, uc_mcontext.fpregs) };

// `context` is the stack pointer in the signal trampoline's frame. The interrupted instruction is
// no return address; one is added so that it is looked up as if it were.
static inline struct registers frames_interrupted_registers(uintptr_t context)
{
    const greg_t *saved = ((const ucontext_t *)context)->uc_mcontext.gregs;
    return (struct registers){(uintptr_t)saved[REG_RIP] + 1, (uintptr_t)saved[REG_RSP],
                              (uintptr_t)saved[REG_RBP]};
}

// The same three in a sample of perf_event_open: PERF_REG_X86_BP, _SP and _IP.
enum { SAMPLED_REGISTERS = 1 << 6 | 1 << 7 | 1 << 8, SAMPLED_REGISTER_COUNT = 3 };

static inline struct registers frames_sampled_registers(const uint64_t values[SAMPLED_REGISTER_COUNT])
{
    return (struct registers){values[2] + 1, values[1], values[0]};
}
