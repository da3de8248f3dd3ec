// Records what happens in the layers beside the heap: pools, and the allocators of runtimes.
//
// All of it is for a thread that has entered a hook (thread.h). An allocator may call malloc or leave
// by longjmp, so a hook takes the stack, leaves, calls the allocator, and enters again with
// thread_reenter. A release is recorded before the real call, and an allocation after it.
#pragma once

#include "preload/sampling.h"
#include "preload/stacks.h"

// Stands for the stack of a block that is not to be recorded: the thread is paused, or it is no sample.
enum { STACK_NOT_WANTED = WIRE_ROOT_UNFINISHED + 1 };

// Where an event counts: its source, and unless 0 the number of a hook whose hits are shown.
struct layer {
    uint8_t source, hook;
};

struct new_block {
    uintptr_t address;
    uint64_t size, stack;
    uintptr_t pool; // 0 for none; in a resize, for the old block's
    uint64_t group; // from record_group; 0 for none, or in a resize for the old block's
};

// The stack above `frame`, which is THIS_FRAME() in a hook, with script frames. It stays valid for the
// session. `old_block` is the one about to be resized, or 0.
uint64_t record_stack(struct recorder *recorder, uintptr_t frame, uintptr_t old_block);

// The same for a new block of this size, or STACK_NOT_WANTED.
ALWAYS_INLINE uint64_t record_stack_for(struct recorder *recorder, uintptr_t frame, uintptr_t old_block,
                                        uint64_t size)
{
    return block_is_wanted(recorder->thread, size) ? record_stack(recorder, frame, old_block)
                                                   : STACK_NOT_WANTED;
}

void record_allocation(struct recorder *recorder, struct layer layer, const struct new_block *block);
void record_free(struct recorder *recorder, struct layer layer, uintptr_t block);

// Only where another thread could be handed the old address before record_resize. Nothing need follow.
void record_resize_begin(struct recorder *recorder, struct layer layer, uintptr_t old_block);
void record_resize(struct recorder *recorder, struct layer layer, uintptr_t old_block,
                   const struct new_block *block);

// Releases all of the pool's blocks.
void record_reset(struct recorder *recorder, struct layer layer, uintptr_t pool);

// Counts a call that had nothing to record among the hook's hits.
void record_hit(struct recorder *recorder, struct layer layer);

// A name by which reports group blocks. Costs a hash of the name; valid for the session.
uint64_t record_group(struct recorder *recorder, const char *name, size_t size);

// Names a source from FIRST_POOL_SOURCE up, before its first event. Equal names are one source.
void record_source(struct recorder *recorder, enum source source, const char *name);

// How many bytes the source's own allocator says that it holds.
void record_own_total(struct recorder *recorder, enum source source, uint64_t bytes);
// How often the collector has run. Lifetimes of the source's blocks are then also counted in runs.
void record_collections(struct recorder *recorder, enum source source, uint64_t runs);

void record_mark(struct recorder *recorder, const char *name);
// For the user, on the terminal and in reports: what is not recorded, and why. No full stop.
void record_note(struct recorder *recorder, const char *text);

void record_named_frame(struct recorder *recorder, uint64_t name, enum frame_kind kind,
                        const struct frame_text *text);
