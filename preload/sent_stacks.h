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

// Sends what the reader lacks of the stack that was just captured. False if recording is over.
bool sent_stacks_send(struct sent_stacks *sent, struct stream *stream, const struct unwinder *unwinder);
