// Records the events of the layers other than the heap: pools, and the allocators of runtimes.
//
// Every function here is for a thread that has entered a hook (see thread.h). An allocator may call malloc or
// leave by longjmp, so a hook takes the stack, leaves, calls the allocator, and enters again with
// thread_reenter. A free is recorded before the real call, and an allocation after it.
#pragma once

#include "preload/events/notes.h"
#include "preload/events/sampling.h"
#include "preload/events/stacks.h"

// This replaces the stack of a block that is not recorded, because the thread is paused or the block is not
// sampled.
enum { STACK_NOT_WANTED = WIRE_STACK_DROPPED + 1 };

// Says where an event counts: in its source and, unless `hook` is 0, among the hits of that hook.
struct layer {
    uint8_t source, hook;
};

struct new_block {
    uintptr_t address;
    uint64_t size, stack;
    uintptr_t pool; // 0 means none, or in a resize the old block's
    uint64_t group; // from record_group; 0 means none, or in a resize the old block's
};

// Returns the stack above `frame`, with script frames. `frame` is THIS_FRAME() in a hook. The result stays
// valid for the session. `old_block` is the block about to be resized, or 0.
uint64_t record_stack(struct recorder *recorder, uintptr_t frame, uintptr_t old_block);

// Does the same for a new block of this size, or returns STACK_NOT_WANTED.
ALWAYS_INLINE uint64_t record_stack_for(struct recorder *recorder, uintptr_t frame, uintptr_t old_block,
                                        uint64_t size)
{
    return block_is_wanted(recorder->thread, size) ? record_stack(recorder, frame, old_block)
                                                   : STACK_NOT_WANTED;
}

// Remembers a block of the heap that has been recorded as a sample.
void record_heap_sample(struct recorder *recorder, uintptr_t block, uint64_t size);

// Under sampling, call this and record_resize for unwanted blocks too, since they may lie in a heap sample.
void record_allocation(struct recorder *recorder, struct layer layer, const struct new_block *block);
void record_free(struct recorder *recorder, struct layer layer, uintptr_t block);

// This is needed only if another thread could be given the old address before record_resize. No record_resize
// has to follow.
void record_resize_begin(struct recorder *recorder, struct layer layer, uintptr_t old_block);
void record_resize(struct recorder *recorder, struct layer layer, uintptr_t old_block,
                   const struct new_block *block);

// Records a resize if there is an old block, and otherwise an allocation.
ALWAYS_INLINE void record_new_block(struct recorder *recorder, struct layer layer, uintptr_t old_block,
                                    const struct new_block *block)
{
    if (old_block)
        record_resize(recorder, layer, old_block, block);
    else
        record_allocation(recorder, layer, block);
}

// Records that all of the pool's blocks are freed.
void record_reset(struct recorder *recorder, struct layer layer, uintptr_t pool);

// Counts a call that had nothing to record among the hook's hits.
void record_hit(struct recorder *recorder, struct layer layer);

// Records one of a runtime's own counters. WIRE_OWN_TOTAL is how many bytes its allocator says that it holds.
// WIRE_COLLECTIONS is how often its collector has run, after which lifetimes are also counted in runs.
void record_counter(struct recorder *recorder, enum wire_kind kind, enum source source, uint64_t value);
