// The Lua states whose allocator we have wrapped. This table outlives recordings: nobody knows when a
// state may be touched from outside, so its own next allocation after a detach takes the wrapper out.
#pragma once

#include "lua_entries.h"
#include "preload/runtimes/lua/vm.h"

enum { LUA_MAX_RUNNING = 32 };

struct jit_switch {
    _Atomic bool is_busy;
    bool must_restore;
    // The program's own hook, while ours stands in its place.
    lua_hook *hook;
    int mask, count;
};

// But for the atomics, only the thread that is using the state touches this.
struct lua_slot {
    _Alignas(64) _Atomic(lua_allocator *) original; // never changes: the program may have kept our entry
    _Atomic uintptr_t main; // 0 while the slot is vacant
    _Atomic(lua_allocator *) *allocator; // in the state
    _Atomic(struct lua_user *) owner; // the thread that used it last
    _Atomic uint32_t visitors;
    _Atomic bool is_taken;
    uint64_t generation; // changes when the address of some bytecode may be reused
    // The collector's total as last told to this session, and the bytes gained since.
    uint64_t told_session, total;
    int64_t untold;
    struct jit_switch jit;
    // Lua's threads, besides the main one, that the host or a coroutine has entered. Unused for LuaJIT.
    uint32_t running_count;
    uintptr_t running[LUA_MAX_RUNNING];
};

extern struct lua_slot *lua_slots; // LUA_ENTRY_COUNT of them
// The id of the session for which `lua_vm` is complete.
extern _Atomic uint64_t lua_ready_session;

ALWAYS_INLINE struct lua_user *lua_user_of(const struct recorder *recorder)
{
    return &recorder->thread->lua;
}

// The calling thread's, where there is no recorder at hand. NULL if it has no state.
static inline struct lua_user *lua_user_find(void)
{
    struct thread_state *self = thread_table_find();
    return self ? &self->lua : NULL;
}

// NULL outside the wrapper.
ALWAYS_INLINE struct lua_request *lua_request(const struct recorder *recorder)
{
    struct lua_request *request = &lua_user_of(recorder)->request;
    return request->slot ? request : NULL;
}

// NULL unless the allocator is one of our entries.
static inline struct lua_slot *lua_slot_of_entry(uintptr_t allocator)
{
    uintptr_t number = (allocator - (uintptr_t)lua_entries) / LUA_ENTRY_SIZE;
    return number < LUA_ENTRY_COUNT ? &lua_slots[number] : NULL;
}

static inline lua_allocator *lua_entry_of(const struct lua_slot *slot)
{
    return (lua_allocator *)(uintptr_t)lua_entries[slot - lua_slots];
}

// Before any state is wrapped. False without memory.
bool lua_slots_init(void);

// NULL unless the state is wrapped.
struct lua_slot *lua_slot_find(uintptr_t global);
// Wraps it unless it is. NULL, with a note, if the table is full. The state must not be closed meanwhile.
struct lua_slot *lua_slot_adopt(struct recorder *recorder, uintptr_t global);
// Takes the wrapper out. For the owner.
void lua_slot_release(struct lua_slot *slot);
// Starts a new generation.
void lua_slot_forget_code(struct lua_slot *slot);

// `user` may be NULL, which leaves the state without an owner.
void lua_slot_claim_slowly(struct lua_user *user, struct lua_slot *slot);

// For a thread that is using the state.
ALWAYS_INLINE void lua_slot_claim(struct lua_user *user, struct lua_slot *slot)
{
    if (unlikely(user->recent[0] != slot || atomic_load_explicit(&slot->owner, memory_order_relaxed) != user))
        lua_slot_claim_slowly(user, slot);
}

// For a thread that may have left the state: true if it used it last. Until the visit ends, no other
// thread gets to free anything of it.
bool lua_slot_visit(const struct lua_user *user, struct lua_slot *slot);
void lua_slot_end_visit(struct lua_slot *slot);

// Tells the reader the sum of all collectors' totals, with this one's now `total`. `recorder` may be NULL.
void lua_slot_tell_total(struct recorder *recorder, struct lua_slot *slot, uint64_t total);

// Waits, for a bounded time, until the word differs from `value`.
void lua_wait_while(_Atomic uint64_t *word, uint64_t value);
