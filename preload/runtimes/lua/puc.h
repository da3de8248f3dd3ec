// The reference implementation, from 5.1 on. Its debug API reads the frames, and neither allocates nor
// touches the stack for what we ask.
#pragma once

#include "preload/runtimes/lua/names.h"
#include "preload/runtimes/lua/states.h"

enum { PUC_TYPE_AT = 8, PUC_THREAD = 8, PUC_THREAD_WORDS = 24 };

struct puc_layout {
    size_t guard_at; // errorJmp, which points into the native stack while the thread runs
    size_t line_at; // in lua_Debug; the function's first line follows
    bool has_numbered_frames; // 5.1; later versions link them
    size_t caller_at; // in a frame
    size_t base_frame_at, stack_at; // in a thread
    // Where the interpreter goes on after a C function, called plainly and as a tail call.
    uintptr_t after_c_call[2];
};

extern struct puc_layout puc;

// False if the layout fails a check.
bool puc_learn(void);

// The thread is about to run, or is running.
void puc_enter(struct lua_slot *slot, uintptr_t thread);

// False unless the calling thread is running this state, or is in its allocator.
bool puc_walk(struct recorder *recorder, struct lua_slot *slot, struct script_stack *stack);
void puc_place(struct script_frame *frames, size_t count, const struct unwinder *native);
void puc_describe(const struct script_frame *frame, struct frame_text *text);

// True for the block that holds the state itself.
ALWAYS_INLINE bool puc_forget_block(struct lua_slot *slot, uintptr_t block, size_t size)
{
    for (uint32_t i = 0; i < slot->running_count; i++) {
        if (unlikely(slot->running[i] - block < size))
            slot->running[i] = slot->running[--slot->running_count];
    }
    return slot->main - block < size;
}

// lua_Debug's private field: a frame's number or address.
static inline uintptr_t puc_frame_of(const union lua_record *record)
{
    return puc.has_numbered_frames ? (uint32_t)record->ints[lua_vm.frame_at / 4]
                                   : record->words[lua_vm.frame_at / 8];
}
