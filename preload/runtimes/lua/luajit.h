// Walks the frames of LuaJIT 2.1. They are read directly, because its debug API crashes while a trace runs.
#pragma once

#include "preload/runtimes/lua/luajit_layout.h"
#include "preload/runtimes/lua/names.h"
#include "preload/runtimes/lua/states.h"

// Returns false unless the calling thread is running this state or is in its allocator.
bool luajit_walk(struct recorder *recorder, struct lua_slot *slot, struct script_stack *stack);
void luajit_describe(const struct script_frame *frame, struct frame_text *text);

// Returns the frame from which to unwind. Traces cannot be unwound, and the VM's helpers need not be.
ALWAYS_INLINE uintptr_t luajit_prepare_walk(struct lua_request *request)
{
    // After a switch of fibers the current thread may be stale, but its C frame is then far away.
    enum { NEAR = 4096 };
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    uintptr_t global = request->slot->main + lua_vm.main_to_global;
    uintptr_t thread = luajit_reference(at, global + luajit.current_at);
    uintptr_t c_frame = thread ? luajit_c_frame(at, thread) : 0;
    if (c_frame - request->frame >= NEAR)
        return request->frame;
    if (!luajit_trace_base(at, global) &&
        luajit_function_kind(at, word_at(thread + at->base) - LUAJIT_SLOT) == LUAJIT_C_FUNCTION)
        return request->frame;
    request->thread = thread;
    return luajit_native_frame(c_frame);
}

// Returns the one block that lua_close frees after the main stack, or 0.
static inline uintptr_t luajit_last_block(const struct lua_slot *slot)
{
    uintptr_t place = slot->main + lua_vm.main_to_global + luajit.segments_at;
    return luajit.segments_at ? luajit_reference(luajit_offsets(!lua_vm.has_short_references), place) : 0;
}

// Returns true for the main stack, which lua_close frees near its end. The wrapper must go then, because
// lua_close unmaps the state's heap only if it finds its own allocator in place.
ALWAYS_INLINE bool luajit_forget_block(struct lua_slot *slot, uintptr_t block, size_t size)
{
    const struct luajit_offsets *at = luajit_offsets(!lua_vm.has_short_references);
    if (size > at->code &&
        unlikely(byte_at(block + at->type) == LUAJIT_PROTOTYPE || byte_at(block + at->type) == LUAJIT_TRACE))
        lua_slot_forget_code(slot);
    return block == luajit_reference(at, slot->main + at->stack);
}
