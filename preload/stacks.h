// Takes the calling thread's stack, and sees that the reader knows it. For a thread that is in a hook and
// marked BUSY_RECORDING. `frame` is THIS_FRAME() there. The result stays valid for the session.
#pragma once

#include "preload/thread.h"

static inline uint32_t runtimes_walking(void)
{
    return atomic_load_explicit(&gate.walking_runtimes, memory_order_acquire);
}

uint64_t stack_walk_native(struct recorder *recorder, uintptr_t frame);
uint64_t stack_walk_with_scripts(struct recorder *recorder, uintptr_t frame, bool is_free,
                                 uintptr_t old_block);

ALWAYS_INLINE uint64_t stack_take_native(struct recorder *recorder, uintptr_t frame)
{
    struct session *session = recorder->session;
    uint64_t stack = shortcuts_find(&recorder->shortcuts, &session->fingerprints, &session->code,
                                    (const uintptr_t *)frame);
    return likely(stack) ? stack : stack_walk_native(recorder, frame);
}

// With script frames. `old_block` is the one about to be freed or resized, or 0.
ALWAYS_INLINE uint64_t stack_take(struct recorder *recorder, uintptr_t frame, bool is_free,
                                  uintptr_t old_block)
{
    if (unlikely(runtimes_walking()))
        return stack_walk_with_scripts(recorder, frame, is_free, old_block);
    return stack_take_native(recorder, frame);
}
