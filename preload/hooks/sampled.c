#include "preload/hooks/sampled.h"

#include "preload/events/sampling.h"
#include "preload/events/thread.h"

// Nothing is recorded inside another hook. The bytes are still counted, or the next block would be more
// likely to be sampled.
static void count_if_nested(uint64_t size)
{
    struct thread_state *self = thread_table_find();
    if (self && self->busy && sampling_is_on())
        sampling_choose_slowly(self, size);
}

uintptr_t hook_sampled_libc_malloc(uintptr_t size, uintptr_t b, uintptr_t c, uintptr_t d,
                                   original_function *original)
{
    count_if_nested(size);
    return hook_malloc(size, b, c, d, original);
}

uintptr_t hook_sampled_libc_calloc(uintptr_t count, uintptr_t size, uintptr_t c, uintptr_t d,
                                   original_function *original)
{
    count_if_nested(count * size);
    return hook_calloc(count, size, c, d, original);
}

__attribute__((noinline)) static uintptr_t realloc_slowly(uintptr_t old, uintptr_t size, uintptr_t c,
                                                          uintptr_t d, original_function *original)
{
    count_if_nested(size);
    return hook_realloc(old, size, c, d, original);
}

uintptr_t hook_sampled_libc_realloc(uintptr_t old, uintptr_t size, uintptr_t c, uintptr_t d,
                                    original_function *original)
{
    struct thread_state *self = thread_table_find();
    if (unlikely(!self) || sampling_may_have(HEAP_SAMPLES, old) || sampling_may_choose(self, size))
        return realloc_slowly(old, size, c, d, original);
    return original(old, size, c, d);
}

// Whether the thread may count its bytes here: it is in no other hook, and has begun to sample.
ALWAYS_INLINE bool is_outermost(const struct thread_state *self)
{
    return likely(self && !self->busy &&
                  atomic_load_explicit(&recording.session_id, memory_order_relaxed) == self->session_id);
}

// The thread is marked busy, since the allocator may call another of its functions, whose hook must not count
// the bytes again.
ALWAYS_INLINE uintptr_t pass_marked(struct thread_state *self, uintptr_t a, uintptr_t b, uintptr_t c,
                                    uintptr_t d, original_function *original)
{
    thread_set_busy(self, THIS_FRAME());
    uintptr_t block = original(a, b, c, d);
    thread_note_block(self, block);
    thread_set_busy(self, 0);
    return block;
}

uintptr_t hook_sampled_malloc(uintptr_t size, uintptr_t b, uintptr_t c, uintptr_t d,
                              original_function *original)
{
    struct thread_state *self = thread_table_find();
    if (!is_outermost(self) || sampling_may_choose(self, size))
        return hook_malloc(size, b, c, d, original);
    return pass_marked(self, size, b, c, d, original);
}

uintptr_t hook_sampled_calloc(uintptr_t count, uintptr_t size, uintptr_t c, uintptr_t d,
                              original_function *original)
{
    struct thread_state *self = thread_table_find();
    if (!is_outermost(self) || sampling_may_choose(self, count * size))
        return hook_calloc(count, size, c, d, original);
    return pass_marked(self, count, size, c, d, original);
}

uintptr_t hook_sampled_realloc(uintptr_t old, uintptr_t size, uintptr_t c, uintptr_t d,
                               original_function *original)
{
    struct thread_state *self = thread_table_find();
    if (!is_outermost(self) || sampling_may_have(HEAP_SAMPLES, old) || sampling_may_choose(self, size))
        return hook_realloc(old, size, c, d, original);
    return pass_marked(self, old, size, c, d, original);
}
