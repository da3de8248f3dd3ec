// The table of Lua states whose allocator is wrapped. It outlives recordings, because a state can never be
// touched safely from outside. After a detach, the state's own next allocation removes the wrapper.
#pragma once

#include "lua_entries.h"
#include "preload/runtimes/lua/vm.h"

enum { LUA_MAX_RUNNING = 32, LUA_TIMEOUT_MS = 500 };

// Describes the current call of the allocator wrapper.
struct lua_request {
    struct lua_slot *slot; // NULL once the call has returned
    uintptr_t old_block, frame;
    bool is_free;
    bool is_forwarded; // the real allocator is running, and may call malloc or mmap
    uintptr_t thread; // the running Lua thread, if the wrapper knows it
    uint64_t summary; // the hash of the frames, once they are walked
};

// Each native thread has one of these.
struct lua_local {
    struct lua_request request; // not on the stack, since an allocator may leave by longjmp
    struct lua_slot *recent[2]; // newest first; either may be closed or owned by another thread
    struct lua_slot *walked;
    uint64_t searched_session;
};

_Static_assert(sizeof(struct lua_local) <= sizeof((struct thread_state *)0)->lua,
               "it lies in the thread's state");

struct jit_switch {
    _Atomic bool is_busy;
    bool must_restore;
    // These save the program's own hook while ours replaces it.
    lua_hook *hook;
    int mask, count;
};

// Apart from the atomics, only the thread that is using the state touches its slot.
struct lua_slot {
    // Never changes, since the program may have kept our entry.
    _Alignas(64) _Atomic(lua_allocator *) original;
    _Atomic uintptr_t main; // 0 while the slot is vacant
    _Atomic(lua_allocator *) *allocator; // the field in the state
    _Atomic(struct lua_local *) owner; // the thread that used it last
    _Atomic uint32_t pins;
    _Atomic bool is_taken;
    uint64_t generation; // changes when the address of some bytecode may be reused
    // These hold the collector's total as last recorded in that session, and the bytes gained since.
    uint64_t total_session, total;
    int64_t unrecorded_bytes;
    struct jit_switch jit;
    // These are the Lua threads, besides the main one, that the host or a coroutine has entered. LuaJIT does
    // not use them.
    uint32_t running_count;
    uintptr_t running[LUA_MAX_RUNNING];
};

extern struct lua_slot *lua_slots; // LUA_ENTRY_COUNT of them, mapped when the first Lua is found
// This is the id of the session for which `lua_vm` is complete.
extern _Atomic uint64_t lua_ready_session;

ALWAYS_INLINE struct lua_local *lua_local_of(const struct recorder *recorder)
{
    return (struct lua_local *)recorder->thread->lua;
}

// Finds the calling thread's data without a recorder. Returns NULL if the thread has no state.
static inline struct lua_local *lua_local_find(void)
{
    struct thread_state *self = thread_table_find();
    return self ? (struct lua_local *)self->lua : NULL;
}

// Returns NULL outside the wrapper.
ALWAYS_INLINE struct lua_request *lua_request(const struct recorder *recorder)
{
    struct lua_request *request = &lua_local_of(recorder)->request;
    return request->slot ? request : NULL;
}

// Returns NULL unless the allocator is one of our entries.
static inline struct lua_slot *lua_slot_of_entry(uintptr_t allocator)
{
    uintptr_t number = (allocator - (uintptr_t)lua_entries) / LUA_ENTRY_SIZE;
    return number < LUA_ENTRY_COUNT ? &lua_slots[number] : NULL;
}

static inline lua_allocator *lua_entry_of(const struct lua_slot *slot)
{
    return (lua_allocator *)(uintptr_t)lua_entries[slot - lua_slots];
}

// Returns NULL unless the state is wrapped.
struct lua_slot *lua_slot_find(uintptr_t global);
// Wraps the state unless it is wrapped already. If the table is full, it records a note and returns NULL. The
// state must not be closed meanwhile.
struct lua_slot *lua_slot_adopt(struct recorder *recorder, uintptr_t global);
// Removes the wrapper. Only the owner may call it.
void lua_slot_release(struct lua_slot *slot);
// Starts a new generation, which invalidates cached frame keys.
void lua_slot_forget_code(struct lua_slot *slot);

// `local` may be NULL, which leaves the state without an owner.
void lua_slot_claim_slowly(struct lua_local *local, struct lua_slot *slot);

// Makes the calling thread, which is using the state, its owner.
ALWAYS_INLINE void lua_slot_claim(struct lua_local *local, struct lua_slot *slot)
{
    if (unlikely(local->recent[0] != slot ||
                 atomic_load_explicit(&slot->owner, memory_order_relaxed) != local))
        lua_slot_claim_slowly(local, slot);
}

// Returns true if the calling thread, which may have left the state, used it last. Until lua_slot_unpin, no
// other thread can then free any part of the state.
bool lua_slot_pin(const struct lua_local *local, struct lua_slot *slot);
void lua_slot_unpin(struct lua_slot *slot);

// Sets this collector's total, and records the sum of all collectors' totals. `recorder` may be NULL.
void lua_slot_record_total(struct recorder *recorder, struct lua_slot *slot, uint64_t total);
