// Keeps a runtime from being torn down under a thread that reads it without holding its lock.
// A visitor begins, then asks whether the runtime is ending; who ends it says so, then waits.
#pragma once

#include "preload/session.h"

ALWAYS_INLINE void visit_begin(struct recorder *recorder)
{
    // A second thread makes system calls as it gets its stream, by when a plain store has arrived.
    if (atomic_load_explicit(&recorder->stream.channel->has_several_streams, memory_order_relaxed))
        atomic_store(&recorder->is_visiting, true);
    else
        atomic_store_explicit(&recorder->is_visiting, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
}

ALWAYS_INLINE void visit_end(struct recorder *recorder)
{
    atomic_store_explicit(&recorder->is_visiting, false, memory_order_release);
}

// Until the other threads have ended their visits, for a bounded time.
void visitors_wait(const struct recorder *own);
