// Walks the frames of PUC Lua, the reference implementation, from 5.1 on. It uses the debug API, which for
// these queries neither allocates nor changes the stack.
#pragma once

#include "preload/runtimes/lua/names.h"
#include "preload/runtimes/lua/puc_layout.h"
#include "preload/runtimes/lua/states.h"

// Notes that the Lua thread is running or about to run.
void puc_enter(struct lua_slot *slot, uintptr_t thread);

// Returns false unless the calling thread is running this state or is in its allocator.
bool puc_walk(struct recorder *recorder, struct lua_slot *slot, struct script_stack *stack);
void puc_place(struct script_frame *frames, size_t count, const struct unwinder *native);
void puc_describe(const struct script_frame *frame, struct frame_text *text);

// Returns true for the block that holds the state itself.
ALWAYS_INLINE bool puc_forget_block(struct lua_slot *slot, uintptr_t block, size_t size)
{
    for (uint32_t i = 0; i < slot->running_count; i++) {
        if (unlikely(slot->running[i] - block < size))
            slot->running[i] = slot->running[--slot->running_count];
    }
    return slot->main - block < size;
}
