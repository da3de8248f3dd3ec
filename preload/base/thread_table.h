// Holds the library's state for each thread. It is a hash table and not thread-local storage, because a
// library that is loaded late would use up the loader's small reserve of that. States never move, and they
// outlive sessions. Safe from any thread, inside malloc and in signal handlers.
#pragma once

#include "preload/base/libc.h"
#include "share/protocol/library.h"

#include <stdatomic.h>

#define THIS_FRAME() ((uintptr_t)__builtin_frame_address(0))

enum { BUSY_RECORDING = 1 };
#define ARENA_UNKNOWN UINT32_MAX

// Everything except `kept` is zeroed for each new thread.
struct thread_state {
    _Alignas(1 << THREAD_STATE_BITS) _Atomic uint64_t key; // stored last, with release
    uint64_t until_sample; // bytes left until the next sample
    _Atomic int32_t id; // libc's thread id, needed because a reused stack gives a new thread the same key
    uint32_t pauses; // while this is not 0, the thread's new blocks are not recorded
    // This is 0 outside hooks. Inside, it is the outermost hook's frame address, plus BUSY_RECORDING while
    // our own code runs. It decides when a session may be freed, so a hook sets it before it reads
    // `recording`.
    volatile uintptr_t busy;
    uint64_t session_id; // the session to which `recorder` belongs
    struct recorder *recorder;
    // The number of blocks seen and the last of them let a hook tell whether a nested hook saw its block.
    uint64_t blocks_seen;
    uintptr_t last_block_inverted; // inverted because a leak scan treats this table as roots

    _Atomic int32_t kernel_id; // differs from `id` if libc did not make the process; 0 if unknown
    uint32_t other_pauses; // pauses whose counter is not in static thread-local storage
    enum { NOT_FORKING, FORKING_UNFOLLOWED, FORKING_FOLLOWED } fork;
    uint32_t arena; // see hooks/allocators/arenas.h
    struct {
        uint64_t beyond_countdown, random;
    } draws;
    struct inner_pool_calls {
        uint64_t made, freed, destroyed_pool;
    } pools;
    uint64_t lua[10]; // room for the Lua runtime's own per-thread data

    struct {
        _Atomic uint32_t version; // odd while a thread takes the state over; 0 until the first does
        // These say which recorder slot was last claimed through this state, by which thread, and in which
        // session.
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

// Returns the first state in the calling thread's bucket, which is nearly always its own.
ALWAYS_INLINE struct thread_state *thread_table_first(void)
{
    return &thread_table[thread_bucket_of(thread_key_of(platform_thread_pointer()))];
}

ALWAYS_INLINE bool thread_state_is_own(const struct thread_state *state)
{
    return likely(atomic_load_explicit(&state->key, memory_order_acquire) ==
                  thread_key_of(platform_thread_pointer())) &&
           likely(atomic_load_explicit(&state->id, memory_order_relaxed) == libc_thread_id());
}

struct thread_state *thread_table_search(void);

// Returns the calling thread's state, or NULL. It makes no system call.
ALWAYS_INLINE struct thread_state *thread_table_find(void)
{
    struct thread_state *state = thread_table_first();
    return likely(thread_state_is_own(state)) ? state : thread_table_search();
}

// Does the same, but creates the state if there is none. Returns NULL without memory. `pid` is the process
// id.
struct thread_state *thread_table_claim(int32_t pid);

// In a new child, finds the state that is marked as forking and gives it the thread's new id. Returns NULL if
// there is none.
struct thread_state *thread_table_find_forked(void);

// Whether any live thread other than `except`, which may be NULL, is inside a hook.
bool thread_table_has_busy(int32_t pid, const struct thread_state *except);

// Returns the calling thread's state. A thread gets none while recording is off, so this may be NULL.
struct thread_state *thread_self(void);

// Waits until no other thread is inside a hook. Recording must be off. Returns false on a timeout.
bool thread_await_others(int timeout_ms);

// The kernel's id of the calling thread.
int32_t thread_kernel_id(void);

ALWAYS_INLINE void thread_set_busy(struct thread_state *self, uintptr_t busy)
{
    atomic_signal_fence(memory_order_seq_cst);
    self->busy = busy;
    atomic_signal_fence(memory_order_seq_cst);
}

// Adds BUSY_RECORDING, and returns the value to restore with thread_set_busy.
static inline uintptr_t thread_mark_recording(struct thread_state *self)
{
    uintptr_t outer = self->busy;
    thread_set_busy(self, outer | BUSY_RECORDING);
    return outer;
}
