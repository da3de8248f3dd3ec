#include "reader/heap/scan/stacks.h"

#include "reader/arch/stack_walk.h"
#include "reader/arch/threads.h"
#include "reader/heap/control_blocks.h"
#include "reader/heap/modules.h"

// A deep recursion, and threads that do the same work, need the same few rules again and again.
struct rule_cache {
    struct cached_rule {
        uint64_t return_address;
        unwind_rule rule;
    } entries[251];
};

static unwind_rule callers_rule(struct rule_cache *cache, struct space *space, uint64_t return_address)
{
    struct cached_rule *entry = &cache->entries[return_address % LENGTH(cache->entries)];
    if (entry->return_address != return_address)
        *entry = (struct cached_rule){return_address, module_unwind_rule(space, return_address - 1)};
    return return_address ? entry->rule : rule_guessed();
}

// A signal handler or a coroutine may run on an array in one of the thread's own frames, and the frames below
// the stack pointer are then still live. That is ruled out only if the unwind data leads to the thread's
// first frame. A coroutine may have a first frame too, but then the thread's is further up.
static bool unwinds_to_first_frame(struct rule_cache *cache, struct space *space,
                                   const struct thread_registers *thread, struct range stack)
{
    enum { DEEPEST = 64 << 20 };
    size_t size = stack.end - thread->sp;
    if (size > DEEPEST)
        return false;
    AUTO_FREE uint8_t *copy = must_calloc(size, 1);
    space_read(space, thread->sp, copy, size);
    struct stack_walk walk = {thread_frame_registers(thread), cursor_over(copy, size), thread->sp};
    unwind_rule rule;
    while (rule_kind(rule = callers_rule(cache, space, walk.at.ip)) != RULE_OUTERMOST) {
        uint64_t sp = walk.at.sp;
        if (rule_kind(rule) == RULE_GUESSED || !stack_walk_step(&walk, rule) || walk.at.sp <= sp)
            return false;
    }
    for (uint64_t at = ROUND_UP(walk.at.sp, WORD_SIZE); at < stack.end; at += WORD_SIZE) {
        uint64_t word = space_word(space, at);
        if (module_is_code(space, word) && rule_kind(callers_rule(cache, space, word)) == RULE_OUTERMOST)
            return false;
    }
    return true;
}

static void add_thread(struct rule_cache *cache, struct space *space, const struct thread_registers *thread,
                       range_list *live, range_list *stale)
{
    const struct region *region = space_region(space, thread->sp);
    struct byte_source memory = space_bytes(space);
    struct range stack = region && region->flags & REGION_MAIN_STACK
                             ? (struct range){region->start, region->end}
                             : thread_stack(&memory, space->page_size, thread);
    ranges_add(live, stack.start, stack.end);
    if (thread->sp >= stack.start + MACHINE_RED_ZONE && thread->sp < stack.end &&
        unwinds_to_first_frame(cache, space, thread, stack))
        ranges_add(stale, stack.start, thread->sp - MACHINE_RED_ZONE);
}

static bool is_in_use(const struct space *space, const struct stack_block *stack)
{
    vector_for_each(thread, &space->threads) {
        if (!thread->thread_pointer || thread->thread_pointer - stack->start < stack->size ||
            thread->sp - stack->start < stack->size)
            return true;
    }
    return false;
}

// glibc keeps the stacks of ended threads for reuse. Their control blocks still point to live blocks. A stack
// without a guard may be the program's own memory, which it can use for anything once the thread is joined.
static void add_if_ended(struct space *space, uint64_t control, range_list *stale)
{
    struct byte_source memory = space_bytes(space);
    struct stack_block stack;
    if (thread_stack_block(&memory, space->page_size, control, &stack) &&
        (stack.guard_size || control_block_is_listed(space, control)) && !is_in_use(space, &stack))
        ranges_add(stale, stack.start, control);
}

void stacks_find(struct space *space, range_list *live, range_list *stale)
{
    struct rule_cache cache = {0};
    vector_for_each(thread, &space->threads)
        add_thread(&cache, space, thread, live, stale);
    vector_for_each(region, &space->regions) {
        if (region->flags & REGION_MAIN_STACK)
            ranges_add(live, region->start, region->end);
    }
    if (space->lacks_roots)
        return;
    AUTO(control_blocks) controls;
    control_blocks_init(&controls, space);
    vector_for_each(control, &controls.addresses)
        add_if_ended(space, *control, stale);
}
