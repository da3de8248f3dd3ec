// Unwinds a stopped thread with libunwind-ptrace.
#pragma once

#include "attach/process/modules.h"
#include "cpu.h"

enum { REMOTE_STACK_MAX_DEPTH = 8192 };

struct remote_stack {
    VECTOR(uint64_t) pcs; // innermost first; each points inside its instruction
    size_t signal_frame_count;
    size_t signal_frame; // the index of the last one
    bool changes_stacks; // a handler runs on an alternate stack
};

// Replaces the content of `stack` with as many frames as can be unwound.
void remote_stack_read(struct remote_stack *stack, struct modules *modules,
                       const struct cpu_registers *registers);
