#include "preload/events/modules.h"

#include <string.h>

enum { LONGEST_RECORD = WIRE_WORDS(struct wire_module) + WIRE_MAX_PATH / 8 };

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

bool modules_send(struct recorder *recorder, const struct loaded_module *module, uint32_t serial)
{
    const struct link_map *link = module->link;
    const struct r_debug *first_namespace = (const struct r_debug *)recorder->session->settings.loader_debug;
    const char *name = link->l_name ? link->l_name : "";
    size_t longest = name[0] == '/' ? strnlen(name, WIRE_MAX_PATH) : WIRE_MAX_PATH;
    struct wire_module *record =
        stream_reserve_definition(&recorder->stream, WIRE_WORDS(*record) + (longest + 7) / 8);
    if (!record)
        return false;
    size_t path_size = write_path(record->path, name);
    uint64_t flags = link == first_namespace->r_map ? WIRE_MODULE_IS_PROGRAM : 0;
    if (code_range_has(code_range_of(module), (uintptr_t)modules_send))
        flags |= WIRE_MODULE_IS_OURS;
    *record = (struct wire_module){stream_stamp(&recorder->stream, WIRE_MODULE),
                                   path_size,
                                   module->image.code_start,
                                   module->image.code_end,
                                   link->l_addr,
                                   flags,
                                   module->image.start,
                                   module_build_id(module),
                                   serial};
    stream_commit(&recorder->stream, WIRE_WORDS(*record) + (path_size + 7) / 8);
    return true;
}

// A record is missing while its field holds the module's serial number.
static void set_missing(struct session *session, _Atomic uint32_t *field, uint32_t serial)
{
    atomic_fetch_add(&session->missing_module_records, 1);
    if (atomic_exchange(field, serial))
        atomic_fetch_sub(&session->missing_module_records, 1);
}

static bool clear_missing(struct session *session, _Atomic uint32_t *field, uint32_t serial)
{
    bool was_missing = atomic_compare_exchange_strong(field, &serial, 0);
    if (was_missing)
        atomic_fetch_sub(&session->missing_module_records, 1);
    return was_missing;
}

void modules_send_later(struct session *session, struct code_module *module)
{
    set_missing(session, &module->missing_load, module->serial);
}

void modules_send_gone(struct recorder *recorder, struct code_module *module)
{
    if (!clear_missing(recorder->session, &module->missing_load, module->serial))
        set_missing(recorder->session, &module->missing_unload, module->serial);
    modules_send_missing(recorder);
}

static bool send_missing_unload(struct recorder *recorder, struct code_module *module)
{
    uint32_t serial = atomic_load(&module->missing_unload);
    struct wire_free *record =
        serial ? stream_reserve_definition(&recorder->stream, WIRE_WORDS(*record)) : NULL;
    if (!record)
        return !serial;
    *record = (struct wire_free){stream_stamp(&recorder->stream, WIRE_MODULE_GONE), serial};
    stream_commit(&recorder->stream, WIRE_WORDS(*record));
    clear_missing(recorder->session, &module->missing_unload, serial);
    return true;
}

static bool send_missing_load(struct recorder *recorder, struct code_module *module)
{
    struct session *session = recorder->session;
    if (!atomic_load(&module->missing_load))
        return true;
    // Any wait for room comes first, since the loader cannot unload while the modules are pinned.
    if (!stream_reserve_definition(&recorder->stream, LONGEST_RECORD) || !code_map_pin(&session->code))
        return false;
    uint32_t serial = atomic_load(&module->missing_load);
    struct loaded_module loaded;
    if (serial && module_init(&loaded, module->link))
        modules_send(recorder, &loaded, serial);
    if (serial)
        clear_missing(session, &module->missing_load, serial);
    code_map_unpin(&session->code);
    return true;
}

bool modules_send_missing_slowly(struct recorder *recorder)
{
    struct code_map *code = &recorder->session->code;
    // This spares each allocation in a gap the search.
    if (!stream_reserve_definition(&recorder->stream, 1))
        return false;
    for (struct code_module *module = code->modules; module < code->modules + code->module_count; module++) {
        if (!send_missing_unload(recorder, module) || !send_missing_load(recorder, module))
            return false;
    }
    return true;
}
