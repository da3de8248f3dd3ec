#include "preload/hooks/heap.h"

#include "preload/limits.h"
#include "preload/runtimes/runtimes.h"
#include "preload/sampling.h"

#include <string.h>

ALWAYS_INLINE struct pending_stack stack_if_wanted(struct thread_state *self, struct recorder *recorder,
                                                   uintptr_t frame, uint64_t size, uintptr_t old_block)
{
    if (unlikely(!block_is_wanted(self, size)))
        return (struct pending_stack){STACK_NOT_WANTED};
    thread_set_busy(self, frame + BUSY_RECORDING);
    struct pending_stack pending = stack_begin(recorder, frame, false, old_block);
    thread_set_busy(self, frame);
    return pending;
}

ALWAYS_INLINE void record_with_stack(struct thread_state *self, struct recorder *recorder, uintptr_t frame,
                                     enum wire_kind kind, uintptr_t block, uint64_t size,
                                     struct pending_stack pending)
{
    struct stream *stream = &recorder->stream;
    thread_note_block(self, block);
    if (unlikely(pending.stack == STACK_NOT_WANTED))
        return;
    thread_set_busy(self, frame + BUSY_RECORDING);
    uint64_t stack = stack_finish(recorder, frame, pending);
    struct wire_allocate *record = stream_reserve(&recorder->stream, WIRE_WORDS(*record));
    if (unlikely(!record))
        return;
    *record = (struct wire_allocate){stream_stamp(stream, kind), block, size, stack};
    stream_commit(stream, WIRE_WORDS(*record));
    if (unlikely(sampling_is_on()))
        sampling_remember(HEAP_SAMPLES, block);
}

static void record_block(struct recorder *recorder, uintptr_t frame, uintptr_t block, uint64_t size)
{
    struct thread_state *self = recorder->thread;
    record_with_stack(self, recorder, frame, WIRE_ALLOCATE, block, size,
                      stack_if_wanted(self, recorder, frame, size, 0));
}

ALWAYS_INLINE void record_release(struct thread_state *self, struct recorder *recorder, uintptr_t frame,
                                  enum wire_kind kind, uintptr_t block)
{
    thread_set_busy(self, frame + BUSY_RECORDING);
    stream_put_word(&recorder->stream, kind, block);
    thread_set_busy(self, frame);
}

__attribute__((noinline)) static void record_free_with_stack(struct recorder *recorder, uintptr_t frame,
                                                             uintptr_t block)
{
    struct thread_state *self = recorder->thread;
    thread_set_busy(self, frame + BUSY_RECORDING);
    uint64_t stack = stack_take(recorder, frame, true, block);
    struct wire_free_with_stack *record = stream_reserve(&recorder->stream, WIRE_WORDS(*record));
    if (record) {
        *record = (struct wire_free_with_stack){stream_stamp(&recorder->stream, WIRE_FREE_WITH_STACK), block,
                                                stack};
        stream_commit(&recorder->stream, WIRE_WORDS(*record));
    }
    thread_set_busy(self, frame);
}

// A signal handler that forks returns into the child, whose session is still its parent's.
ALWAYS_INLINE bool still_ours(void)
{
    return likely(gate.session != NULL);
}

// Leaves the hook. True if the failed call is to be made again.
RARELY_CALLED static bool leave_after_failure(struct recorder *recorder, uint64_t size)
{
    if (size && still_ours())
        return limits_leave_and_make_room(recorder, size);
    thread_leave(recorder);
    return false;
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
    if (still_ours())
        record_with_stack(self, recorder, frame, WIRE_ALLOCATE, block, size, stack);
    thread_set_busy(self, 0);
    return block;
}

// The old block is announced before the call, since another thread may be handed its address
// before the call returns.
ALWAYS_INLINE bool begin_resize(struct thread_state *self, struct recorder *recorder, uintptr_t frame,
                                uintptr_t old)
{
    bool is_announced = old && release_is_wanted(HEAP_SAMPLES, old);
    if (is_announced)
        record_release(self, recorder, frame, WIRE_RESIZE_BEGIN, old);
    return is_announced;
}

ALWAYS_INLINE void end_resize(struct thread_state *self, struct recorder *recorder, uintptr_t frame,
                              uintptr_t old, bool is_announced, uintptr_t block, uint64_t size,
                              struct pending_stack pending)
{
    bool has_failed = !block && size;
    if (likely(block))
        record_with_stack(self, recorder, frame, old ? WIRE_RESIZE_DONE : WIRE_ALLOCATE, block, size,
                          pending);
    if (unlikely(is_announced && (!block || pending.stack == STACK_NOT_WANTED)))
        record_release(self, recorder, frame, has_failed ? WIRE_RESIZE_FAILED : WIRE_RESIZE_FREED, old);
    if (unlikely(is_announced && has_failed && sampling_is_on()))
        sampling_remember(HEAP_SAMPLES, old);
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
    if (still_ours())
        end_resize(self, recorder, frame, old, is_announced, block, size, stack);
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
    if ((int)status == 0 && *(const uintptr_t *)result && still_ours())
        record_block(recorder, THIS_FRAME(), *(const uintptr_t *)result, size);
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
    if (usable >= size && still_ours()) {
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
    if (copy && still_ours())
        record_block(recorder, THIS_FRAME(), copy, strlen((const char *)copy) + 1);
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
        record_block(recorder, THIS_FRAME(), block, size);
    thread_leave(recorder);
    return block;
}
