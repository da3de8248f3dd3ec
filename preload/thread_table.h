// What the library keeps for each thread. It is a hash table and not thread-local storage, of which a
// library that is loaded late would use up the loader's small reserve. States never move, and outlive
// sessions. Safe from any thread, inside malloc and in signal handlers.
#pragma once

#include "guest.h"
#include "preload/runtimes/lua/user.h"
#include "share/protocol/library.h"
#include "share/util/compiler.h"

#include <stdatomic.h>

enum { BUSY_RECORDING = 1 };

// Zeroed for each new thread, but for `kept`.
struct thread_state {
    _Alignas(1 << THREAD_STATE_BITS) _Atomic uint64_t key; // stored last, with release
    uint64_t until_sample; // see sampling.h
    _Atomic int32_t id; // libc's, since a stack that libc has cached gives a new thread the same key
    uint32_t pauses; // while not 0, its new blocks are not recorded
    // The outermost hook's frame address, + BUSY_RECORDING while our own code runs; else 0.
    // It tells when a session may be freed, so it is set before the gate is read.
    volatile uintptr_t busy;
    uint64_t session_id; // of `recorder`
    struct recorder *recorder;
    // How many blocks it has seen, and the last: a hook can tell whether one inside it saw its block.
    uint64_t blocks_seen;
    uintptr_t last_block_inverted; // since a scan for lost blocks takes this table for roots

    _Atomic int32_t kernel_id; // differs from `id` where libc did not make the process; 0 if unknown
    uint32_t other_pauses; // see hooks/api.c
    enum { NOT_FORKING, FORKING_UNFOLLOWED, FORKING_FOLLOWED } fork;
    struct {
        uint64_t beyond_countdown, random;
    } draws;
    struct inner_pool_calls {
        uint64_t made, freed, dying_pool;
    } pools;
    struct lua_user lua;

    struct {
        _Atomic uint32_t version; // odd while a thread takes the state over; 0 until the first does
        // The slot of the recorder that a thread with this state claimed last, as whom, and in which session.
        uint32_t slot;
        int32_t slot_owner;
        uint64_t slot_session_id;
        _Atomic(struct thread_state *) next_in_bucket;
        struct thread_state *next_used;
        // After a vfork child's exec this stays mapped in the parent, so the next exec reuses it.
        struct exec_space {
            void *start;
            size_t size;
        } exec_space;
    } kept;
};

_Static_assert(sizeof(struct thread_state) == 1 << THREAD_STATE_BITS &&
                   offsetof(struct thread_state, until_sample) == THREAD_COUNTDOWN_AT,
               "thunks know this layout");

extern struct thread_state thread_table[1 << THREAD_BUCKET_BITS] __attribute__((visibility("hidden")));

// The first state in the calling thread's bucket, which is nearly always its own.
ALWAYS_INLINE struct thread_state *thread_table_first(void)
{
    return &thread_table[thread_bucket_of(thread_key_of(guest_thread_pointer()))];
}

ALWAYS_INLINE bool thread_state_is_own(const struct thread_state *state)
{
    return likely(atomic_load_explicit(&state->key, memory_order_acquire) ==
                  thread_key_of(guest_thread_pointer())) &&
           likely(atomic_load_explicit(&state->id, memory_order_relaxed) == guest_thread_id());
}

struct thread_state *thread_table_search(void);

// The calling thread's state, or NULL. Makes no system call.
ALWAYS_INLINE struct thread_state *thread_table_find(void)
{
    struct thread_state *state = thread_table_first();
    return likely(thread_state_is_own(state)) ? state : thread_table_search();
}

// The same, but gives the thread one if it has none. NULL without memory. `pid` is the process's.
struct thread_state *thread_table_claim(int32_t pid);

// In a child, whose thread has a new id: the state that is marked as forking, now its own again; or NULL.
struct thread_state *thread_table_find_forked(void);

// Whether a live thread is inside a hook. `except` may be NULL.
bool thread_table_has_busy(int32_t pid, const struct thread_state *except);
