#include "preload/new_modules.h"

#include "preload/hooks/api.h"
#include "preload/hooks/pools.h"
#include "preload/join.h"
#include "preload/omission.h"
#include "preload/runtimes/runtimes.h"
#include "preload/system.h"

#include <string.h>

static bool has_allocator(const struct exports *module)
{
    static const char *const prefixes[] = {ALLOCATOR_PREFIXES};
    for (size_t i = 0; i < LENGTH(prefixes); i++) {
        char name[32];
        stpcpy(stpcpy(name, prefixes[i]), "malloc");
        if (exports_find(module, name).address)
            return true;
    }
    return false;
}

static void ask_for_hooks(struct recorder *recorder, uintptr_t module)
{
    const char *forbidden = sandbox_objection(TO_ASK | TO_PATCH);
    if (forbidden)
        omission_note(recorder, OMITS_MODULE, forbidden);
    else
        join_ask_hooks(recorder->session->settings.join_address, module);
}

void new_module_examine(struct recorder *recorder, const struct module_layout *layout, bool is_late)
{
    const struct session_settings *settings = &recorder->session->settings;
    struct exports module;
    api_connect(recorder, layout->header);
    if (!(is_late || settings->runtimes) || !exports_init(&module, layout->header, layout->link))
        return;
    bool has_runtime = runtimes_look_in(recorder->session, &module);
    if (!is_late)
        return;
    if (settings->join_address[0] && (has_runtime || pools_may_be_in(recorder->session, &module) ||
                                      (settings->track & TRACK_HEAP && has_allocator(&module))))
        ask_for_hooks(recorder, layout->start);
    runtimes_start(recorder, FOUND_UNRELOCATED);
}
