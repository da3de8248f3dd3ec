#include "reader/record/faults/sampled_stack.h"

#include "share/util/hash.h"

#include <string.h>

enum { MAX_DEPTH = 2048 };

struct walk {
    struct registers at;
    struct cursor copy;
    uint64_t base; // the address of the copy's first byte
    bool ran_out;
};

static bool read_stack(struct walk *walk, uint64_t address, void *bytes, size_t size)
{
    uint64_t offset = address - walk->base, left = cursor_left(&walk->copy);
    if (offset > left || size > left - offset) {
        walk->ran_out = address >= walk->base;
        return false;
    }
    memcpy(bytes, walk->copy.at + offset, size);
    return true;
}

static bool step(struct walk *walk, unwind_rule rule)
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

uint32_t sampled_stack_identify(struct mapped_files *files, struct registers registers, struct cursor copy,
                                bool is_partial)
{
    uint32_t frames[MAX_DEPTH];
    size_t count = 0;
    struct walk walk = {registers, copy, registers.sp};
    struct call_site site = {0};
    for (bool stepped = true; stepped && walk.at.ip && count < MAX_DEPTH; stepped = step(&walk, site.rule)) {
        site = mapped_files_call_site(files, walk.at.ip);
        frames[count++] = site.frame;
    }
    // Go ends its chains of frame pointers with a null one.
    bool is_whole = !walk.at.ip || rule_kind(site.rule) == RULE_OUTERMOST ||
                    (rule_kind(site.rule) == RULE_GUESSED && !walk.at.bp && count > 1);
    uint32_t stack = is_whole                                             ? STACK_EMPTY
                     : (walk.ran_out && is_partial) || count == MAX_DEPTH ? STACK_CUT
                                                                          : STACK_UNFINISHED;
    while (count--) {
        if (frames[count] != FRAME_NONE)
            stack = catalogue_extend_stack(files->catalogue, stack, hash_pair(stack, frames[count]),
                                           frames[count]);
    }
    return stack;
}
