// Learns Lua's layout, wraps each state that passes through the API, and dispatches walks to Lua or LuaJIT.
#include "preload/runtimes/lua/lua.h"

#include "preload/base/patching.h"
#include "preload/runtimes/callers.h"
#include "preload/runtimes/lua/luajit.h"
#include "preload/runtimes/lua/luajit_snapshots.h"
#include "preload/runtimes/lua/no_jit.h"
#include "preload/runtimes/lua/puc.h"
#include "preload/runtimes/lua/search.h"
#include "share/protocol/runtimes/markers.h"

#include <string.h>

#define AS_CONSTANT(name) HOOKED_##name,
enum hooked { LUA_HOOKED(AS_CONSTANT) HOOKED_COUNT };

// These hold the id of the session for which the layout is still to be learnt, or is being learnt.
static _Atomic uint64_t waiting_session, learning_session;
// These are the thunks in the recorded Lua module, as opposed to those in a second copy of Lua.
static _Atomic uintptr_t thunks[HOOKED_COUNT];

static void learn(struct recorder *recorder)
{
    uint64_t id = recorder->session_id, nobody = learning_session;
    if (nobody == id || !atomic_compare_exchange_strong(&learning_session, &nobody, id)) {
        WAIT_WHILE(learning_session == id, LUA_TIMEOUT_MS);
        return;
    }
    if (waiting_session == id) {
        unsigned epoch = sandbox_read_lock();
        // Only LuaJIT's private state gets its memory and its seed from the kernel.
        const char *forbidden = lua_vm.is_luajit ? sandbox_forbidden_call_unchecked(0, TO_LEARN_LUA) : NULL;
        recorder->thread->pauses++;
        bool is_known = !forbidden && (lua_vm.is_luajit ? luajit_learn() : puc_learn());
        recorder->thread->pauses--;
        sandbox_read_unlock(epoch);
        if (is_known) {
            if (lua_vm.is_luajit)
                luajit_find_helpers();
            lua_ready_session = id;
            runtime_start_walking(RUNTIME_LUA, lua_vm.code);
        } else if (forbidden) {
            record_forbidden(recorder, "Lua is not recorded", forbidden);
        } else {
            record_note(recorder, "Lua is not recorded: this build's layout failed our self-check");
        }
        waiting_session = 0;
    }
    learning_session = 0;
}

static void start(struct recorder *recorder, const struct loaded_module *module, enum runtime_phase phase)
{
    const char *missing = lua_vm_init(module);
    if (missing) {
        char text[128];
        stpcpy(stpcpy(text, "Lua is not recorded: the program does not export "), missing);
        record_note(recorder, text);
        return;
    }
    if (!lua_slots && !(lua_slots = map_permanent(LUA_ENTRY_COUNT * sizeof *lua_slots))) {
        record_note(recorder, "Lua is not recorded: the tracking library cannot map memory for it");
        return;
    }
    static const char *const names[] = {LUA_HOOKED(HOOKED_NAME)};
    for (enum hooked function = 0; function < HOOKED_COUNT; function++)
        thunks[function] = patching_thunk_of(module_symbol(module, names[function]).address);
    // Without these two hooks, a coroutine could be missed, or a state be closed while we use it.
    if (!thunks[HOOKED_lua_close] || !(thunks[HOOKED_lua_resume] || lua_vm.is_luajit)) {
        record_note(recorder, "Lua is not recorded: lua_close or lua_resume could not be patched");
        return;
    }
    waiting_session = recorder->session_id;
    if (phase != FOUND_RUNNING && phase != FOUND_FORKED)
        return;
    learn(recorder);
    if (lua_ready_session != recorder->session_id)
        return;
    lua_local_of(recorder)->searched_session = recorder->session_id;
    // Tarantool's scripts wait on fiber stacks that no thread is running. It never closes this state.
    uintptr_t tarantool = module_symbol(module, "tarantool_L").address;
    bool is_attaching = phase == FOUND_RUNNING;
    lua_search(recorder, is_attaching ? library_interface.request.borrowed_stack : THIS_FRAME(), is_attaching,
               tarantool ? word_at(tarantool) : 0);
}

static void stop(bool module_is_gone)
{
    waiting_session = 0;
    lua_ready_session = 0;
    for (enum hooked function = 0; function < HOOKED_COUNT; function++)
        thunks[function] = 0;
    struct lua_local *local = module_is_gone ? NULL : lua_local_find();
    // A script that never allocates again should get its compiler back too.
    for (size_t i = 0; local && i < LENGTH(local->recent); i++) {
        if (lua_slot_pin(local, local->recent[i])) {
            no_jit_restore(local->recent[i]);
            lua_slot_unpin(local->recent[i]);
        }
    }
}

// Notes that the calling thread is about to use the Lua thread. Returns NULL unless its state is recorded.
static struct lua_slot *enter_state(uintptr_t thread)
{
    struct recorder *recorder = thread ? thread_enter(THIS_FRAME()) : NULL;
    if (!recorder)
        return NULL;
    if (unlikely(waiting_session == recorder->session_id))
        learn(recorder);
    struct lua_slot *slot =
        lua_ready_session == recorder->session_id ? lua_slot_adopt(recorder, lua_global_of(thread)) : NULL;
    if (slot) {
        lua_slot_claim(lua_local_of(recorder), slot);
        if (!lua_vm.is_luajit)
            puc_enter(slot, thread);
        else if (recorder->session->settings.no_jit)
            no_jit_enforce(slot);
    }
    thread_leave(recorder);
    return slot;
}

// Lets the program set its new allocator, and then wraps that.
static void replace_allocator(struct call *call)
{
    struct lua_slot *slot = enter_state(call->arguments[0]);
    if (!slot)
        return;
    struct lua_slot before = *slot;
    lua_slot_release(slot);
    call_original(call);
    slot = enter_state(call->arguments[0]);
    if (slot) {
        slot->jit = before.jit;
        slot->running_count = before.running_count;
        memcpy(slot->running, before.running, sizeof slot->running);
    }
}

static void note_second_lua(void)
{
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    if (lua_ready_session == recorder->session_id)
        record_note(recorder, "the program has a second copy of Lua, whose states are not recorded");
    thread_leave(recorder);
}

static void hook(struct call *call, unsigned function)
{
    struct lua_slot *slot;
    if (call->original - thunks[function] >= THUNK_SIZE) {
        if (thunks[function])
            note_second_lua();
        return;
    }
    switch ((enum hooked)function) {
    case HOOKED_lua_newstate:
    case HOOKED_luaL_newstate:
        enter_state(call_original(call));
        break;
    case HOOKED_lua_close:
        lua_search_await_end();
        break;
    case HOOKED_lua_getallocf:
        // The program may compare the answer, or keep it for longer than the state.
        if ((slot = lua_slot_of_entry(call_original(call))))
            call_answer(call, (uintptr_t)slot->original);
        break;
    case HOOKED_lua_setallocf:
        replace_allocator(call);
        break;
    case HOOKED_luaJIT_setmode:
        if ((slot = enter_state(call->arguments[0])))
            no_jit_notice_mode(slot, (int)call->arguments[2]);
        break;
    default:
        enter_state(call->arguments[0]);
    }
}

static bool walk_state(struct recorder *recorder, struct lua_slot *slot, struct script_stack *stack)
{
    lua_local_of(recorder)->walked = slot;
    return lua_vm.is_luajit ? luajit_walk(recorder, slot, stack) : puc_walk(recorder, slot, stack);
}

// A LuaJIT trace cannot be unwound, so an incomplete stack may hide the interpreter.
RARELY_CALLED static void search_if_in_lua(struct recorder *recorder)
{
    const struct unwinder *native = &recorder->unwinder;
    lua_local_of(recorder)->searched_session = recorder->session_id;
    if (lua_request(recorder) || !callers_are_all_known(native) || callers_find(native, lua_vm.module))
        lua_search(recorder, THIS_FRAME(), false, 0);
}

static void walk(struct recorder *recorder, struct script_stack *stack)
{
    const struct lua_local *local = lua_local_of(recorder);
    const struct lua_request *request = lua_request(recorder);
    if (unlikely(local->searched_session != recorder->session_id))
        search_if_in_lua(recorder);
    if (request) {
        // While objects are freed, frames may refer to some that are gone.
        if (!request->is_free && !stack->is_free && request->slot->owner == local)
            walk_state(recorder, request->slot, stack);
        return;
    }
    bool is_found = false;
    for (size_t i = 0; i < LENGTH(local->recent) && !is_found; i++) {
        struct lua_slot *slot = local->recent[i];
        if (lua_slot_pin(local, slot)) {
            is_found = walk_state(recorder, slot, stack);
            if (is_found && lua_vm.is_luajit && recorder->session->settings.no_jit)
                no_jit_enforce(slot);
            lua_slot_unpin(slot);
        }
    }
}

static void place(struct script_frame *frames, size_t count, const struct unwinder *native)
{
    if (!lua_vm.is_luajit)
        puc_place(frames, count, native);
}

static void describe(const struct script_frame *frame, struct frame_text *text)
{
    if (lua_describe_label(frame, text))
        return;
    const struct lua_local *local = lua_local_find();
    if (!local || !lua_slot_pin(local, local->walked)) {
        *text = (struct frame_text){"?", "", 1};
        return;
    }
    if (lua_vm.is_luajit)
        luajit_describe(frame, text);
    else
        puc_describe(frame, text);
    lua_slot_unpin(local->walked);
}

const struct runtime lua_runtime = {
    .start = start, .stop = stop, .hook = hook, .walk = walk, .place = place, .describe = describe};
