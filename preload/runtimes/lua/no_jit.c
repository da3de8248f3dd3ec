#include "preload/runtimes/lua/no_jit.h"

#include "preload/runtimes/lua/luajit.h"

enum { MODE_OFF = 0, MODE_ON = 0x100, MODE_FLUSH = 0x200 };
enum { COUNT_EVENT = 3, COUNT_MASK = 1 << COUNT_EVENT };

static uint8_t mode_of(const struct lua_slot *slot)
{
    return byte_at(slot->main + lua_vm.main_to_global + luajit.mode_at);
}

static bool is_wanted_off(void)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return false;
    const struct session_settings *settings = &recorder->session->settings;
    bool is_wanted = settings->no_jit && settings->runtimes >> RUNTIME_LUA & 1;
    thread_leave(recorder);
    return is_wanted;
}

static void switch_jit(uintptr_t thread, union lua_record *record)
{
    struct lua_slot *slot = lua_slot_find(lua_global_of(thread));
    if (!slot) {
        lua_vm.api.set_hook(thread, NULL, 0, 0);
        return;
    }
    struct jit_switch *jit = &slot->jit;
    if (record->event != COUNT_EVENT) {
        if (jit->hook)
            jit->hook(thread, record);
        return;
    }
    jit->is_busy = true;
    bool off = is_wanted_off(), was_on = jit->must_restore || mode_of(slot) & LUAJIT_COMPILER_ON;
    lua_vm.api.set_mode(thread, 0, was_on && !off ? MODE_ON : MODE_OFF);
    jit->must_restore = off && was_on;
    // The compiler gives up at the next instruction, and then still needs the trace that it started from.
    if (!off || !(mode_of(slot) & LUAJIT_COMPILING)) {
        if (off)
            lua_vm.api.set_mode(thread, 0, MODE_FLUSH);
        lua_vm.api.set_hook(thread, jit->hook, jit->mask, jit->count);
    }
    jit->is_busy = false;
}

static void request_switch(struct lua_slot *slot)
{
    const struct lua_api *api = &lua_vm.api;
    struct jit_switch *jit = &slot->jit;
    // memattach may borrow a thread that is stopped in here, and make it enter again.
    if (api->get_hook(slot->main) == switch_jit || atomic_exchange(&jit->is_busy, true))
        return;
    if (api->get_hook(slot->main) != switch_jit) {
        jit->hook = api->get_hook(slot->main);
        jit->mask = api->get_hook_mask(slot->main);
        jit->count = api->get_hook_count(slot->main);
        api->set_hook(slot->main, switch_jit, jit->mask | COUNT_MASK, 1);
    }
    jit->is_busy = false;
}

void no_jit_enforce(struct lua_slot *slot)
{
    int32_t activity = luajit_activity(slot->main + lua_vm.main_to_global);
    // Traces outlive jit.off().
    if (luajit.mode_at && activity >= luajit.in_c && (activity > 0 || mode_of(slot) & LUAJIT_COMPILER_ON))
        request_switch(slot);
}

bool no_jit_restore(struct lua_slot *slot)
{
    if (slot->jit.must_restore)
        request_switch(slot);
    return !slot->jit.must_restore && !(lua_vm.is_luajit && lua_vm.api.get_hook(slot->main) == switch_jit);
}

void no_jit_notice_mode(struct lua_slot *slot, int mode)
{
    if (mode == MODE_OFF && !slot->jit.is_busy)
        slot->jit.must_restore = false;
}
