// The wrapper around each Lua state's allocator. It always calls the real allocator. It walks the Lua stack
// before that, because the block being resized may be that stack.
#include "preload/runtimes/lua/luajit.h"
#include "preload/runtimes/lua/no_jit.h"
#include "preload/runtimes/lua/puc.h"

enum { TOTAL_PRECISION = 4096 };

static const struct layer layer = {SOURCE_LUA};

// `gained` is what the current call adds to the collector's total.
RARELY_CALLED static void record_total(struct recorder *recorder, struct lua_slot *slot, int64_t gained)
{
    enum { KILOBYTES = 3, REMAINDER = 4 };
    // Lua 5.4 refuses while a finalizer runs.
    int64_t kilobytes = lua_vm.api.collector(slot->main, KILOBYTES, 0);
    if (kilobytes < 0)
        return;
    int64_t total = kilobytes * 1024 + lua_vm.api.collector(slot->main, REMAINDER, 0) + gained;
    lua_slot_record_total(recorder, slot, MAXIMUM(total, 0));
}

ALWAYS_INLINE void count_bytes(struct recorder *recorder, struct lua_slot *slot, int64_t gained,
                               bool is_counted)
{
    slot->unrecorded_bytes += gained;
    if (unlikely((uint64_t)(slot->unrecorded_bytes + TOTAL_PRECISION) >= 2 * (uint64_t)TOTAL_PRECISION ||
                 slot->total_session != recorder->session_id))
        record_total(recorder, slot, is_counted ? 0 : gained);
}

ALWAYS_INLINE void *forward(struct lua_request *request, void *data, size_t old_size, size_t size)
{
    request->is_forwarded = true;
    void *block = request->slot->original(data, (void *)request->old_block, old_size, size);
    request->slot = NULL;
    request->old_block = 0; // so that a leak scan does not take it for a root
    return block;
}

// Forgets what refers to the freed block. Returns true if the state itself is being destroyed.
ALWAYS_INLINE bool forget_block(struct lua_slot *slot, uintptr_t block, size_t size)
{
    return lua_vm.is_luajit ? luajit_forget_block(slot, block, size) : puc_forget_block(slot, block, size);
}

// Handles a call that is not recorded, and removes the wrapper when that is due. `recorder` may be NULL.
RARELY_CALLED static void skip_recording(struct recorder *recorder, struct lua_slot *slot, uintptr_t freed,
                                         size_t size)
{
    bool is_wanted =
        recorder ? recorder->session->settings.runtimes >> RUNTIME_LUA & 1 : recording.session_id != 0;
    if (recorder)
        thread_leave(recorder);
    if (!slot->main)
        return;
    lua_slot_claim_slowly(lua_local_find(), slot);
    if (*slot->allocator != lua_entry_of(slot) || (freed && forget_block(slot, freed, size)) ||
        (!is_wanted && no_jit_restore(slot)))
        lua_slot_release(slot);
}

RARELY_CALLED static void close_state(struct recorder *recorder, struct lua_slot *slot)
{
    if (lua_vm.is_luajit && luajit_last_block(slot))
        record_free(recorder, layer, luajit_last_block(slot));
    lua_slot_record_total(recorder, slot, 0);
    lua_slot_release(slot);
}

ALWAYS_INLINE void *release(struct recorder *recorder, struct lua_request *request, void *data, size_t size)
{
    struct lua_slot *slot = request->slot;
    if (likely(request->old_block)) {
        record_free(recorder, layer, request->old_block);
        if (unlikely(forget_block(slot, request->old_block, size)))
            close_state(recorder, slot);
        else
            count_bytes(recorder, slot, -(int64_t)size, lua_vm.is_luajit);
    }
    thread_leave(recorder);
    return forward(request, data, size, 0);
}

ALWAYS_INLINE void *allocate(struct recorder *recorder, struct lua_request *request, void *data,
                             size_t old_size, size_t size)
{
    struct lua_slot *slot = request->slot;
    uintptr_t old = request->old_block, frame = request->frame, native_frame = frame;
    uint64_t session_id = recorder->session_id;
    if (lua_vm.is_luajit) {
        native_frame = luajit_prepare_walk(request);
        if (unlikely(recorder->session->settings.no_jit))
            no_jit_enforce(slot);
    }
    uint64_t stack = record_stack_for(recorder, native_frame, old, size);
    if (old)
        record_resize_begin(recorder, layer, old);
    thread_leave(recorder);

    void *address = forward(request, data, old_size, size);
    recorder = address ? thread_reenter(frame, session_id) : NULL;
    if (unlikely(!recorder))
        return address;
    struct new_block block = {(uintptr_t)address, size, stack};
    record_new_block(recorder, layer, old, &block);
    // For a new block, Lua passes the object's type as the old size.
    count_bytes(recorder, slot, (int64_t)(size - (old ? old_size : 0)), false);
    thread_leave(recorder);
    return address;
}

void *lua_allocate(void *data, void *old, size_t old_size, size_t size, unsigned number)
{
    struct lua_slot *slot = &lua_slots[number];
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (unlikely(!recorder || lua_ready_session != recorder->session_id || !slot->main ||
                 *slot->allocator != lua_entry_of(slot))) {
        skip_recording(recorder, slot, size ? 0 : (uintptr_t)old, old_size);
        return slot->original(data, old, old_size, size);
    }
    struct lua_local *local = lua_local_of(recorder);
    lua_slot_claim(local, slot);
    local->request = (struct lua_request){slot, (uintptr_t)old, THIS_FRAME(), size == 0};
    return size ? allocate(recorder, &local->request, data, old_size, size)
                : release(recorder, &local->request, data, old_size);
}
