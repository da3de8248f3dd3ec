// Keeps a runtime from being torn down while a thread reads it without holding its lock. The reading thread
// pins the runtime and then checks whether it is ending. The thread that ends it says so and then waits.
#pragma once

#include "preload/events/session.h"

ALWAYS_INLINE void pin_runtime(struct recorder *recorder)
{
    // With one thread a plain store is enough: a second thread makes system calls to get its stream, and by
    // then the store is visible.
    if (atomic_load_explicit(&recorder->stream.channel->has_several_streams, memory_order_relaxed))
        atomic_store(&recorder->has_pinned_runtime, true);
    else
        atomic_store_explicit(&recorder->has_pinned_runtime, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
}

ALWAYS_INLINE void unpin_runtime(struct recorder *recorder)
{
    atomic_store_explicit(&recorder->has_pinned_runtime, false, memory_order_release);
}

// Waits, with a timeout, until no other thread has the runtime pinned.
void pins_wait(const struct recorder *own);
