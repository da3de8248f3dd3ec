#include "reader/heap/malloc/jemalloc/busy_threads.h"

#include "reader/arch/threads.h"

#include <linux/futex.h>
#include <sys/syscall.h>

static bool has_in_register(const struct thread_registers *thread, uint32_t value)
{
    for (size_t i = 0; i < GENERAL_WORDS; i++) {
        if ((uint32_t)thread->words[i] == value)
            return true;
    }
    return false;
}

static bool may_be_inside(const struct thread_registers *thread)
{
    enum { CONTENDED_MUTEX = 2 };
    int64_t call = thread->syscall;
    // Most threads in this call are idle, and wait for a condition. jemalloc locks and unlocks mutexes.
    if (call == SYS_futex)
        return has_in_register(thread, FUTEX_WAKE_PRIVATE) ||
               (has_in_register(thread, FUTEX_WAIT_PRIVATE) && has_in_register(thread, CONTENDED_MUTEX));
    return call < 0 || call == SYS_brk || call == SYS_mmap || call == SYS_munmap || call == SYS_mprotect ||
           call == SYS_madvise || call == SYS_sched_yield || call == SYS_clock_gettime || call == SYS_getcpu;
}

static void add_thread(struct jemalloc_heap *heap, const struct thread_registers *thread)
{
    struct space *space = heap->space;
    struct byte_source memory = space_bytes(space);
    const struct region *region = space_region(space, thread->sp);
    for (size_t i = 0; i < GENERAL_WORDS; i++)
        vector_push(&heap->busy_words, (struct busy_word){thread->words[i]});
    if (!region)
        return;
    // The thread's cache lies just above its stack, and points to all of its own bins.
    struct range stack = thread_stack(&memory, space->page_size, thread);
    uint64_t end = thread->sp >= stack.start && thread->sp < stack.end ? stack.end : region->end;
    uint64_t start = ROUND_DOWN(thread->sp - MINIMUM(thread->sp, MACHINE_RED_ZONE), WORD_SIZE);
    for (uint64_t at = start; at < MINIMUM(end, thread->sp + FLUSH_FRAMES); at += WORD_SIZE) {
        uint64_t word = space_word(space, at);
        if (word >= JEMALLOC_PAGE && word < SPACE_END)
            vector_push(&heap->busy_words, (struct busy_word){word, at > thread->sp ? at - thread->sp : 1});
    }
}

void busy_threads_find(struct jemalloc_heap *heap)
{
    vector_for_each(thread, &heap->space->threads) {
        if (may_be_inside(thread))
            add_thread(heap, thread);
    }
    vector_sort(&heap->busy_words, compare_starts);
}

bool busy_threads_point_to(const struct jemalloc_heap *heap, uint64_t start, uint64_t size, uint64_t depth)
{
    const struct busy_word *words = heap->busy_words.items;
    size_t count = heap->busy_words.count;
    for (size_t i = count ? count_keys_up_to(words, count, sizeof *words, 0, start - 1) : 0;
         i < count && words[i].value - start < size; i++) {
        if (words[i].depth <= depth)
            return true;
    }
    return false;
}
