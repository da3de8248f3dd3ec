// --sample: chooses blocks as if each byte had the same chance, and remembers them, so that only their
// frees are recorded. Safe from any thread and inside malloc.
#pragma once

#include "preload/thread.h"

// A layer's blocks can go with their pool, unseen, so they must not crowd the heap's.
enum sample_table { HEAP_SAMPLES, LAYER_SAMPLES, SAMPLE_TABLES };

// Not 0 where a bucket has any sample. Never unmapped, so it may be read without entering a hook.
extern _Atomic uint8_t sample_filters[SAMPLE_TABLES][SAMPLE_BUCKETS];

// Outside any hook. 0 or a negative errno; both do nothing for an interval of 0.
int sampling_init(uint64_t interval);
void sampling_deinit(void);

// Of what the first has mapped.
size_t sampling_size(void);
void sampling_unlock(void);

static inline bool sampling_is_on(void)
{
    return gate.is_sampling;
}

// Gives the calling thread its first distance to a sample.
void sampling_seed_thread(struct thread_state *self, uint64_t seed);

bool sampling_choose_slowly(struct thread_state *self, uint64_t size);

// Counts the bytes, and is false, if no sample falls among them.
ALWAYS_INLINE bool sampling_may_choose(struct thread_state *self, uint64_t size)
{
    // An empty block counts as one byte.
    size += !size;
    if (unlikely(self->until_sample <= size))
        return true;
    self->until_sample -= size;
    return false;
}

// Whether the calling thread's next block, of this size, is to be recorded.
ALWAYS_INLINE bool block_is_wanted(struct thread_state *self, uint64_t size)
{
    if (likely(!(sampling_is_on() | self->pauses)))
        return true;
    return !self->pauses && sampling_may_choose(self, size) && sampling_choose_slowly(self, size);
}

ALWAYS_INLINE bool sampling_may_have(enum sample_table table, uint64_t address)
{
    return unlikely(
        atomic_load_explicit(&sample_filters[table][sample_bucket_of(address)], memory_order_relaxed));
}

// These two only inside a hook.
void sampling_remember(enum sample_table table, uint64_t address);
bool sampling_forget_slowly(enum sample_table table, uint64_t address);

// Whether the release of this block is to be recorded.
ALWAYS_INLINE bool release_is_wanted(enum sample_table table, uint64_t address)
{
    return likely(!sampling_is_on()) ||
           (sampling_may_have(table, address) && sampling_forget_slowly(table, address));
}
