#include "preload/runtimes/runtimes.h"

#include "preload/interface.h"
#include "share/protocol/runtimes/markers.h"

#include <string.h>

struct runtime_slot runtime_slots[RUNTIME_KINDS] = {
    [RUNTIME_LUA] = {&lua_runtime},
    [RUNTIME_RUBY] = {&ruby_runtime},
    [RUNTIME_PYTHON] = {&python_runtime},
    [RUNTIME_POSTGRES] = {&postgres_runtime},
};

bool runtimes_look_in(const struct session *session, const struct exports *module)
{
    static const char *const markers[RUNTIME_KINDS] = {RUNTIME_MARKERS};
    bool found = false;
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        struct runtime_slot *slot = &runtime_slots[kind];
        if (session->settings.runtimes >> kind & 1 && slot->state == RUNTIME_ABSENT &&
            exports_find(module, markers[kind]).address) {
            slot->module = *module;
            slot->state = RUNTIME_FOUND;
            found = true;
        }
    }
    return found;
}

void runtimes_start(struct recorder *recorder, enum runtime_moment moment)
{
    uintptr_t outer = recorder->thread->busy;
    thread_set_busy(recorder->thread, THIS_FRAME());
    for (struct runtime_slot *slot = runtime_slots; slot < runtime_slots + RUNTIME_KINDS; slot++) {
        if (slot->state != RUNTIME_FOUND)
            continue;
        slot->state = RUNTIME_STARTED;
        if (slot->runtime->start)
            slot->runtime->start(recorder, &slot->module, moment);
    }
    thread_set_busy(recorder->thread, outer);
}

static void stop(enum runtime_kind kind, bool module_is_gone)
{
    struct runtime_slot *slot = &runtime_slots[kind];
    runtime_stop_walking(kind);
    if (slot->state == RUNTIME_STARTED && slot->runtime->stop)
        slot->runtime->stop(module_is_gone);
    slot->state = RUNTIME_ABSENT;
}

void runtimes_forget_module(uintptr_t code)
{
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        const struct elf_image *image = &runtime_slots[kind].module.image;
        if (code >= image->start && code < image->code_end)
            stop(kind, true);
    }
}

void runtimes_stop(void)
{
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        const struct runtime_slot *slot = &runtime_slots[kind];
        // With the gate shut, nobody was watching the loader.
        stop(kind, slot->state == RUNTIME_STARTED && !page_is_readable(slot->module.image.start));
    }
}

void runtimes_before_free(struct recorder *recorder)
{
    for (uint32_t walking = runtimes_walking(); walking; walking &= walking - 1) {
        const struct runtime *runtime = runtime_slots[__builtin_ctz(walking)].runtime;
        if (runtime->before_free)
            runtime->before_free(recorder);
    }
}

void hook_runtime(struct call *call)
{
    const struct runtime *runtime = runtime_slots[call->datum >> RUNTIME_FUNCTION_BITS].runtime;
    if (runtime->hook)
        runtime->hook(call, call->datum % (1 << RUNTIME_FUNCTION_BITS));
}

void runtime_start_walking(enum runtime_kind kind, uintptr_t code_start, uintptr_t code_end)
{
    runtime_slots[kind].folded_start = code_start;
    runtime_slots[kind].folded_end = code_end;
    atomic_fetch_or(&gate.walking_runtimes, 1U << kind);
}

void runtime_stop_walking(enum runtime_kind kind)
{
    atomic_fetch_and(&gate.walking_runtimes, ~(1U << kind));
}

bool runtime_function_is_hooked(uintptr_t function)
{
    const struct patch_plan *plan = &library_interface.plan;
    for (const struct patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
        if (patch->site - function < MACHINE_JUMP_SIZE &&
            memcmp((const void *)patch->site, patch->jump, sizeof patch->jump) == 0)
            return true;
    }
    return false;
}
