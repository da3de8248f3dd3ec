#include "preload/control/runtimes.h"

#include "preload/runtimes/lua/lua.h"
#include "preload/runtimes/postgres/postgres.h"
#include "preload/runtimes/python/python.h"
#include "preload/runtimes/ruby/ruby.h"
#include "share/protocol/runtimes/markers.h"

static const struct runtime *const runtimes[RUNTIME_KINDS] = {
    [RUNTIME_LUA] = &lua_runtime,
    [RUNTIME_RUBY] = &ruby_runtime,
    [RUNTIME_PYTHON] = &python_runtime,
    [RUNTIME_POSTGRES] = &postgres_runtime,
};

static struct instance {
    enum { RUNTIME_ABSENT, RUNTIME_FOUND, RUNTIME_STARTED } state;
    struct loaded_module module;
} instances[RUNTIME_KINDS];

bool runtimes_look_in(const struct session *session, const struct loaded_module *module)
{
    static const char *const markers[RUNTIME_KINDS] = {RUNTIME_MARKERS};
    bool found = false;
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        struct instance *instance = &instances[kind];
        if (session->settings.runtimes >> kind & 1 && instance->state == RUNTIME_ABSENT &&
            module_symbol(module, markers[kind]).address) {
            instance->module = *module;
            instance->state = RUNTIME_FOUND;
            found = true;
        }
    }
    return found;
}

void runtimes_start(struct recorder *recorder, enum runtime_phase phase)
{
    uintptr_t outer = recorder->thread->busy;
    thread_set_busy(recorder->thread, THIS_FRAME());
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        struct instance *instance = &instances[kind];
        if (instance->state != RUNTIME_FOUND)
            continue;
        instance->state = RUNTIME_STARTED;
        runtime_slots[kind].runtime = runtimes[kind];
        runtimes[kind]->start(recorder, &instance->module, phase);
    }
    thread_set_busy(recorder->thread, outer);
}

static void stop(enum runtime_kind kind, bool module_is_gone)
{
    struct instance *instance = &instances[kind];
    runtime_stop_walking(kind);
    if (instance->state == RUNTIME_STARTED && runtimes[kind]->stop)
        runtimes[kind]->stop(module_is_gone);
    instance->state = RUNTIME_ABSENT;
}

void runtimes_forget_module(uintptr_t code)
{
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        const struct elf_image *image = &instances[kind].module.image;
        if (code >= image->start && code < image->code_end)
            stop(kind, true);
    }
}

void runtimes_stop(void)
{
    for (enum runtime_kind kind = 0; kind < RUNTIME_KINDS; kind++) {
        const struct instance *instance = &instances[kind];
        // While recording was off, the module may have been unloaded unnoticed.
        stop(kind, instance->state == RUNTIME_STARTED && !page_is_readable(instance->module.image.start));
    }
}

void hook_runtime(struct call *call)
{
    const struct runtime *runtime = runtimes[call->datum >> RUNTIME_FUNCTION_BITS];
    runtime->hook(call, call->datum % (1 << RUNTIME_FUNCTION_BITS));
}
