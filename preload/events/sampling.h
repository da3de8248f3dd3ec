// Implements --sample. It chooses blocks so that every byte has the same chance, and remembers them so that
// only their frees are recorded. Safe from any thread and inside malloc.
#pragma once

#include "preload/base/pages.h"
#include "preload/base/recording.h"
#include "preload/base/thread_table.h"

// A layer's blocks can vanish unseen with their pool, so they get a table of their own.
enum sample_table { HEAP_SAMPLES, LAYER_SAMPLES, SAMPLE_TABLES };

// An entry is not 0 if its bucket holds any sample. This is never unmapped, so it may be read outside a hook.
extern _Atomic uint8_t sample_filters[SAMPLE_TABLES][SAMPLE_BUCKETS];

// Call it outside hooks. It does nothing for an interval of 0. Returns 0 or a negative errno.
int sampling_init(uint64_t interval);
// Calls mapping_apply for the table of samples, and returns its size.
size_t sampling_each_mapping(mapping_action *action);
uintptr_t sampling_table_address(void);
// Forgets all samples, and unmaps their table.
void sampling_deinit(void);

static inline bool sampling_is_on(void)
{
    return recording.is_sampling;
}

// Gives the calling thread its first distance to a sample.
void sampling_seed_thread(struct thread_state *self, uint64_t seed);

bool sampling_choose_slowly(struct thread_state *self, uint64_t size);

// If no sample falls among these bytes, subtracts them from the countdown and returns false.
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

// Call these two only inside a hook.
void sampling_remember(enum sample_table table, uint64_t address);
bool sampling_forget_slowly(enum sample_table table, uint64_t address);

// Whether the free of this block is to be recorded.
ALWAYS_INLINE bool release_is_wanted(enum sample_table table, uint64_t address)
{
    return likely(!sampling_is_on()) ||
           (sampling_may_have(table, address) && sampling_forget_slowly(table, address));
}
