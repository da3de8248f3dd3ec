#include "preload/loader.h"

#include "preload/new_modules.h"
#include "preload/runtimes/runtimes.h"
#include "preload/system.h"
#include "preload/thread.h"
#include "share/util/hash.h"

#include <link.h>
#include <string.h>

// From glibc 2.35 on, r_version is 2 once dlmopen has made a second namespace.
struct loader_namespace {
    struct r_debug debug;
    const struct loader_namespace *next;
};

static const struct loader_namespace *first_namespace(const struct session *session)
{
    return (const struct loader_namespace *)session->settings.loader_debug;
}

static const struct loader_namespace *next_namespace(const struct loader_namespace *space)
{
    return space->debug.r_version >= 2 ? space->next : NULL;
}

// Writes the module's path, made absolute, and returns its length.
static size_t write_path(char *path, const char *name)
{
    size_t length = 0;
    if (name[0] != '/' && strchr(name, '/')) {
        long size = SYSCALL(getcwd, path, WIRE_MAX_PATH / 2);
        length = size > 0 ? (size_t)size : 0;
        if (length)
            path[length - 1] = '/';
    }
    size_t name_length = strnlen(name, WIRE_MAX_PATH - length);
    memcpy(path + length, name, name_length);
    return length + name_length;
}

static void send_module(struct recorder *recorder, const struct link_map *link,
                        const struct module_layout *layout)
{
    const char *name = link->l_name ? link->l_name : "";
    size_t longest = name[0] == '/' ? strnlen(name, WIRE_MAX_PATH) : WIRE_MAX_PATH;
    struct wire_module *record = stream_reserve(&recorder->stream, WIRE_WORDS(*record) + (longest + 7) / 8);
    if (!record)
        return;
    size_t path_size = write_path(record->path, name);
    uintptr_t our_code = (uintptr_t)send_module;
    uint64_t flags = link == first_namespace(recorder->session)->debug.r_map ? WIRE_MODULE_IS_PROGRAM : 0;
    if (our_code >= layout->start && our_code < layout->end)
        flags |= WIRE_MODULE_IS_OURS;
    *record = (struct wire_module){stream_stamp(&recorder->stream, WIRE_MODULE),
                                   path_size,
                                   layout->start,
                                   layout->end,
                                   link->l_addr,
                                   flags,
                                   layout->header,
                                   layout->build_id};
    stream_commit(&recorder->stream, WIRE_WORDS(*record) + (path_size + 7) / 8);
}

static bool add_module(struct recorder *recorder, const struct link_map *link)
{
    struct session *session = recorder->session;
    struct module_layout layout;
    if (!module_layout_find(link, &layout))
        return true; // it has no code, or that is then treated as generated code
    // Without a build-id, nothing says that a file of the same name has the same content.
    uint64_t identity = hash_bytes(layout.start, &layout.build_id, sizeof layout.build_id) +
                        (layout.build_id.size ? 0 : session->module_scans);
    if (link->l_name)
        identity = hash_bytes(identity, link->l_name, strnlen(link->l_name, WIRE_MAX_PATH));
    send_module(recorder, link, &layout);
    struct code_module *module =
        code_map_add(&session->code, layout.start, layout.end, &layout.tables, identity);
    if (!module)
        return false;
    module->last_seen = session->module_scans;
    module->dynamic = link->l_ld;
    new_module_examine(recorder, &layout, session->module_scans > 1);
    return true;
}

// Modules mostly lie in the list's order, so the search goes on from where the last one ended.
static struct code_module *find_module(struct code_map *code, const struct link_map *link, uint32_t *from)
{
    uint32_t count = code->module_count;
    for (uint32_t i = 0; i < count; i++) {
        struct code_module *module = &code->modules[(*from + i) % count];
        // The loader itself is in every namespace, each time with another link_map.
        if (module->end && module->dynamic == link->l_ld) {
            *from += i;
            return module;
        }
    }
    return NULL;
}

bool loader_scan(struct recorder *recorder)
{
    struct session *session = recorder->session;
    struct code_map *code = &session->code;
    uint32_t from = 0;
    session->module_scans++;
    for (const struct loader_namespace *space = first_namespace(session); space;
         space = next_namespace(space)) {
        for (const struct link_map *link = space->debug.r_map; link; link = link->l_next) {
            struct code_module *module = find_module(code, link, &from);
            if (module)
                module->last_seen = session->module_scans;
            else if (!add_module(recorder, link))
                return false;
        }
    }
    for (struct code_module *module = code->modules; module < code->modules + code->module_count; module++) {
        if (module->end && module->last_seen != session->module_scans) {
            stream_put_word(&recorder->stream, WIRE_MODULE_GONE, module->start);
            runtimes_forget_module(module->start);
            code_map_remove(code, module);
        }
    }
    return true;
}

static void follow_change(struct recorder *recorder)
{
    struct session *session = recorder->session;
    bool adding = false, unloading = false;
    for (const struct loader_namespace *space = first_namespace(session); space;
         space = next_namespace(space)) {
        adding |= space->debug.r_state == RT_ADD;
        unloading |= space->debug.r_state == RT_DELETE;
    }
    if (unloading) {
        code_map_begin_unloading(&session->code);
    } else if (!adding) {
        if (!loader_scan(recorder))
            gate_fail(&session->channel, WIRE_OUT_OF_RESOURCES);
        code_map_end_unloading(&session->code);
    }
}

static void enter_and_follow(struct thread_state *self, uintptr_t frame)
{
    uintptr_t outer = self->busy;
    // An allocator may load a library, and a change must not be missed even then.
    thread_set_busy(self, frame + BUSY_RECORDING);
    uint64_t open_id = atomic_load(&gate.session_id);
    if (open_id) {
        struct recorder *recorder = NULL;
        if (!(outer & BUSY_RECORDING))
            recorder =
                open_id == self->session_id ? self->recorder : thread_claim_recorder(self, gate.session);
        if (recorder)
            follow_change(recorder);
        else
            gate_fail(gate.channel, gate_mapping_failure());
    }
    thread_set_busy(self, outer);
}

void hook_loader(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, void (*original)(void))
{
    (void)a, (void)b, (void)c, (void)d;
    struct thread_state *self = thread_self();
    if (self)
        enter_and_follow(self, THIS_FRAME());
    original();
}
