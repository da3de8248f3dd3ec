// On x86-64, glibc's struct pthread is at the thread pointer, at the top of the thread's stack, and
// the static thread-local data is just below it.
#include "reader/heap/scan/stacks.h"

enum { CONTROL_WORDS = 2304 / WORD_SIZE, CONTROL_ALIGNMENT = 64, TLS_TABLE = 1, SELF = 2 };

struct stack_block {
    uint64_t start, size, guard_size;
};

// The three follow one another in struct pthread, at a place that differs between versions.
static bool read_stack_block(struct space *space, uint64_t control, struct stack_block *block)
{
    uint64_t words[CONTROL_WORDS];
    if (space_word(space, control) != control)
        return false;
    space_read(space, control, words, sizeof words);
    for (size_t i = SELF + 1; i + 2 < CONTROL_WORDS && words[SELF] == control; i++) {
        *block = (struct stack_block){words[i], words[i + 1], words[i + 2]};
        if (block->start && block->start < control && block->size < SPACE_END &&
            block->start + block->size - control - 1 < 2 * (uint64_t)MACHINE_PAGE_SIZE &&
            block->guard_size < control - block->start && block->guard_size % MACHINE_PAGE_SIZE == 0)
            return true;
    }
    return false;
}

// The table has an entry of two words for each module, after one with their count and one more.
static uint64_t thread_local_start(struct space *space, const struct thread_registers *thread)
{
    enum { ENTRY_SIZE = 2 * WORD_SIZE, MOST_MODULES = 1024 };
    uint64_t start = thread->thread_pointer,
             table = space_word(space, start + (uint64_t)TLS_TABLE * WORD_SIZE);
    uint64_t count = MINIMUM(space_word(space, table - ENTRY_SIZE), MOST_MODULES);
    for (uint64_t i = 1; i <= count; i++) {
        uint64_t data = space_word(space, table + i * ENTRY_SIZE);
        start = data > thread->sp && data < start ? data : start;
    }
    return start;
}

// A signal handler or coroutine may run on an array in one of the thread's own frames. The frames
// below that are then alive, and a stack_t above says so.
static bool runs_on_inner_stack(struct space *space, uint64_t sp, struct span stack)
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

static void add_thread(struct space *space, const struct thread_registers *thread, span_list *live,
                       span_list *stale)
{
    const struct region *region = space_region(space, thread->sp);
    struct stack_block block;
    struct span stack = {0};
    if (region && region->flags & REGION_MAIN_STACK)
        stack = (struct span){region->start, region->end};
    else if (read_stack_block(space, thread->thread_pointer, &block))
        stack = (struct span){block.start, thread_local_start(space, thread)};
    spans_add(live, stack.start, stack.end);
    if (thread->sp >= stack.start + MACHINE_RED_ZONE && thread->sp < stack.end &&
        !runs_on_inner_stack(space, thread->sp, stack))
        spans_add(stale, stack.start, thread->sp - MACHINE_RED_ZONE);
}

static bool is_in_use(const struct space *space, const struct region *region)
{
    vector_for_each(thread, &space->threads) {
        if (!thread->thread_pointer || thread->thread_pointer - region->start < region->end - region->start ||
            thread->sp - region->start < region->end - region->start)
            return true;
    }
    return false;
}

// Only a stack that glibc mapped itself has a guard. Its struct pthread still holds blocks.
static void add_if_ended(struct space *space, const struct region *region, span_list *stale)
{
    struct stack_block block;
    for (uint64_t control = region->end - MACHINE_PAGE_SIZE; control < region->end;
         control += CONTROL_ALIGNMENT) {
        if (read_stack_block(space, control, &block) && block.guard_size &&
            block.start + block.guard_size == region->start && !is_in_use(space, region))
            spans_add(stale, region->start, control);
    }
}

void stacks_find(struct space *space, span_list *live, span_list *stale)
{
    vector_for_each(thread, &space->threads)
        add_thread(space, thread, live, stale);
    vector_for_each(region, &space->regions) {
        if (region->flags & REGION_MAIN_STACK)
            spans_add(live, region->start, region->end);
        else if (region_is_anonymous_data(region) && !space->lacks_roots)
            add_if_ended(space, region, stale);
    }
}
