// A cache of the stacks that the reader has been sent. A stack that it forgets is sent again. All threads
// share it without a lock, and write it only when they send a stack. It starts small, to stay in the
// processor's caches, and doubles in place when it evicts often.
#pragma once

#include "preload/events/stream.h"
#include "preload/unwind/unwinder.h"

enum { SENT_STACKS_WAYS = 4, SENT_STACKS_FIRST_SIZE = 1 << 12, SENT_STACKS_MAX_SIZE = 1 << 20 };

// The low bits of a hash select its set. Within a set, the newest hash comes first.
struct sent_stacks {
    _Alignas(64) _Atomic uint64_t set_mask; // the size in use minus SENT_STACKS_WAYS
    _Alignas(64) _Atomic uint32_t evictions;
    _Alignas(64) _Atomic uint64_t hashes[SENT_STACKS_MAX_SIZE];
};

// `sent` must be zeroed.
static inline void sent_stacks_init(struct sent_stacks *sent)
{
    sent->set_mask = SENT_STACKS_FIRST_SIZE - SENT_STACKS_WAYS;
}

ALWAYS_INLINE _Atomic uint64_t *sent_stacks_set(struct sent_stacks *sent, uint64_t hash)
{
    return &sent->hashes[hash & atomic_load_explicit(&sent->set_mask, memory_order_relaxed)];
}

// The loads acquire, because the record that defines a stack is published before the stack is inserted.
ALWAYS_INLINE bool sent_stacks_contain(struct sent_stacks *sent, uint64_t hash)
{
    _Atomic uint64_t *set = sent_stacks_set(sent, hash);
    bool is_there = false;
#pragma GCC unroll 4
    for (unsigned way = 0; way < SENT_STACKS_WAYS; way++)
        is_there |= atomic_load_explicit(&set[way], memory_order_acquire) == hash;
    // This stops the compiler from turning each comparison into an unpredictable branch.
    __asm__("" : "+r"(is_there));
    return is_there;
}

// Call it only after the defining record is committed. The names of frames are cached here too.
void sent_stacks_insert(struct sent_stacks *sent, uint64_t hash);

// Sends the part of the unwinder's stack that the reader lacks. Returns false if any of that was dropped.
bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder);

// Does the same for the frames after `root`, up to `leaf`. `root` holds only the hash of a known stack.
bool sent_stacks_send_frames(struct sent_stacks *sent, struct stream *stream, const struct wire_frame *root,
                             const struct wire_frame *leaf);
