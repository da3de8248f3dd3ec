// The process-wide state that says whether a recording is on. Every hook reads it first.
#pragma once

#include "share/protocol/library.h"
#include "share/protocol/wire.h"

struct session;

// Tracks a session that the library frees by itself, in the first hook after the recording has stopped.
enum freeing { FREEING_NOT_DUE, FREEING_DUE, FREEING_UNDER_WAY, FREEING_OVER };

// This fills pages of its own, which the kernel zeroes in a child however it was forked. So no child writes
// into its parent's buffers.
struct recording {
    // This is 0 while the hooks are off. It is stored last, with release ordering.
    _Alignas(MACHINE_MAX_PAGE_SIZE) _Atomic uint64_t session_id;
    struct session *session;
    struct wire_header *header; // in the memory that is shared with the reader
    int32_t pid;
    enum wire_clock clock;
    bool follows_forks, frees_itself;
    uint32_t is_sampling;
    _Atomic uint32_t walking_runtimes; // a bit for each runtime that adds frames to stacks
    _Atomic(enum freeing) freeing;
    _Atomic bool searches_unwind_data; // see hooks/unwind_data.c
    // This counts the threads that use the channel without being marked busy.
    _Alignas(64) _Atomic uint32_t users_outside_hooks;
    // These count the holders of sandbox_read_lock. They are here so that a child does not wait for its
    // parent's threads.
    _Atomic int32_t filter_readers[2];
};

// The export through which memattach controls the library.
extern struct library_interface library_interface __asm__(LIBRARY_SYMBOL_NAME)
    __attribute__((visibility("default")));

extern struct recording recording __attribute__((visibility("hidden")));

static inline bool recording_is_on(void)
{
    return atomic_load_explicit(&recording.session_id, memory_order_acquire) != 0;
}

// While a session records, this is what a child must call if its fork has passed no hook. Otherwise it is
// NULL.
extern void (*_Atomic after_unseen_fork)(void) __attribute__((visibility("hidden")));

// Whether this is a child that a system call instruction has made, and that still has its parent's session.
static inline bool recording_is_inherited(void)
{
    return atomic_load_explicit(&after_unseen_fork, memory_order_relaxed) && !recording.pid;
}

// Has such a child leave that session, and under -f start its own. Call it outside hooks.
static inline void recording_notice_fork(void)
{
    void (*handler)(void) = recording.pid ? NULL : atomic_load(&after_unseen_fork);
    if (handler)
        handler();
}

static inline bool recording_awaits_freeing(void)
{
    enum freeing freeing = atomic_load_explicit(&recording.freeing, memory_order_relaxed);
    return freeing == FREEING_DUE || freeing == FREEING_UNDER_WAY;
}

// Turns the hooks off, unless they now serve another header than this. Call it only from inside a hook.
void recording_stop(struct wire_header *header);
// Does the same, and tells the reader why events are missing, and from which time stamp on.
void recording_fail_at(struct wire_header *header, enum wire_failure failure, uint64_t stamp);

// These two end the current recording, if there is one, and need not be called from inside a hook. The
// second is for a thread that may no longer read the clock.
void recording_fail_from_outside(enum wire_failure failure);
void recording_fail_from_outside_at(enum wire_failure failure, uint64_t stamp);

// Tells the reader that the sandbox forbids probing pages. It need not be called from inside a hook.
void recording_note_failed_probe(void);
