#include "preload/runtimes/lua/states.h"

struct lua_slot *lua_slots;
_Atomic uint64_t lua_ready_session;

static _Atomic uint64_t last_generation, sum_of_totals;

struct lua_slot *lua_slot_find(uintptr_t global)
{
    struct lua_slot *slot = lua_slot_of_entry(word_at(global + lua_vm.allocator_at));
    return slot && slot->main == global - lua_vm.main_to_global ? slot : NULL;
}

static struct lua_slot *take_slot(lua_allocator *original)
{
    for (struct lua_slot *slot = lua_slots; slot < lua_slots + LUA_ENTRY_COUNT; slot++) {
        if (slot->is_taken || atomic_exchange(&slot->is_taken, true))
            continue;
        if (!slot->original)
            slot->original = original;
        if (slot->original == original)
            return slot;
        slot->is_taken = false;
    }
    return NULL;
}

struct lua_slot *lua_slot_adopt(struct recorder *recorder, uintptr_t global)
{
    _Atomic(lua_allocator *) *place = (_Atomic(lua_allocator *) *)(global + lua_vm.allocator_at);
    lua_allocator *present = atomic_load(place);
    // A state that was created with another state's allocator has that state's entry.
    struct lua_slot *holder = lua_slot_of_entry((uintptr_t)present);
    if (holder && holder->main == global - lua_vm.main_to_global)
        return holder;
    struct lua_slot *slot = take_slot(holder ? holder->original : present);
    if (!slot) {
        record_note(recorder, "there are more than 4096 Lua states; the others are not recorded");
        return NULL;
    }
    slot->allocator = place;
    slot->total_session = slot->running_count = 0;
    slot->jit = (struct jit_switch){0};
    lua_slot_forget_code(slot);
    slot->main = global - lua_vm.main_to_global;
    // The allocator's data pointer stays the same, so this one word makes the whole change.
    if (atomic_compare_exchange_strong(place, &present, lua_entry_of(slot)))
        return slot;
    slot->main = 0;
    slot->is_taken = false;
    return lua_slot_find(global);
}

void lua_slot_release(struct lua_slot *slot)
{
    lua_allocator *entry = lua_entry_of(slot);
    bool was_in_place = atomic_compare_exchange_strong(slot->allocator, &entry, slot->original);
    lua_slot_record_total(NULL, slot, 0);
    // The order matters, since memattach may borrow the thread in between and have it pin the slot.
    slot->owner = NULL;
    slot->main = 0;
    // If the program has wrapped our entry in its own allocator, that will call it forever, so the slot stays
    // taken.
    slot->is_taken = !was_in_place;
}

void lua_slot_forget_code(struct lua_slot *slot)
{
    slot->generation = atomic_fetch_add(&last_generation, 1) + 1;
}

void lua_slot_claim_slowly(struct lua_local *local, struct lua_slot *slot)
{
    if (local && local->recent[0] != slot) {
        local->recent[1] = local->recent[0];
        local->recent[0] = slot;
    }
    // This is sequentially consistent, like lua_slot_pin, so that one side sees the other.
    if (slot->owner == local || !atomic_exchange(&slot->owner, local))
        return;
    WAIT_WHILE(slot->pins, LUA_TIMEOUT_MS);
}

bool lua_slot_pin(const struct lua_local *local, struct lua_slot *slot)
{
    if (!slot || atomic_load_explicit(&slot->owner, memory_order_relaxed) != local)
        return false;
    slot->pins++;
    if (slot->owner == local)
        return true;
    slot->pins--;
    return false;
}

void lua_slot_unpin(struct lua_slot *slot)
{
    slot->pins--;
}

void lua_slot_record_total(struct recorder *recorder, struct lua_slot *slot, uint64_t total)
{
    uint64_t gained = total - slot->total, sum = atomic_fetch_add(&sum_of_totals, gained) + gained;
    slot->total = total;
    slot->unrecorded_bytes = 0;
    if (recorder) {
        slot->total_session = recorder->session_id;
        record_counter(recorder, WIRE_OWN_TOTAL, SOURCE_LUA, sum);
    }
}
