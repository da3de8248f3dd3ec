// Records the heap's blocks, for the hooks on allocation functions. `frame` is THIS_FRAME() in the hook.
#pragma once

#include "preload/events/record.h"
#include "preload/hooks/low_memory.h"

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
        record_heap_sample(recorder, block, size);
}

ALWAYS_INLINE void record_release(struct thread_state *self, struct recorder *recorder, uintptr_t frame,
                                  enum wire_kind kind, uintptr_t block)
{
    thread_set_busy(self, frame + BUSY_RECORDING);
    stream_put_word(&recorder->stream, kind, block);
    thread_set_busy(self, frame);
}

// Unlike release_is_wanted, this does not forget a sample.
ALWAYS_INLINE bool may_be_recorded(uintptr_t block)
{
    return !sampling_is_on() || sampling_may_have(HEAP_SAMPLES, block);
}

// A signal handler that forks returns into the hook in the child, which must not use its parent's session.
ALWAYS_INLINE bool session_is_ours(void)
{
    return likely(recording.session != NULL);
}

// Leaves the hook. Returns true if the failed call is to be repeated.
RARELY_CALLED __attribute__((unused)) static bool leave_after_failure(struct recorder *recorder,
                                                                      uint64_t size)
{
    if (size && session_is_ours())
        return low_memory_leave_and_free(recorder, size);
    thread_leave(recorder);
    return false;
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
