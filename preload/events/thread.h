// Every hook enters and leaves through these functions, which find the thread's recorder and keep hooks from
// nesting.
#pragma once

#include "preload/events/session.h"

// Works like thread_self, and first frees the session or leaves it if that is due.
struct thread_state *thread_self_slowly(void);

// Gives the calling thread a recorder in this session. Returns NULL if none is available.
struct recorder *thread_claim_recorder(struct thread_state *self, struct session *session);

// This is the slow path of thread_enter.
struct recorder *thread_enter_slowly(uintptr_t frame);

// Returns NULL if the call must not be recorded, because recording is off or another allocation function made
// the call. Otherwise thread_leave must follow. `self` is the calling thread's state.
ALWAYS_INLINE struct recorder *thread_enter_as(struct thread_state *self, uintptr_t frame)
{
    uintptr_t busy = self->busy;
    if (unlikely(busy))
        return frame < busy && !(busy & BUSY_RECORDING) ? NULL : thread_enter_slowly(frame);
    thread_set_busy(self, frame);
    uint64_t open_id = atomic_load_explicit(&recording.session_id, memory_order_acquire);
    if (likely(open_id == self->session_id))
        return self->recorder;
    self->busy = 0;
    return open_id || recording_awaits_freeing() || recording_is_inherited() ? thread_enter_slowly(frame)
                                                                             : NULL;
}

// Returns the state to pass to thread_enter_as, or NULL if the call must not be recorded.
ALWAYS_INLINE struct thread_state *thread_self_for_hook(void)
{
    struct thread_state *self = thread_table_first();
    return likely(thread_state_is_own(self)) ? self : thread_self_slowly();
}

ALWAYS_INLINE struct recorder *thread_enter(uintptr_t frame)
{
    struct thread_state *self = thread_self_for_hook();
    return likely(self) ? thread_enter_as(self, frame) : NULL;
}

ALWAYS_INLINE void thread_note_block(struct thread_state *self, uintptr_t block)
{
    self->blocks_seen++;
    self->last_block_inverted = ~block;
}

// The recorder may be freed as soon as this returns.
ALWAYS_INLINE void thread_leave(const struct recorder *recorder)
{
    thread_set_busy(recorder->thread, 0);
}

// Enters again after a hook has left to call the original function. Returns NULL unless the session is still
// the one whose id the hook took from its recorder before.
ALWAYS_INLINE struct recorder *thread_reenter(uintptr_t frame, uint64_t session_id)
{
    struct recorder *recorder = thread_enter(frame);
    if (likely(!recorder || recorder->session_id == session_id))
        return recorder;
    thread_leave(recorder);
    return NULL;
}
