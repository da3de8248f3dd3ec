#include "reader/analysis/offline_symbols.h"

#include "reader/symbols/resolver.h"
#include "share/elf/debug_files.h"
#include "share/util/files.h"
#include "share/util/hash.h"
#include "share/util/text.h"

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
    int root; // the sysroot, or else this machine's root folder
    bool has_scanned, has_tried_servers;
    VECTOR(struct found_file) scanned;
    void *servers;
    int (*ask_servers)(void *, const unsigned char *, int, char **);
    VECTOR(struct resolver *) resolvers; // NULL for a module whose file was not found
    struct id_map resolver_ids; // by build-id
};

static void scan_folder(struct finder *finder, const char *folder)
{
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    for (FTSENT *entry; walk && (entry = fts_read(walk));) {
        AUTO_CLOSE int fd = entry->fts_info == FTS_F ? open(entry->fts_accpath, O_RDONLY | O_CLOEXEC) : -1;
        Elf *elf = elf_file_open(fd);
        struct build_id build_id = elf_file_build_id(elf);
        if (build_id.size)
            vector_push(&finder->scanned,
                        (struct found_file){build_id, must_strdup(entry->fts_path), elf_file_has_dwarf(elf)});
        elf_end(elf);
    }
    if (walk)
        fts_close(walk);
}

// Tries the usual .build-id path first, and then every file in the folders, whatever its name.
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
        finder->servers = begin ? begin() : NULL;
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

static int find_supplementary(void *finder, const struct build_id *build_id)
{
    int fd = find_in_folders(finder, build_id);
    return fd >= 0 ? fd : find_on_servers(finder, build_id);
}

static bool has_lines(int fd, const struct debug_search *search)
{
    struct error ignored;
    Elf *elf = elf_file_open(fd);
    struct located_file debug = debug_file_find(elf, search, &ignored);
    bool found = debug.elf || elf_file_has_dwarf(elf);
    elf_end(elf);
    located_file_close(&debug);
    return found;
}

static struct resolver *find_resolver(struct finder *finder, const char *path,
                                      const struct build_id *build_id)
{
    struct debug_search search = {finder->root, path, build_id, find_supplementary, finder};
    AUTO_CLOSE int fd = find_in_folders(finder, build_id);
    if (fd < 0 && finder->places->sysroot)
        fd = elf_file_if_matching(locate_in_root(finder->root, path), build_id);
    bool is_enough = (fd >= 0 || finder->places->sysroot) && has_lines(fd, &search);
    AUTO_CLOSE int served = is_enough ? -1 : find_on_servers(finder, build_id);
    if (!is_enough && fd < 0 && served < 0)
        return NULL;
    return resolver_new(located_file_open(served >= 0 ? served : fd, finder->root), &search, (range_list){0});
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

// What came of a module's debug data now replaces what the recordings said of it.
static void replace_notes(struct profile *profile, const struct profile_module *module, const char *problem)
{
    AUTO_FREE char *start = unread_debug_data_note(profile_text(profile, module->path), "");
    vector_for_each(trace, &profile->traces) {
        for (size_t i = trace->notes.count; i-- > 0;) {
            if (text_starts_with(profile_text(profile, trace->notes.items[i]), start))
                vector_remove(&trace->notes, i);
        }
    }
    AUTO_FREE char *note =
        problem ? unread_debug_data_note(profile_text(profile, module->path), problem) : NULL;
    if (note && profile->traces.count)
        vector_push(&profile->traces.items[0].notes, profile_add_text(profile, note));
}

static uint64_t key_of(const struct profile_module *module)
{
    return hash_bytes(0, &module->build_id, sizeof module->build_id);
}

static void update_notes(const struct finder *finder, struct profile *profile)
{
    vector_for_each(module, &profile->modules) {
        uint32_t id = id_map_find(&finder->resolver_ids, key_of(module));
        struct resolver *resolver = id < finder->resolvers.count ? finder->resolvers.items[id] : NULL;
        if (resolver && (resolver_problem(resolver) || resolver_has_lines(resolver)))
            replace_notes(profile, module, resolver_problem(resolver));
    }
}

void symbolize_offline(const struct symbol_places *places, struct profile *profile)
{
    static struct finder finder;
    if (!finder.places)
        finder = (struct finder){places, open(places->sysroot ? places->sysroot : "/", O_PATH | O_CLOEXEC)};
    vector_for_each(frame, &profile->frames) {
        const struct profile_module *module = &profile->modules.items[frame->module];
        if (!module->build_id.size || !lacks_line(profile, frame))
            continue;
        uint32_t id = id_map_intern(&finder.resolver_ids, key_of(module), (uint32_t)finder.resolvers.count);
        if (id == finder.resolvers.count)
            vector_push(&finder.resolvers,
                        find_resolver(&finder, profile_text(profile, module->path), &module->build_id));
        struct renaming renaming = {profile, {frame->module, .kind = frame->kind, .offset = frame->offset}};
        if (finder.resolvers.items[id])
            resolver_locate(finder.resolvers.items[id], frame->offset, add_location, &renaming);
        if (renaming.frame.location_count)
            *frame = renaming.frame;
    }
    update_notes(&finder, profile);
}
