#include "preload/control/loader.h"

#include "preload/base/pages.h"
#include "preload/base/patching.h"
#include "preload/control/runtimes.h"
#include "preload/events/modules.h"
#include "preload/events/notes.h"
#include "preload/events/thread.h"
#include "preload/hooks/api.h"
#include "preload/hooks/requests.h"
#include "preload/hooks/unwind_data.h"
#include "share/protocol/unwind_calls.h"
#include "share/util/hash.h"

#include <string.h>

static const struct r_debug *first_namespace(const struct session *session)
{
    return (const struct r_debug *)session->settings.loader_debug;
}

static bool has_allocator(const struct loaded_module *module)
{
    static const char *const prefixes[] = {ALLOCATOR_PREFIXES};
    for (size_t i = 0; i < LENGTH(prefixes); i++) {
        char name[32];
        stpcpy(stpcpy(name, prefixes[i]), "malloc");
        if (module_symbol(module, name).address)
            return true;
    }
    return false;
}

static void hook_new_module(struct recorder *recorder, const struct loaded_module *module)
{
    if (!patching_lock()) {
        record_note(recorder,
                    "a module that was loaded later is not hooked, since memattach was slow to answer");
        return;
    }
    request_hooks(recorder->session->settings.handshake_address, module->image.code_start, HOOK_NEW_MODULE);
    patching_unlock();
}

// Looks in the module for memattach.h and for a runtime. `is_late` says that the program loaded it during the
// recording, so that none of its code has run and it has no hooks yet.
static void examine_module(struct recorder *recorder, const struct loaded_module *module, bool is_late)
{
    const struct session_settings *settings = &recorder->session->settings;
    api_connect(recorder, module);
    if (module_symbol(module, "_cgo_topofstack").address)
        atomic_fetch_add(&recorder->session->channel.header->process_counts[COUNT_GO_MODULES], 1);
    bool has_runtime = runtimes_look_in(recorder->session, module);
    if (!is_late) {
        unwind_data_search(recorder, module);
        return;
    }
    // A pool's functions may be in any module, since only memattach can read the full symbol table.
    bool needs_hooks =
        settings->handshake_address[0] &&
        (has_runtime || settings->pools.count || (settings->track & TRACK_HEAP && has_allocator(module)));
    const char *forbidden = needs_hooks ? sandbox_forbidden_call(TO_ASK | TO_PATCH) : NULL;
    if (forbidden)
        record_forbidden(recorder, "a module that was loaded later is not hooked", forbidden);
    else if (needs_hooks || (settings->handshake_address[0] && module_symbol(module, UNWIND_MARKER).address &&
                             !sandbox_forbidden_call(TO_ASK | TO_PATCH)))
        hook_new_module(recorder, module);
    runtimes_start(recorder, FOUND_UNRELOCATED);
}

// A module that finds no room is treated as generated code. It may find room later, when its code has run.
static void add_module(struct recorder *recorder, const struct link_map *link)
{
    struct session *session = recorder->session;
    struct loaded_module loaded;
    if (code_map_is_full(&session->code)) {
        _Static_assert(CODE_MAP_MAX_MODULES == 4096, "the note below");
        record_note(recorder,
                    "there are more than 4096 modules; from here on, frames in new ones may lack their "
                    "names and callers, and their allocators are not hooked");
        session->has_skipped_modules = true;
        return;
    }
    if (!module_init(&loaded, link))
        return; // it has no code, or its code will be treated as generated
    struct build_id build_id = module_build_id(&loaded);
    struct eh_frame_tables tables = module_unwind_tables(&loaded);
    // Without a build-id, a file of the same name may have other content.
    uint64_t identity = hash_bytes(loaded.image.code_start, &build_id, sizeof build_id) +
                        (build_id.size ? 0 : session->module_scans);
    if (link->l_name)
        identity = hash_bytes(identity, link->l_name, strnlen(link->l_name, WIRE_MAX_PATH));
    uint32_t serial = ++session->module_loads;
    bool is_sent = modules_send_missing(recorder) && modules_send(recorder, &loaded, serial);
    struct code_module *module =
        code_map_add(&session->code, loaded.image.code_start, loaded.image.code_end, &tables, identity);
    module->last_seen = session->module_scans;
    module->dynamic = link->l_ld;
    module->link = link;
    module->serial = serial;
    if (!is_sent)
        modules_send_later(session, module);
    examine_module(recorder, &loaded, session->module_scans > 1 && !session->has_skipped_modules);
}

// Modules are mostly stored in the list's order, so each search starts where the last one ended.
static struct code_module *find_module(struct code_map *code, const struct link_map *link, uint32_t *from)
{
    uint32_t count = code->module_count;
    for (uint32_t i = 0; i < count; i++) {
        struct code_module *module = &code->modules[(*from + i) % count];
        // The loader itself is in every namespace, each time with another link_map but the same dynamic
        // section.
        if (module->end && module->dynamic == link->l_ld) {
            *from += i;
            return module;
        }
    }
    return NULL;
}

void loader_scan(struct recorder *recorder)
{
    struct session *session = recorder->session;
    struct code_map *code = &session->code;
    uint32_t from = 0;
    session->module_scans++;
    for (const struct r_debug *space = first_namespace(session); space; space = libc.next_namespace(space)) {
        for (const struct link_map *link = space->r_map; link; link = link->l_next) {
            struct code_module *module = find_module(code, link, &from);
            if (module)
                module->last_seen = session->module_scans;
            else
                add_module(recorder, link);
        }
    }
    for (struct code_module *module = code->modules; module < code->modules + code->module_count; module++) {
        if (module->end && module->last_seen != session->module_scans) {
            runtimes_forget_module(module->start);
            patching_forget_module(module->start, module->end);
            code_map_remove(code, module);
            modules_send_gone(recorder, module);
        }
    }
}

static void follow_change(struct recorder *recorder)
{
    struct session *session = recorder->session;
    bool adding = false, unloading = false;
    for (const struct r_debug *space = first_namespace(session); space; space = libc.next_namespace(space)) {
        adding |= space->r_state == RT_ADD;
        unloading |= space->r_state == RT_DELETE;
    }
    if (unloading) {
        code_map_begin_unloading(&session->code);
    } else if (!adding) {
        loader_scan(recorder);
        code_map_end_unloading(&session->code);
    }
}

void hook_loader(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, void (*original)(void))
{
    (void)a, (void)b, (void)c, (void)d;
    struct thread_state *self = thread_self();
    if (self) {
        uintptr_t outer = self->busy;
        // An allocator may load a library, so this hook also runs when it is nested in another.
        thread_set_busy(self, THIS_FRAME() + BUSY_RECORDING);
        uint64_t open_id = atomic_load(&recording.session_id);
        struct recorder *recorder = NULL;
        if (open_id && !(outer & BUSY_RECORDING))
            recorder =
                open_id == self->session_id ? self->recorder : thread_claim_recorder(self, recording.session);
        if (recorder)
            follow_change(recorder);
        else if (open_id)
            channel_fail(&recording.session->channel, pages_failure());
        thread_set_busy(self, outer);
    }
    original();
}
