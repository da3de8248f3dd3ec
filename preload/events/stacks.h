// Takes the calling thread's stack, and makes sure that the reader knows it. The thread must be in a hook and
// marked BUSY_RECORDING, and `frame` is THIS_FRAME() in that hook. The result stays valid for the session.
// It is WIRE_STACK_DROPPED if the reader could not be told.
#pragma once

#include "preload/events/runtime.h"
#include "preload/events/thread.h"

// These two take only native frames. The first also stores a shortcut to them. In place of
// WIRE_STACK_DROPPED, the second returns a stack that could not be unwound.
uint64_t stack_walk_and_learn(struct recorder *recorder, uintptr_t frame);
uint64_t stack_walk_native(struct recorder *recorder, uintptr_t frame);
uint64_t stack_walk_with_scripts(struct recorder *recorder, uintptr_t frame, bool is_free,
                                 uintptr_t old_block);

// Holds either a finished stack, or the fingerprint by which to look it up.
struct pending_stack {
    uint64_t stack, fingerprint;
};

// Taking a stack has two steps, so that the allocator's work between them can hide a cache miss. Script
// frames are read in the first. `old_block` is the one about to be freed or resized, or 0.
ALWAYS_INLINE struct pending_stack stack_begin(struct recorder *recorder, uintptr_t frame, bool is_free,
                                               uintptr_t old_block)
{
    struct session *session = recorder->session;
    if (unlikely(runtimes_walking()))
        return (struct pending_stack){stack_walk_with_scripts(recorder, frame, is_free, old_block)};
    return (struct pending_stack){.fingerprint = shortcuts_guess(&recorder->shortcuts, &session->fingerprints,
                                                                 &session->code, (const uintptr_t *)frame)};
}

ALWAYS_INLINE uint64_t stack_finish(struct recorder *recorder, uintptr_t frame, struct pending_stack pending)
{
    if (unlikely(pending.stack))
        return pending.stack;
    uint64_t stack =
        shortcuts_find(&recorder->shortcuts, &recorder->session->fingerprints, pending.fingerprint);
    return likely(stack) ? stack : stack_walk_and_learn(recorder, frame);
}

ALWAYS_INLINE uint64_t stack_take(struct recorder *recorder, uintptr_t frame, bool is_free,
                                  uintptr_t old_block)
{
    return stack_finish(recorder, frame, stack_begin(recorder, frame, is_free, old_block));
}
