#include "reader/arch/stack_walk.h"

#include <string.h>

struct stack_walk stack_walk_start(const uint64_t registers[SAMPLED_REGISTER_COUNT], struct cursor copy)
{
    struct registers at = frames_sampled_registers(registers);
    return (struct stack_walk){at, copy, at.sp};
}

bool stack_walk_has_frame_pointer(const struct stack_walk *walk)
{
    return walk->at.bp != 0;
}

static bool read_stack(struct stack_walk *walk, uint64_t address, void *bytes, size_t size)
{
    uint64_t offset = address - walk->base, left = cursor_left(&walk->copy);
    if (offset > left || size > left - offset) {
        walk->ran_out = address >= walk->base;
        return false;
    }
    memcpy(bytes, walk->copy.at + offset, size);
    return true;
}

bool stack_walk_step(struct stack_walk *walk, unwind_rule rule)
{
    struct registers *at = &walk->at;
    enum rule_kind kind = rule_kind(rule);
    uint64_t caller_sp = (kind == RULE_FROM_SP ? at->sp : at->bp) + rule_offset(rule);
    if (kind == RULE_OUTERMOST || kind == RULE_UNSUPPORTED)
        return false;
    if (kind == RULE_SIGNAL) {
        ucontext_t context;
        bool is_read = read_stack(walk, at->sp, &context, SIGNAL_CONTEXT_SIZE);
        *at = is_read ? frames_interrupted_registers((uintptr_t)&context) : *at;
        return is_read;
    }
    if (kind == RULE_REALIGNED &&
        (!read_stack(walk, at->bp - rule_offset(rule), &caller_sp, sizeof caller_sp) ||
         !read_stack(walk, at->bp, &at->bp, sizeof at->bp)))
        return false;
    if (caller_sp <= at->sp || !read_stack(walk, caller_sp - 8, &at->ip, sizeof at->ip))
        return false;
    // In an epilogue the slot lies below the stack pointer, and bp has its value back already.
    if (rule_bp_depth(rule) && caller_sp - rule_bp_depth(rule) >= at->sp)
        read_stack(walk, caller_sp - rule_bp_depth(rule), &at->bp, sizeof at->bp);
    at->sp = caller_sp;
    return true;
}
