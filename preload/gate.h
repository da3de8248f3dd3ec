// The switch that every hook looks at first.
#pragma once

#include "preload/channel.h"

struct session;

// Of a session that the library frees by itself, in the first hook after its gate was shut.
enum freeing { FREEING_NOT_DUE, FREEING_DUE, FREEING_UNDER_WAY, FREEING_OVER };

// A page of its own, which the kernel wipes in a child, however it was forked. So no child writes
// into its parent's buffers.
struct gate {
    // Stored with release, after the rest. 0 while the hooks are idle.
    _Alignas(MACHINE_PAGE_SIZE) _Atomic uint64_t session_id;
    struct session *session;
    struct channel *channel;
    int32_t pid;
    enum wire_clock clock;
    bool follows_forks;
    uint32_t is_sampling;
    _Atomic uint32_t walking_runtimes; // a bit for each whose frames stacks get
    _Atomic(enum freeing) freeing;
    _Alignas(64) _Atomic uint32_t outside_users; // threads that use the channel without being marked busy
    _Atomic int32_t holds[2]; // see sandbox.h; here since a child must not wait for its parent's threads
};

extern struct gate gate __attribute__((visibility("hidden")));

static inline bool gate_is_open(void)
{
    return atomic_load_explicit(&gate.session_id, memory_order_acquire) != 0;
}

static inline bool gate_awaits_freeing(void)
{
    enum freeing freeing = atomic_load_explicit(&gate.freeing, memory_order_relaxed);
    return freeing == FREEING_DUE || freeing == FREEING_UNDER_WAY;
}

// Such a child has its parent's memory, and so its gate. False where that cannot be told.
bool gate_is_in_vfork_child(void);

// 0 or a negative errno.
int gate_init(void);
void gate_open(uint64_t session_id, struct session *session, struct channel *channel);

// Idles the hooks, unless they have since moved on from this channel. Only from inside one.
void gate_shut(struct channel *channel);

// The same, and tells the reader why and from when on events are missing.
void gate_fail(struct channel *channel, enum wire_failure failure);

// The same for whichever session is open, by a thread that need not be inside a hook.
void gate_fail_from_outside(enum wire_failure failure);
// For a thread that may no longer read the clock.
void gate_fail_from_outside_at(enum wire_failure failure, uint64_t stamp);

// Why memory could not be mapped.
enum wire_failure gate_mapping_failure(void);
