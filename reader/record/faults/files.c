#include "reader/record/faults/files.h"

#include "share/util/files.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <fcntl.h>

void mapped_files_init(struct mapped_files *files, struct intern_tables *intern_tables, pid_t pid)
{
    *files = (struct mapped_files){intern_tables, pid, proc_open(proc_live_thread(pid), "root", O_PATH)};
}

void mapped_files_deinit(struct mapped_files *files)
{
    vector_for_each(file, &files->code) {
        free(file->path);
        unwind_tables_deinit(&file->tables);
    }
    close_fd_at(&files->root);
    extents_deinit(&files->extents);
    vector_deinit(&files->code);
    vector_deinit(&files->sites);
    id_map_deinit(&files->code_ids);
    id_map_deinit(&files->site_ids);
}

static uint32_t code_file_for(struct mapped_files *files, const struct mapping *mapping)
{
    uint64_t key = hash_pair(hash_bytes(mapping->inode, mapping->path, strlen(mapping->path)),
                             mapping->start - mapping->offset);
    uint32_t index = id_map_intern(&files->code_ids, key, (uint32_t)files->code.count);
    if (index == files->code.count)
        vector_push(&files->code, (struct code_file){must_strdup(mapping->path), *mapping});
    return index;
}

void mapped_files_note(struct mapped_files *files, const struct mapping *mapping)
{
    // The kernel shows shared anonymous memory as the file /dev/zero.
    bool is_file = mapping->inode && mapping->path[0] == '/' && !text_starts_with(mapping->path, "/dev/zero");
    bool changes_code = is_file && mapping->executable;
    const extent_list *replaced = extents_cut(&files->extents, mapping->start, mapping->end);
    vector_for_each(piece, replaced) {
        changes_code |= piece->bucket != ID_NONE;
        extent_drop(piece);
    }
    if (is_file && mapping->start < mapping->end)
        extents_put(&files->extents,
                    (struct extent){mapping->start, mapping->end,
                                    .bucket = mapping->executable ? code_file_for(files, mapping) : ID_NONE});
    if (changes_code) {
        id_map_clear(&files->site_ids);
        files->sites.count = 0;
    }
}

void mapped_files_note_present(struct mapped_files *files)
{
    struct memory_map map;
    memory_map_init(&map, proc_live_thread(files->pid));
    vector_for_each(mapping, &map.mappings)
        mapped_files_note(files, mapping);
    memory_map_deinit(&map);
}

static int open_code(const struct mapped_files *files, struct code_file *file)
{
    if (!path_strip_deleted(file->path))
        return reopen_regular(locate_in_root(files->root, file->path));

    return reopen_regular(proc_locate_mapped_file(proc_live_thread(files->pid), &file->mapping));
}

static void read_code(struct mapped_files *files, struct code_file *file)
{
    AUTO_CLOSE int fd = open_code(files, file);
    const struct mapping *mapping = &file->mapping;
    file->is_read = true;
    // If the file cannot be read, assume the usual layout, in which addresses equal file offsets.
    uint64_t address = unwind_tables_init(&file->tables, fd, mapping->offset) ? file->tables.mapped_address
                                                                              : mapping->offset;
    file->module =
        (struct placed_module){mapping->start, mapping->end, mapping->start - address,
                               mapping->start - mapping->offset, .is_ours = path_is_ours(file->path)};
    intern_tables_identify_module(files->intern_tables, &file->module, file->path, &file->tables.build_id);
}

struct call_site mapped_files_call_site(struct mapped_files *files, uint64_t return_address)
{
    uint32_t index = id_map_intern(&files->site_ids, return_address, (uint32_t)files->sites.count);
    if (index < files->sites.count)
        return files->sites.items[index];
    uint64_t pc = return_address - 1;
    const struct extent *extent = extents_find(&files->extents, pc);
    struct code_file *file = extent && extent->bucket != ID_NONE ? &files->code.items[extent->bucket] : NULL;
    if (file && !file->is_read)
        read_code(files, file);
    struct call_site site = {
        file ? unwind_tables_rule(&file->tables, pc - file->module.bias) : rule_guessed(),
        intern_tables_frame_in(files->intern_tables, file ? &file->module : NULL, pc, FRAME_NATIVE)};
    vector_push(&files->sites, site);
    return site;
}
