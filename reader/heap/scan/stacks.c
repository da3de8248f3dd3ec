#include "reader/heap/scan/stacks.h"

#include "reader/arch/threads.h"
#include "reader/heap/control_blocks.h"

// A signal handler or coroutine may run on an array in one of the thread's own frames. The frames below the
// stack pointer are then still live. A stack_t further up reveals this case.
static bool runs_on_inner_stack(struct space *space, uint64_t sp, struct range stack)
{
    enum { SMALLEST_STACK = 2048, REACH = 1 << 20 };
    for (uint64_t at = ROUND_UP(sp, WORD_SIZE); at < MINIMUM(stack.end, sp + REACH); at += WORD_SIZE) {
        uint64_t start = space_word(space, at);
        if (start < stack.start || start > sp)
            continue;
        uint64_t size = space_word(space, at + 2 * (uint64_t)WORD_SIZE);
        if (size >= SMALLEST_STACK && size > sp - start && size <= stack.end - start)
            return true;
    }
    return false;
}

static void add_thread(struct space *space, const struct thread_registers *thread, range_list *live,
                       range_list *stale)
{
    const struct region *region = space_region(space, thread->sp);
    struct byte_source memory = space_bytes(space);
    struct range stack = region && region->flags & REGION_MAIN_STACK
                             ? (struct range){region->start, region->end}
                             : thread_stack(&memory, space->page_size, thread);
    ranges_add(live, stack.start, stack.end);
    if (thread->sp >= stack.start + MACHINE_RED_ZONE && thread->sp < stack.end &&
        !runs_on_inner_stack(space, thread->sp, stack))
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
    vector_for_each(thread, &space->threads)
        add_thread(space, thread, live, stale);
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
