// Which stacks the reader has been told of. Only a cache: a stack that it forgets is sent again. Shared
// by all threads without a lock, and written only when a stack is sent. It starts small, to stay in the
// processor's caches, and doubles in place once it forgets much.
#pragma once

#include "preload/stream.h"
#include "preload/unwind/unwinder.h"

enum { SENT_STACKS_WAYS = 4, SENT_STACKS_FIRST_SIZE = 1 << 12, SENT_STACKS_MAX_SIZE = 1 << 20 };

// A hash lies in the set of places that its low bits name, the newest first.
struct sent_stacks {
    _Alignas(64) _Atomic uint64_t set_mask; // the size in use - SENT_STACKS_WAYS
    _Alignas(64) _Atomic uint32_t noticed_losses;
    _Alignas(64) _Atomic uint64_t hashes[SENT_STACKS_MAX_SIZE];
};

// It is zeroed before.
static inline void sent_stacks_init(struct sent_stacks *sent)
{
    sent->set_mask = SENT_STACKS_FIRST_SIZE - SENT_STACKS_WAYS;
}

ALWAYS_INLINE _Atomic uint64_t *sent_stacks_set(struct sent_stacks *sent, uint64_t hash)
{
    return &sent->hashes[hash & atomic_load_explicit(&sent->set_mask, memory_order_relaxed)];
}

// Acquire: the record that defines the stack was published before it was entered here.
ALWAYS_INLINE bool sent_stacks_contain(struct sent_stacks *sent, uint64_t hash)
{
    _Atomic uint64_t *set = sent_stacks_set(sent, hash);
    bool is_there = false;
#pragma GCC unroll 4
    for (unsigned way = 0; way < SENT_STACKS_WAYS; way++)
        is_there |= atomic_load_explicit(&set[way], memory_order_acquire) == hash;
    // Else the compiler makes a branch of each comparison, which no processor could foresee.
    __asm__("" : "+r"(is_there));
    return is_there;
}

// Only after the record that defines it. Names of frames are kept here too.
void sent_stacks_insert(struct sent_stacks *sent, uint64_t hash);

// Sends what the reader lacks of the unwinder's stack. False if recording is over.
bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder);

// The same for the frames after `root`, which holds only a root's hash, up to `leaf`.
void sent_stacks_send_frames(struct sent_stacks *sent, struct stream *stream, const struct wire_frame *root,
                             const struct wire_frame *leaf);
