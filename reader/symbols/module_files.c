#include "reader/symbols/module_files.h"

#include "share/elf/image.h"
#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <sys/stat.h>

enum { MAX_SYMBOLS = 1 << 20, MAX_NAME_SIZE = 1024 };

// No descriptor is kept for each module, since a program may have more modules than we may have descriptors.
// Its file stays mapped instead, and the modules of one program share a root.
struct root {
    int fd;
    pid_t reader;
    int readers_fd;
    size_t users;
};

struct module_file {
    struct located_file file; // until the resolver takes it
    struct root *root;
    char *path;
    struct build_id build_id;
    struct stat status; // zeroed if no matching file was found
    range_list exports; // used instead of a missing file
    struct resolver *resolver;
    size_t users;
};

static VECTOR(struct module_file *) open_files;

// Takes over `*fd` unless another module has that root.
static struct root *share_root(int *fd, pid_t reader, int readers_fd)
{
    struct root *root = NULL;
    for (size_t i = open_files.count; i-- > 0 && !root;) {
        struct root *known = open_files.items[i]->root;
        if (known->reader == reader && known->readers_fd == readers_fd && same_file(known->fd, *fd))
            root = known;
    }
    if (!root) {
        root = must_calloc(1, sizeof *root);
        *root = (struct root){take_fd(fd), reader, readers_fd};
    }
    root->users++;
    return root;
}

// Finds a file that was deleted or replaced, or loaded by a relative name, while it is still mapped.
static int open_mapped_file(const struct module_reference *reference, int root)
{
    struct memory_map map;
    pid_t view = proc_live_thread(reference->pid);
    const struct mapping *mapping =
        memory_map_init(&map, view) ? memory_map_find(&map, reference->header) : NULL;
    int fd = -1;
    // Without a build-id, only the name can show that no other file has been mapped at the address since.
    if (mapping && (reference->build_id.size || strstr(mapping->path, path_file_name(reference->path)))) {
        fd = elf_file_if_matching(proc_locate_mapped_file(view, mapping), &reference->build_id);
        if (fd < 0)
            fd = elf_file_if_matching(locate_in_root(root, mapping->path), &reference->build_id);
    }
    memory_map_deinit(&map);
    return fd;
}

static int find_file(const struct module_reference *reference, pid_t reader, int root)
{
    const struct build_id *build_id = &reference->build_id;
    int fd = -1;
    if (reference->program_fd >= 0)
        fd = elf_file_if_matching(proc_locate_fd(reader, reference->program_fd), build_id);
    if (fd < 0 && !build_id->size)
        fd = open_mapped_file(reference, root);
    if (fd < 0)
        fd = elf_file_if_matching(locate_in_root(root, reference->path), build_id);
    if (fd < 0 && build_id->size)
        fd = open_mapped_file(reference, root);
    return fd;
}

static bool read_memory(void *memory, uint64_t address, void *bytes, size_t size)
{
    return pread_fully(*(int *)memory, bytes, size, address);
}

// Linkers put the notes right after the headers, so the build-id is in the first page.
static bool has_build_id(int memory, uint64_t header, const struct build_id *build_id)
{
    size_t size = (size_t)getpagesize();
    AUTO_FREE uint8_t *page = must_calloc(size, 1);
    return build_id->size && pread_fully(memory, page, size, header) &&
           memmem(page, size, build_id->bytes, build_id->size);
}

// Reads the exported functions of a module whose file is gone from the program's memory, if it is still
// loaded.
static void read_exports(range_list *symbols, const struct module_reference *module)
{
    AUTO_CLOSE int memory = proc_open(proc_live_thread(module->pid), "mem", O_RDONLY);
    struct byte_source source = {read_memory, &memory};
    struct elf_image image;
    uint64_t header = module->header;
    if (!has_build_id(memory, header, &module->build_id) || !elf_image_init(&image, &source, header))
        return;
    uint32_t count = elf_image_symbol_count(&image, &source);
    GElf_Sym symbol;
    for (size_t i = 0; i < MINIMUM(count, MAX_SYMBOLS) &&
                       read_memory(&memory, image.symbols + i * sizeof symbol, &symbol, sizeof symbol);
         i++) {
        char name[MAX_NAME_SIZE] = "";
        if (is_function_symbol(&symbol) &&
            pread(memory, name, sizeof name - 1, (off_t)(image.strings + symbol.st_name)) > 0 && *name)
            vector_push(symbols, symbol_range(&symbol, must_strdup(name)));
    }
}

// Modules share an entry only if their files are the same in every way. The root matters because debug files
// are looked for in it, and the change time because a file may be rewritten in place.
static struct module_file *find_open(int root, const struct stat *status,
                                     const struct module_reference *reference)
{
    vector_for_each(file, &open_files) {
        if ((*file)->status.st_ino == status->st_ino && (*file)->status.st_dev == status->st_dev &&
            same_file((*file)->root->fd, root) && (*file)->status.st_size == status->st_size &&
            memcmp(&(*file)->status.st_ctim, &status->st_ctim, sizeof status->st_ctim) == 0 &&
            build_id_equal(&(*file)->build_id, &reference->build_id) &&
            text_equal((*file)->path, reference->path))
            return *file;
    }
    return NULL;
}

struct module_file *module_file_open(const struct module_reference *reference, pid_t reader)
{
    AUTO_CLOSE int root = proc_locate_fd(reader, reference->root_fd);
    AUTO_CLOSE int fd = find_file(reference, reader, root);
    struct stat status = {0};
    struct module_file *file = fstat(fd, &status) == 0 ? find_open(root, &status, reference) : NULL;
    if (!file) {
        file = must_calloc(1, sizeof *file);
        *file = (struct module_file){located_file_open(fd, root), NULL, must_strdup(reference->path),
                                     reference->build_id, status};
        file->root = share_root(&root, reader, reference->root_fd);
        if (fd < 0)
            read_exports(&file->exports, reference);
        vector_push(&open_files, file);
    }
    file->users++;
    return file;
}

void module_file_close(struct module_file *file)
{
    if (!file || --file->users)
        return;
    for (size_t i = 0; i < open_files.count; i++) {
        if (open_files.items[i] == file)
            vector_remove(&open_files, i);
    }
    resolver_free(file->resolver);
    ranges_free_with_names(&file->exports);
    located_file_close(&file->file);
    if (!--file->root->users) {
        close_fd_at(&file->root->fd);
        free(file->root);
    }
    free(file->path);
    free(file);
}

struct resolver *module_file_resolver(struct module_file *file)
{
    if (!file->resolver) {
        struct debug_search search = {file->root->fd, file->path, &file->build_id};
        file->resolver = resolver_new(file->file, &search, file->exports);
        file->file = (struct located_file){0};
    }
    return file->resolver;
}
