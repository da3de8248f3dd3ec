// Which stacks the reader has been told of. Only a cache, of fixed size: a stack that it forgets is
// sent again. Shared by all threads without a lock, and written only when a stack is sent.
#pragma once

#include "preload/stream.h"
#include "preload/unwind/unwinder.h"

enum { SENT_STACKS_SIZE = 1 << 18 };

// Starts zeroed. A hash lies at its own index or at that index ^ 1.
struct sent_stacks {
    _Atomic uint64_t hashes[SENT_STACKS_SIZE];
};

ALWAYS_INLINE void sent_stacks_prefetch(const struct sent_stacks *sent, uint64_t hash)
{
    machine_prefetch(&sent->hashes[hash % SENT_STACKS_SIZE]);
}

// Acquire: the record that defines the stack was published before it was entered here.
ALWAYS_INLINE bool sent_stacks_contain(struct sent_stacks *sent, uint64_t hash)
{
    uint64_t first = atomic_load_explicit(&sent->hashes[hash % SENT_STACKS_SIZE], memory_order_acquire);
    uint64_t second =
        atomic_load_explicit(&sent->hashes[(hash % SENT_STACKS_SIZE) ^ 1], memory_order_acquire);
    return (first == hash) | (second == hash);
}

// Only after the record that defines it. Names of frames are kept here too.
void sent_stacks_insert(struct sent_stacks *sent, uint64_t hash);

// Sends what the reader lacks of `stack`, if that is the unwinder's. Whoever makes another of it, or
// unwinds anew before it is recorded, has sent it. False if recording is over.
bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder,
                      uint64_t stack);

// The same for the frames after `root`, which holds only a root's hash, up to `leaf`.
void sent_stacks_send_frames(struct sent_stacks *sent, struct stream *stream, const struct wire_frame *root,
                             const struct wire_frame *leaf);
