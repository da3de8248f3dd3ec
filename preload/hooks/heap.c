#include "preload/hooks/heap.h"

#include "preload/hooks/allocators/arenas.h"
#include "preload/hooks/allocators/blocks.h"

#include <string.h>

static void record_block(struct recorder *recorder, uintptr_t frame, uintptr_t block, uint64_t size,
                         original_function *original)
{
    struct thread_state *self = recorder->thread;
    arenas_before_block(recorder, frame, (uintptr_t)original);
    record_with_stack(self, recorder, frame, WIRE_ALLOCATE, block, size,
                      stack_if_wanted(self, recorder, frame, size, 0));
}

__attribute__((noinline)) static void record_free_with_stack(struct recorder *recorder, uintptr_t frame,
                                                             uintptr_t block)
{
    struct thread_state *self = recorder->thread;
    thread_set_busy(self, frame + BUSY_RECORDING);
    uint64_t stack = stack_take(recorder, frame, true, block);
    struct wire_free_with_stack *record =
        stream_reserve_release(&recorder->stream, WIRE_WORDS(*record), block);
    if (record) {
        *record = (struct wire_free_with_stack){stream_stamp(&recorder->stream, WIRE_FREE_WITH_STACK), block,
                                                stack};
        stream_commit(&recorder->stream, WIRE_WORDS(*record));
    }
    thread_set_busy(self, frame);
}

ALWAYS_INLINE uintptr_t allocate(uintptr_t frame, uint64_t size, uintptr_t a, uintptr_t b, uintptr_t c,
                                 uintptr_t d, original_function *original)
{
    struct thread_state *self = thread_self_for_hook();
    struct recorder *recorder = likely(self) ? thread_enter_as(self, frame) : NULL;
    if (!recorder)
        return original(a, b, c, d);
    struct pending_stack stack = stack_if_wanted(self, recorder, frame, size, 0);
    uintptr_t block = original(a, b, c, d);
    if (unlikely(!block))
        return leave_after_failure(recorder, size) ? original(a, b, c, d) : 0;
    if (session_is_ours()) {
        arenas_before_block(recorder, frame, (uintptr_t)original);
        record_with_stack(self, recorder, frame, WIRE_ALLOCATE, block, size, stack);
    }
    thread_set_busy(self, 0);
    return block;
}

ALWAYS_INLINE uintptr_t resize(uintptr_t frame, uint64_t size, uintptr_t old, uintptr_t b, uintptr_t c,
                               uintptr_t d, original_function *original)
{
    struct thread_state *self = thread_self_for_hook();
    struct recorder *recorder = likely(self) ? thread_enter_as(self, frame) : NULL;
    if (!recorder)
        return original(old, b, c, d);
    struct pending_stack stack = stack_if_wanted(self, recorder, frame, size, old);
    bool is_announced = begin_resize(self, recorder, frame, old);
    uintptr_t block = original(old, b, c, d);
    if (session_is_ours()) {
        if (block)
            arenas_before_block(recorder, frame, (uintptr_t)original);
        end_resize(self, recorder, frame, old, is_announced, block, size, stack);
    }
    if (unlikely(!block))
        return leave_after_failure(recorder, size) ? original(old, b, c, d) : 0;
    thread_set_busy(self, 0);
    return block;
}

uintptr_t hook_malloc(uintptr_t size, uintptr_t b, uintptr_t c, uintptr_t d, original_function *original)
{
    return allocate(THIS_FRAME(), size, size, b, c, d, original);
}

uintptr_t hook_calloc(uintptr_t count, uintptr_t size, uintptr_t c, uintptr_t d, original_function *original)
{
    return allocate(THIS_FRAME(), count * size, count, size, c, d, original);
}

uintptr_t hook_memalign(uintptr_t alignment, uintptr_t size, uintptr_t c, uintptr_t d,
                        original_function *original)
{
    return allocate(THIS_FRAME(), size, alignment, size, c, d, original);
}

uintptr_t hook_posix_memalign(uintptr_t result, uintptr_t alignment, uintptr_t size, uintptr_t d,
                              original_function *original)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    uintptr_t status = original(result, alignment, size, d);
    if (!recorder)
        return status;
    if ((int)status == ENOMEM)
        return leave_after_failure(recorder, size) ? original(result, alignment, size, d) : status;
    if ((int)status == 0 && *(const uintptr_t *)result && session_is_ours())
        record_block(recorder, THIS_FRAME(), *(const uintptr_t *)result, size, original);
    thread_leave(recorder);
    return status;
}

uintptr_t hook_realloc(uintptr_t old, uintptr_t size, uintptr_t c, uintptr_t d, original_function *original)
{
    return resize(THIS_FRAME(), size, old, size, c, d, original);
}

uintptr_t hook_reallocarray(uintptr_t old, uintptr_t count, uintptr_t size, uintptr_t d,
                            original_function *original)
{
    uint64_t total;
    if (__builtin_mul_overflow(count, size, &total))
        total = UINT64_MAX;
    return resize(THIS_FRAME(), total, old, count, size, d, original);
}

uintptr_t hook_resize_in_place(uintptr_t block, uintptr_t size, uintptr_t extra, uintptr_t flags,
                               original_function *original)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    uintptr_t usable = original(block, size, extra, flags);
    if (!recorder)
        return usable;
    if (usable >= size && session_is_ours()) {
        struct thread_state *self = recorder->thread;
        size += MINIMUM(usable - size, extra);
        struct pending_stack stack = stack_if_wanted(self, recorder, THIS_FRAME(), size, 0);
        end_resize(self, recorder, THIS_FRAME(), block, begin_resize(self, recorder, THIS_FRAME(), block),
                   block, size, stack);
    }
    thread_leave(recorder);
    return usable;
}

uintptr_t hook_strdup(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, original_function *original)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    uintptr_t copy = original(a, b, c, d);
    if (!recorder)
        return copy;
    if (copy && session_is_ours())
        record_block(recorder, THIS_FRAME(), copy, strlen((const char *)copy) + 1, original);
    thread_leave(recorder);
    return copy;
}

uintptr_t hook_free(uintptr_t block, uintptr_t b, uintptr_t c, uintptr_t d, original_function *original)
{
    struct thread_state *self = block ? thread_self_for_hook() : NULL;
    struct recorder *recorder = self ? thread_enter_as(self, THIS_FRAME()) : NULL;
    if (!recorder)
        return original(block, b, c, d);
    if (unlikely(runtimes_walking()))
        runtimes_before_free(recorder);
    bool is_wanted = release_is_wanted(HEAP_SAMPLES, block);
    if (unlikely(recorder->free_stacks) && is_wanted)
        record_free_with_stack(recorder, THIS_FRAME(), block);
    else if (likely(is_wanted))
        record_release(self, recorder, THIS_FRAME(), WIRE_FREE, block);
    uintptr_t result = original(block, b, c, d);
    thread_set_busy(self, 0);
    return result;
}

// An allocator's own operator new may throw, or run a handler that allocates, so the thread is not
// marked busy across it. If it got its block from a hooked function, that hook has recorded it.
uintptr_t hook_new(uintptr_t size, uintptr_t b, uintptr_t c, uintptr_t d, original_function *original)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return original(size, b, c, d);
    uint64_t blocks_seen = recorder->thread->blocks_seen;
    thread_leave(recorder);

    uintptr_t block = original(size, b, c, d);
    recorder = block ? thread_enter(THIS_FRAME()) : NULL;
    if (!recorder)
        return block;
    if (recorder->thread->blocks_seen == blocks_seen || recorder->thread->last_block_inverted != ~block)
        record_block(recorder, THIS_FRAME(), block, size, original);
    thread_leave(recorder);
    return block;
}
