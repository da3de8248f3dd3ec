// What every hook starts and ends with: finds the thread's recorder, and keeps hooks from nesting.
#pragma once

#include "preload/gate.h"
#include "preload/session.h"

struct thread_state {
    // The outermost hook's frame address, + BUSY_RECORDING while our own code runs; else 0.
    // memattach reads it to know when a session may be freed, so it is set before the gate is read.
    volatile uintptr_t busy;
    uint64_t session_id; // of `recorder`
    struct recorder *recorder;
    uint64_t until_sample; // see sampling.h
    // How many blocks it has seen, and the last: a hook can tell whether one inside it saw its block.
    uint64_t blocks_seen;
    uintptr_t last_block_inverted; // since a scan for lost blocks takes thread-local data for roots
    uint32_t pauses; // while not 0, its new blocks are not recorded
};

#define THIS_FRAME() ((uintptr_t)__builtin_frame_address(0))

enum { BUSY_RECORDING = 1 };

extern __thread struct thread_state this_thread;

// Gives the calling thread a recorder in this session. NULL if there is none to be had.
struct recorder *thread_claim_recorder(struct session *session);

struct recorder *thread_enter_slowly(uintptr_t frame);

// NULL where the call must go unrecorded: the gate is shut, or an allocation function called this
// one. Otherwise thread_leave must follow.
ALWAYS_INLINE struct recorder *thread_enter(uintptr_t frame)
{
    uintptr_t busy = this_thread.busy;
    if (unlikely(busy))
        return frame < busy && !(busy & BUSY_RECORDING) ? NULL : thread_enter_slowly(frame);
    this_thread.busy = frame;
    atomic_signal_fence(memory_order_seq_cst);
    uint64_t open_id = atomic_load_explicit(&gate.session_id, memory_order_acquire);
    if (likely(open_id == this_thread.session_id))
        return this_thread.recorder;
    this_thread.busy = 0;
    return open_id ? thread_enter_slowly(frame) : NULL;
}

ALWAYS_INLINE void thread_set_busy(uintptr_t busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    this_thread.busy = busy;
    atomic_signal_fence(memory_order_seq_cst);
}

ALWAYS_INLINE void thread_note_block(uintptr_t block)
{
    this_thread.blocks_seen++;
    this_thread.last_block_inverted = ~block;
}

ALWAYS_INLINE void thread_leave(void)
{
    thread_set_busy(0);
}

// For a hook that left to call the original: NULL unless it is still the session with this id, which
// it took from `this_thread` before.
ALWAYS_INLINE struct recorder *thread_reenter(uintptr_t frame, uint64_t session_id)
{
    struct recorder *recorder = thread_enter(frame);
    if (likely(!recorder || this_thread.session_id == session_id))
        return recorder;
    thread_leave();
    return NULL;
}
