#include "preload/runtimes/lua/states.h"

#include "preload/pages.h"

enum { PATIENCE_MS = 500 };

struct lua_slot *lua_slots;
_Atomic uint64_t lua_ready_session;

static _Atomic uint64_t last_generation, sum_of_totals;

bool lua_slots_init(void)
{
    if (!lua_slots)
        lua_slots = map_private_for_good(LUA_ENTRY_COUNT * sizeof *lua_slots);
    return lua_slots != NULL;
}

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

static void note_full_table(struct recorder *recorder)
{
    static _Atomic uint64_t noted_session;
    if (atomic_exchange(&noted_session, recorder->session_id) != recorder->session_id)
        record_note(recorder, "there are more than 4096 Lua states; the others are not recorded");
}

struct lua_slot *lua_slot_adopt(struct recorder *recorder, uintptr_t global)
{
    _Atomic(lua_allocator *) *place = (_Atomic(lua_allocator *) *)(global + lua_vm.allocator_at);
    lua_allocator *present = atomic_load(place);
    // A state that was made with another's allocator has that one's entry.
    struct lua_slot *holder = lua_slot_of_entry((uintptr_t)present);
    if (holder && holder->main == global - lua_vm.main_to_global)
        return holder;
    struct lua_slot *slot = take_slot(holder ? holder->original : present);
    if (!slot) {
        note_full_table(recorder);
        return NULL;
    }
    slot->allocator = place;
    slot->told_session = slot->running_count = 0;
    slot->jit = (struct jit_switch){0};
    lua_slot_forget_code(slot);
    slot->main = global - lua_vm.main_to_global;
    // The allocator's data stays, so this one word makes the whole change.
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
    lua_slot_tell_total(NULL, slot, 0);
    // In this order, since memattach may borrow the thread in between, and have it visit the slot.
    slot->owner = NULL;
    slot->main = 0;
    // An allocator that the program has put around ours will call this entry for good.
    slot->is_taken = !was_in_place;
}

void lua_slot_forget_code(struct lua_slot *slot)
{
    slot->generation = atomic_fetch_add(&last_generation, 1) + 1;
}

void lua_slot_claim_slowly(struct lua_user *user, struct lua_slot *slot)
{
    if (user && user->recent[0] != slot) {
        user->recent[1] = user->recent[0];
        user->recent[0] = slot;
    }
    // Sequentially consistent, as in lua_slot_visit: one side must see the other.
    if (slot->owner == user || !atomic_exchange(&slot->owner, user))
        return;
    for (int waited = 0; slot->visitors && waited < PATIENCE_MS; waited++)
        system_wait(NULL, 1);
}

bool lua_slot_visit(const struct lua_user *user, struct lua_slot *slot)
{
    if (!slot || atomic_load_explicit(&slot->owner, memory_order_relaxed) != user)
        return false;
    slot->visitors++;
    if (slot->owner == user)
        return true;
    slot->visitors--;
    return false;
}

void lua_slot_end_visit(struct lua_slot *slot)
{
    slot->visitors--;
}

void lua_slot_tell_total(struct recorder *recorder, struct lua_slot *slot, uint64_t total)
{
    uint64_t gained = total - slot->total, sum = atomic_fetch_add(&sum_of_totals, gained) + gained;
    slot->total = total;
    slot->untold = 0;
    if (recorder) {
        slot->told_session = recorder->session_id;
        record_own_total(recorder, SOURCE_LUA, sum);
    }
}

void lua_wait_while(_Atomic uint64_t *word, uint64_t value)
{
    for (int waited = 0; *word == value && waited < PATIENCE_MS; waited++)
        system_wait(NULL, 1);
}
