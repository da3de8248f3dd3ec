#include "reader/analysis/offline_symbols.h"

#include "reader/symbols/resolver.h"
#include "share/util/debug_files.h"
#include "share/util/files.h"
#include "share/util/hash.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fts.h>

struct found_file {
    struct build_id build_id;
    char *path;
    bool has_lines;
};

struct finder {
    const struct symbol_places *places;
    int root; // the sysroot, or our own
    bool has_scanned, has_tried_servers;
    VECTOR(struct found_file) scanned;
    void *servers;
    int (*ask_servers)(void *, const unsigned char *, int, char **);
};

// Keeps them reachable: a resolver lasts as long as the process.
static VECTOR(struct resolver *) resolvers;

static void scan_folder(struct finder *finder, const char *folder)
{
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        AUTO_CLOSE int fd = entry->fts_info == FTS_F ? open(entry->fts_accpath, O_RDONLY | O_CLOEXEC) : -1;
        Elf *elf = elf_file_open(fd);
        struct found_file file = {elf_file_build_id(elf), NULL, elf_file_has_dwarf(elf)};
        file.path = file.build_id.size ? must_strdup(entry->fts_path) : NULL;
        if (file.path)
            vector_push(&finder->scanned, file);
        elf_end(elf);
    }
    if (walk)
        fts_close(walk);
}

// Under its usual name if it is there; else any file in the folders will do, whatever it is called.
static int find_in_folders(struct finder *finder, const struct build_id *build_id)
{
    const struct found_file *best = NULL;
    vector_for_each(folder, &finder->places->debug_folders) {
        AUTO_FREE char *path = build_id_path(*folder, build_id);
        int fd = elf_file_if_matching(open(path, O_PATH | O_CLOEXEC), build_id);
        if (fd >= 0)
            return fd;
    }
    for (size_t i = 0; i < finder->places->debug_folders.count && !finder->has_scanned; i++)
        scan_folder(finder, finder->places->debug_folders.items[i]);
    finder->has_scanned = true;
    vector_for_each(file, &finder->scanned) {
        if (build_id_equal(&file->build_id, build_id) && (!best || file->has_lines))
            best = file;
    }
    return best ? open(best->path, O_RDONLY | O_CLOEXEC) : -1;
}

// libdebuginfod is loaded only when it is wanted: it brings libcurl, and may not be installed.
static int find_on_servers(struct finder *finder, const struct build_id *build_id)
{
    const char *urls = getenv("DEBUGINFOD_URLS");
    if (urls && *urls && !finder->has_tried_servers) {
        void *library = dlopen("libdebuginfod.so.1", RTLD_LAZY);
        void *(*begin)(void) = library ? dlsym(library, "debuginfod_begin") : NULL;
        static void *client;
        finder->servers = client = begin && !client ? begin() : client;
        finder->ask_servers = library ? dlsym(library, "debuginfod_find_debuginfo") : NULL;
        if (!library)
            say("DEBUGINFOD_URLS is set, but libdebuginfod is missing; install libdebuginfod1");
    }
    finder->has_tried_servers = true;
    if (!finder->servers || !finder->ask_servers)
        return -1;
    AUTO_CLOSE int fd = finder->ask_servers(finder->servers, build_id->bytes, build_id->size, NULL);
    return fd >= 0 && elf_file_matches(fd, build_id) ? take_fd(&fd) : -1;
}

static bool has_lines(int fd, int root, const char *path, const struct build_id *build_id)
{
    Elf *elf = elf_file_open(fd), *debug = elf_file_find_debug(elf, root, path, build_id);
    bool found = debug || elf_file_has_dwarf(elf);
    elf_end(elf);
    elf_end(debug);
    return found;
}

static struct resolver *find_resolver(struct finder *finder, const char *path,
                                      const struct build_id *build_id)
{
    AUTO_CLOSE int fd = find_in_folders(finder, build_id);
    if (fd < 0 && finder->places->sysroot)
        fd = elf_file_if_matching(locate_in_root(finder->root, path), build_id);
    bool is_enough = (fd >= 0 || finder->places->sysroot) && has_lines(fd, finder->root, path, build_id);
    AUTO_CLOSE int served = is_enough ? -1 : find_on_servers(finder, build_id);
    if (!is_enough && fd < 0 && served < 0)
        return NULL;
    return resolver_new(served >= 0 ? served : fd, finder->root, path, build_id, (range_list){0});
}

struct renaming {
    struct profile *profile;
    struct frame frame;
};

static void add_location(void *context, const char *function, const char *file, uint64_t line)
{
    struct renaming *renaming = context;
    struct profile *profile = renaming->profile;
    profile_add_location(profile, &renaming->frame,
                         (struct location){profile_add_text(profile, function),
                                           profile_add_text(profile, file), (uint32_t)line});
}

static bool lacks_line(const struct profile *profile, const struct frame *frame)
{
    return !frame->location_count ||
           !profile->locations.items[profile_frame_locations(profile, frame)[0]].file;
}

void symbols_add_afterwards(const struct symbol_places *places, struct profile *profile)
{
    struct finder finder = {places, open(places->sysroot ? places->sysroot : "/", O_PATH | O_CLOEXEC)};
    struct id_map resolver_ids = {0};
    vector_for_each(frame, &profile->frames) {
        const struct profile_module *module = &profile->modules.items[frame->module];
        if (!module->build_id.size || !lacks_line(profile, frame))
            continue;
        uint32_t id = id_map_intern(&resolver_ids, hash_bytes(0, &module->build_id, sizeof module->build_id),
                                    (uint32_t)resolvers.count);
        if (id == resolvers.count)
            vector_push(&resolvers,
                        find_resolver(&finder, profile_text(profile, module->path), &module->build_id));
        struct renaming renaming = {profile, {frame->module, .kind = frame->kind, .offset = frame->offset}};
        if (resolvers.items[id])
            resolver_locate(resolvers.items[id], frame->offset, add_location, &renaming);
        if (renaming.frame.location_count)
            *frame = renaming.frame;
    }
    vector_for_each(file, &finder.scanned)
        free(file->path);
    vector_deinit(&finder.scanned);
    id_map_deinit(&resolver_ids);
    close_fd_at(&finder.root);
}
