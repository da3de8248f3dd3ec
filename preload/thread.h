// What every hook starts and ends with: finds the thread's recorder, and keeps hooks from nesting.
#pragma once

#include "preload/gate.h"
#include "preload/session.h"
#include "preload/thread_table.h"

#define THIS_FRAME() ((uintptr_t)__builtin_frame_address(0))

// The calling thread's state. While the gate is shut it gets none, so this may be NULL.
struct thread_state *thread_self(void);

// The same, and frees the session if that is due.
struct thread_state *thread_self_slowly(void);

// Gives the calling thread a recorder in this session. NULL if there is none to be had.
struct recorder *thread_claim_recorder(struct thread_state *self, struct session *session);

// Once the gate is shut: waits until no other thread is inside a hook. False if that takes too long.
bool thread_await_others(int patience_ms);

// thread_enter for the cases that it does not handle itself.
struct recorder *thread_enter_slowly(uintptr_t frame);

ALWAYS_INLINE void thread_set_busy(struct thread_state *self, uintptr_t busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    self->busy = busy;
    atomic_signal_fence(memory_order_seq_cst);
}

// NULL where the call must go unrecorded: the gate is shut, or an allocation function called this
// one. Otherwise thread_leave must follow. `self` is the calling thread's state.
ALWAYS_INLINE struct recorder *thread_enter_as(struct thread_state *self, uintptr_t frame)
{
    uintptr_t busy = self->busy;
    if (unlikely(busy))
        return frame < busy && !(busy & BUSY_RECORDING) ? NULL : thread_enter_slowly(frame);
    thread_set_busy(self, frame);
    uint64_t open_id = atomic_load_explicit(&gate.session_id, memory_order_acquire);
    if (likely(open_id == self->session_id))
        return self->recorder;
    self->busy = 0;
    return open_id || gate_awaits_freeing() ? thread_enter_slowly(frame) : NULL;
}

// For a hook to enter with. NULL where the call must go unrecorded.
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

// The recorder may be gone afterwards.
ALWAYS_INLINE void thread_leave(const struct recorder *recorder)
{
    thread_set_busy(recorder->thread, 0);
}

// For a hook that left to call the original: NULL unless it is still the session with this id, which
// it took from its recorder before.
ALWAYS_INLINE struct recorder *thread_reenter(uintptr_t frame, uint64_t session_id)
{
    struct recorder *recorder = thread_enter(frame);
    if (likely(!recorder || recorder->session_id == session_id))
        return recorder;
    thread_leave(recorder);
    return NULL;
}
