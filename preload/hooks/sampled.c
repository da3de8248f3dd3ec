#include "preload/hooks/sampled.h"

#include "preload/sampling.h"

// Inside another hook nothing is recorded. The bytes are counted even so, or the next block would be
// favoured.
static void count_if_nested(uint64_t size)
{
    if (this_thread.busy && sampling_is_on())
        sampling_choose_slowly(size);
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
    if (sampling_may_have(HEAP_SAMPLES, old) || sampling_may_choose(size))
        return realloc_slowly(old, size, c, d, original);
    return original(old, size, c, d);
}

// Whether the thread may count its bytes here: it is in no other hook, and has begun to sample.
ALWAYS_INLINE bool is_outermost(void)
{
    return likely(!this_thread.busy &&
                  atomic_load_explicit(&gate.session_id, memory_order_relaxed) == this_thread.session_id);
}

// Marked, since the allocator may call another of its functions, whose hook must not count the bytes again.
ALWAYS_INLINE uintptr_t pass_marked(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,
                                    original_function *original)
{
    thread_set_busy(THIS_FRAME());
    uintptr_t block = original(a, b, c, d);
    thread_note_block(block);
    thread_leave();
    return block;
}

uintptr_t hook_sampled_malloc(uintptr_t size, uintptr_t b, uintptr_t c, uintptr_t d,
                              original_function *original)
{
    if (!is_outermost() || sampling_may_choose(size))
        return hook_malloc(size, b, c, d, original);
    return pass_marked(size, b, c, d, original);
}

uintptr_t hook_sampled_calloc(uintptr_t count, uintptr_t size, uintptr_t c, uintptr_t d,
                              original_function *original)
{
    if (!is_outermost() || sampling_may_choose(count * size))
        return hook_calloc(count, size, c, d, original);
    return pass_marked(count, size, c, d, original);
}

uintptr_t hook_sampled_realloc(uintptr_t old, uintptr_t size, uintptr_t c, uintptr_t d,
                               original_function *original)
{
    if (!is_outermost() || sampling_may_have(HEAP_SAMPLES, old) || sampling_may_choose(size))
        return hook_realloc(old, size, c, d, original);
    return pass_marked(old, size, c, d, original);
}
