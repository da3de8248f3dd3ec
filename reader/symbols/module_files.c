#include "reader/symbols/module_files.h"

#include "reader/symbols/exports.h"
#include "share/util/files.h"
#include "share/util/proc.h"
#include "share/util/text.h"

#include <string.h>
#include <sys/stat.h>

// Debug files are looked for in the root, and a file may be rewritten in place.
struct identity {
    uint64_t device, inode, size, changed_s, changed_ns, root_device, root_inode;
};

struct module_file {
    int fd, root; // -1 where no matching file was found
    char *path;
    struct build_id build_id;
    struct identity identity;
    range_list exports; // in place of such a file
    struct resolver *resolver;
    size_t users;
};

static VECTOR(struct module_file *) open_files;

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

// All zeros without a file.
static struct identity identify(int fd, int root)
{
    struct stat file, folder;
    if (fstat(fd, &file) != 0 || fstat(root, &folder) != 0)
        return (struct identity){0};
    return (struct identity){file.st_dev,
                             file.st_ino,
                             (uint64_t)file.st_size,
                             (uint64_t)file.st_ctim.tv_sec,
                             (uint64_t)file.st_ctim.tv_nsec,
                             folder.st_dev,
                             folder.st_ino};
}

static struct module_file *find_open(const struct identity *identity,
                                     const struct module_reference *reference)
{
    vector_for_each(file, &open_files) {
        if (identity->size && memcmp(&(*file)->identity, identity, sizeof *identity) == 0 &&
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
    struct identity identity = identify(fd, root);
    struct module_file *file = find_open(&identity, reference);
    if (!file) {
        file = must_calloc(1, sizeof *file);
        *file = (struct module_file){take_fd(&fd), take_fd(&root), must_strdup(reference->path),
                                     reference->build_id, identity};
        if (file->fd < 0)
            exports_read(&file->exports, reference);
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
    close_fd_at(&file->fd);
    close_fd_at(&file->root);
    free(file->path);
    free(file);
}

struct resolver *module_file_resolver(struct module_file *file)
{
    if (!file->resolver)
        file->resolver = resolver_new(file->fd, file->root, file->path, &file->build_id, file->exports);
    return file->resolver;
}
