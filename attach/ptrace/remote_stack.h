// Unwinds a stopped thread with libunwind-ptrace.
#pragma once

#include "attach/process/modules.h"
#include "cpu.h"

enum { REMOTE_STACK_MAX_DEPTH = 8192 };

struct remote_stack {
    VECTOR(uint64_t) pcs; // innermost first; each lies inside its instruction
    bool has_signal_frame;
};

// Replaces the content of `stack`, as far as the stack can be followed.
void remote_stack_read(struct remote_stack *stack, struct modules *modules,
                       const struct cpu_registers *registers);
