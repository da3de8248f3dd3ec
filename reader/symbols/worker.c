#include "reader/symbols/worker.h"

#include "reader/symbols/exports.h"
#include "reader/symbols/perf_map.h"
#include "reader/symbols/resolver.h"
#include "reader/trace/buffer.h"
#include "share/util/files.h"
#include "share/util/proc.h"
#include "share/util/string_pool.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

struct known_module {
    int fd, root; // -1 where no matching file was found
    char *path;
    range_list exports; // in place of such a file
    struct resolver *resolver; // made for its first frame
};

typedef VECTOR(struct known_module *) known_modules;

static struct perf_map perf_map;

static int locate_readers_fd(int fd)
{
    return proc_locate_fd(getppid(), fd);
}

// Finds a file that was deleted or replaced, or loaded by a relative name, while it is still mapped.
static int open_mapped_file(const struct module_reference *reference, int root)
{
    struct memory_map map;
    pid_t view = proc_live_thread(reference->pid);
    const struct mapping *mapping =
        memory_map_init(&map, view) ? memory_map_find(&map, reference->header) : NULL;
    int fd = -1;
    // Without a build-id only the name shows that the address has not been reused since.
    if (mapping && (reference->build_id.size || strstr(mapping->path, path_file_name(reference->path)))) {
        fd = elf_file_if_matching(proc_locate_mapped_file(view, mapping), &reference->build_id);
        if (fd < 0)
            fd = elf_file_if_matching(locate_in_root(root, mapping->path), &reference->build_id);
    }
    memory_map_deinit(&map);
    return fd;
}

static struct known_module *open_module(const struct module_reference *reference)
{
    struct known_module *module = must_calloc(1, sizeof *module);
    const struct build_id *build_id = &reference->build_id;
    *module = (struct known_module){-1, locate_readers_fd(reference->root_fd), must_strdup(reference->path)};
    if (reference->program_fd >= 0)
        module->fd = elf_file_if_matching(locate_readers_fd(reference->program_fd), build_id);
    if (module->fd < 0 && !build_id->size)
        module->fd = open_mapped_file(reference, module->root);
    if (module->fd < 0)
        module->fd = elf_file_if_matching(locate_in_root(module->root, reference->path), build_id);
    if (module->fd < 0 && build_id->size)
        module->fd = open_mapped_file(reference, module->root);
    if (module->fd < 0)
        exports_read(&module->exports, reference);
    return module;
}

struct answer {
    struct string_pool strings;
    struct table_writer table;
    uint64_t frame;
};

static void add_location(void *context, const char *function, const char *file, uint64_t line)
{
    enum { LONGEST_NAME = 16384 };
    struct answer *answer = context;
    uint64_t values[] = {
        [SYMBOL_FRAME] = table_delta(&answer->table, SYMBOL_FRAME, answer->frame),
        [SYMBOL_FUNCTION] = string_pool_add(&answer->strings, function, LONGEST_NAME),
        [SYMBOL_FILE] = string_pool_add(&answer->strings, file, LONGEST_NAME),
        [SYMBOL_LINE] = line,
    };
    table_add_row(&answer->table, values, LENGTH(values));
}

// `resolver` is NULL for generated code.
static void put_symbols(buffer *out, struct resolver *resolver, const struct frame_reference *frames,
                        size_t count)
{
    struct answer answer = {0};
    buffer payload = {0};
    string_pool_init(&answer.strings);
    for (size_t i = 0; i < count; i++) {
        answer.frame = frames[i].frame;
        const char *name = resolver ? NULL : perf_map_find(&perf_map, frames[i].offset);
        if (resolver)
            resolver_locate(resolver, frames[i].offset, add_location, &answer);
        else if (name)
            add_location(&answer, name, "", 0);
    }
    if (answer.table.row_count) {
        put_varint(&payload, answer.strings.strings.count - 1);
        for (uint32_t id = 1; id < answer.strings.strings.count; id++)
            put_text(&payload, string_pool_get(&answer.strings, id));
        put_table(&payload, &answer.table);
        put_record(out, RECORD_SYMBOLS, &payload);
    }
    vector_deinit(&payload);
    table_writer_deinit(&answer.table);
    string_pool_deinit(&answer.strings);
}

// The module's resolver, once it has frames.
static struct resolver *prepare_module(known_modules *modules, const struct symbol_request *request)
{
    const struct module_reference *reference = &request->module;
    if (reference->id == MODULE_NONE) {
        AUTO_CLOSE int root = locate_readers_fd(reference->root_fd);
        AUTO_CLOSE int file = reopen_regular(locate_in_root(root, reference->path));
        if (request->frame_count)
            perf_map_update(&perf_map, file);
        return NULL;
    }
    while (modules->count <= reference->id)
        vector_push(modules, NULL);
    if (!modules->items[reference->id])
        modules->items[reference->id] = open_module(reference);
    struct known_module *module = modules->items[reference->id];
    if (request->frame_count && !module->resolver)
        module->resolver =
            resolver_new(module->fd, module->root, module->path, &reference->build_id, module->exports);
    return module->resolver;
}

static bool serve_request(int socket, known_modules *modules)
{
    static struct symbol_request request;
    static struct frame_reference frames[SYMBOL_REQUEST_MAX_FRAMES];
    if (!read_fully(socket, &request, sizeof request) || request.frame_count > LENGTH(frames) ||
        !read_fully(socket, frames, request.frame_count * sizeof *frames))
        return false;
    buffer records = {0};
    struct resolver *resolver = prepare_module(modules, &request);
    put_symbols(&records, resolver, frames, request.frame_count);
    uint64_t size = records.count;
    bool sent = write_fully(socket, &size, sizeof size) && write_fully(socket, records.items, size);
    vector_deinit(&records);
    return sent;
}

// A file made to blow up must cost this process its life, and the machine nothing.
static void limit_self(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // The kernel's first choice too, where a cgroup that we share with the program runs out.
    proc_offer_to_oom_killer(getpid());
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
#ifndef __SANITIZE_ADDRESS__
    rlim_t quarter = (rlim_t)sysconf(_SC_PHYS_PAGES) / 4 * MACHINE_PAGE_SIZE;
    setrlimit(RLIMIT_DATA, &(struct rlimit){quarter, quarter});
#endif
}

int symbol_worker_main(int socket)
{
    static known_modules modules;
    // It was started as /proc/self/exe.
    prctl(PR_SET_NAME, "memattach-names");
    limit_self();
    while (serve_request(socket, &modules))
        continue;
    return 0;
}
