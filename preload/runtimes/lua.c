// Lua and LuaJIT: learns the layout, wraps each state that comes through the API, and passes walks on.
#include "share/protocol/runtimes/lua.h"
#include "preload/interface.h"
#include "preload/omission.h"
#include "preload/runtimes/lua/luajit.h"
#include "preload/runtimes/lua/no_jit.h"
#include "preload/runtimes/lua/puc.h"
#include "preload/runtimes/lua/search.h"

#include <string.h>

#define AS_CONSTANT(name) HOOKED_##name,
#define AS_NAME(name) #name,
enum hooked { LUA_HOOKED(AS_CONSTANT) HOOKED_COUNT };

// The ids of the sessions for which the layout is yet to be learnt, and is being learnt.
static _Atomic uint64_t waiting_session, learning_session;
// The thunks in our module, as opposed to those in a second Lua.
static _Atomic uintptr_t thunks[HOOKED_COUNT];

static void find_thunks(const struct exports *module)
{
    static const char *const names[] = {LUA_HOOKED(AS_NAME)};
    const struct patch_plan *plan = &library_interface.plan;
    for (enum hooked function = 0; function < HOOKED_COUNT; function++) {
        uintptr_t address = exports_find(module, names[function]).address, thunk = 0;
        for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
            if (patch->wanted && patch->site - address < MACHINE_JUMP_SIZE)
                thunk = patch->thunk;
        }
        thunks[function] = thunk;
    }
}

static void learn(struct recorder *recorder)
{
    uint64_t id = recorder->session_id, nobody = learning_session;
    if (nobody == id || !atomic_compare_exchange_strong(&learning_session, &nobody, id)) {
        lua_wait_while(&learning_session, id);
        return;
    }
    if (waiting_session == id) {
        unsigned hold = sandbox_hold();
        // Only LuaJIT's private state gets its memory and its seed from the kernel.
        const char *forbidden = lua_vm.is_luajit ? sandbox_objection_unchecked(0, TO_LEARN_LUA) : NULL;
        recorder->thread->pauses++;
        bool is_known = !forbidden && (lua_vm.is_luajit ? luajit_learn() : puc_learn());
        recorder->thread->pauses--;
        sandbox_let_go(hold);
        if (is_known) {
            lua_ready_session = id;
            runtime_start_walking(RUNTIME_LUA, lua_vm.code_start, lua_vm.code_end);
        } else if (forbidden) {
            omission_note(recorder, OMITS_LUA, forbidden);
        } else {
            record_note(recorder, "Lua is not recorded: this build's layout failed our self-check");
        }
        waiting_session = 0;
    }
    learning_session = 0;
}

static void note_missing(struct recorder *recorder, const char *function)
{
    char text[128];
    stpcpy(stpcpy(text, "Lua is not recorded: the program does not export "), function);
    record_note(recorder, text);
}

static void start(struct recorder *recorder, const struct exports *module, enum runtime_moment moment)
{
    const char *missing = lua_vm_init(module);
    if (missing) {
        note_missing(recorder, missing);
        return;
    }
    if (!lua_slots_init()) {
        record_note(recorder, "Lua is not recorded: the tracking library cannot map memory for it");
        return;
    }
    find_thunks(module);
    // Without these two, a coroutine could go unseen or a state be closed under our hands.
    if (!thunks[HOOKED_lua_close] || !(thunks[HOOKED_lua_resume] || lua_vm.is_luajit)) {
        record_note(recorder, "Lua is not recorded: lua_close or lua_resume could not be patched");
        return;
    }
    waiting_session = recorder->session_id;
    if (moment != FOUND_RUNNING && moment != FOUND_FORKED)
        return;
    learn(recorder);
    if (lua_ready_session != recorder->session_id)
        return;
    lua_user_of(recorder)->searched_session = recorder->session_id;
    const struct attach_request *request = &library_interface.request;
    lua_search_own_stack(recorder, moment == FOUND_RUNNING ? request->borrowed_stack : THIS_FRAME());
    if (moment == FOUND_RUNNING && lua_vm.is_luajit)
        lua_search_other_stacks(recorder, request->stack_pointers, LENGTH(request->stack_pointers));
    // Its scripts wait on the stacks of fibers, which no thread is on. It never closes this state.
    uintptr_t tarantool = exports_find(module, "tarantool_L").address;
    if (tarantool && lua_vm.is_luajit)
        lua_search_consider(recorder, word_at(tarantool));
}

static void stop(bool module_is_gone)
{
    waiting_session = 0;
    lua_ready_session = 0;
    for (enum hooked function = 0; function < HOOKED_COUNT; function++)
        thunks[function] = 0;
    struct lua_user *user = module_is_gone ? NULL : lua_user_find();
    // A script that never allocates again should get its compiler back too.
    for (size_t i = 0; user && i < LENGTH(user->recent); i++) {
        if (lua_slot_visit(user, user->recent[i])) {
            no_jit_restore(user->recent[i]);
            lua_slot_end_visit(user->recent[i]);
        }
    }
}

// The calling thread is about to use the Lua thread. NULL unless its state is being recorded.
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
        lua_slot_claim(lua_user_of(recorder), slot);
        if (!lua_vm.is_luajit)
            puc_enter(slot, thread);
        else if (recorder->session->settings.no_jit)
            no_jit_enforce(slot);
    }
    thread_leave(recorder);
    return slot;
}

// The program's new allocator is wrapped in its turn.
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
    static _Atomic uint64_t noted_session;
    struct recorder *recorder = thread_enter(THIS_FRAME());
    if (!recorder)
        return;
    if (lua_ready_session == recorder->session_id &&
        atomic_exchange(&noted_session, recorder->session_id) != recorder->session_id)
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
    lua_user_of(recorder)->walked = slot;
    return lua_vm.is_luajit ? luajit_walk(recorder, slot, stack) : puc_walk(recorder, slot, stack);
}

// A trace cannot be unwound, and so hides the interpreter behind it.
RARELY_CALLED static void search_if_in_lua(struct recorder *recorder)
{
    const struct unwinder *native = &recorder->unwinder;
    bool may_be_in_lua = lua_request(recorder) || native->frames[0].hash != WIRE_ROOT_WHOLE;
    for (const struct native_frame *caller = native->frames + 1; caller <= native->leaf; caller++)
        may_be_in_lua |= lua_is_in_module(caller->ip);
    lua_user_of(recorder)->searched_session = recorder->session_id;
    if (may_be_in_lua)
        lua_search_own_stack(recorder, THIS_FRAME());
}

static void walk(struct recorder *recorder, struct script_stack *stack)
{
    const struct lua_user *user = lua_user_of(recorder);
    const struct lua_request *request = lua_request(recorder);
    if (unlikely(user->searched_session != recorder->session_id))
        search_if_in_lua(recorder);
    if (request) {
        // While objects are freed, frames may refer to some that are gone.
        if (!request->is_free && !stack->is_free && request->slot->owner == user)
            walk_state(recorder, request->slot, stack);
        return;
    }
    bool is_found = false;
    for (size_t i = 0; i < LENGTH(user->recent) && !is_found; i++) {
        struct lua_slot *slot = user->recent[i];
        if (lua_slot_visit(user, slot)) {
            is_found = walk_state(recorder, slot, stack);
            if (is_found && lua_vm.is_luajit && recorder->session->settings.no_jit)
                no_jit_enforce(slot);
            lua_slot_end_visit(slot);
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
    const struct lua_user *user = lua_user_find();
    if (!user || !lua_slot_visit(user, user->walked)) {
        *text = (struct frame_text){"?", "", 1};
        return;
    }
    if (lua_vm.is_luajit)
        luajit_describe(frame, text);
    else
        puc_describe(frame, text);
    lua_slot_end_visit(user->walked);
}

const struct runtime lua_runtime = {
    .start = start, .stop = stop, .hook = hook, .walk = walk, .place = place, .describe = describe};
