#include "attach/freeze/map.h"

#include "share/util/text.h"

static bool is_device(const char *path)
{
    return text_starts_with(path, "anon_inode:") ||
           (text_starts_with(path, "/dev/") && !text_starts_with(path, "/dev/zero") &&
            !text_starts_with(path, "/dev/shm/") && !text_starts_with(path, "/dev/hugepages/"));
}

static void add_mapping(struct freeze_map *map, const struct mapping *mapping)
{
    struct frozen_region region = {mapping->start, mapping->end, mapping->offset};
    region.flags = (mapping->readable ? REGION_READABLE : 0) | (mapping->writable ? REGION_WRITABLE : 0) |
                   (mapping->executable ? REGION_EXECUTABLE : 0) | (mapping->shared ? REGION_SHARED : 0) |
                   (mapping->inode && !frozen_path_is_anonymous(mapping->path) ? REGION_FILE : 0) |
                   (text_equal(mapping->path, "[stack]") ? REGION_MAIN_STACK : 0);
    // take_field clears this flag for a private mapping that has pages of its own.
    // The tracking library's buffers are full of block addresses, which hold nothing.
    if (!mapping->shared || !mapping->writable || is_device(mapping->path) ||
        text_starts_with(mapping->path, "/memfd:memattach "))
        region.flags |= REGION_NO_POINTERS;
    vector_push(&map->mappings, (struct freeze_mapping){region, mapping->path});
}

static void take_flags(struct freeze_mapping *mapping, const char *flags)
{
    bool is_private = !(mapping->region.flags & REGION_SHARED);
    if (strstr(flags, " io") || strstr(flags, " pf"))
        mapping->region.flags |= REGION_SHARED | REGION_NO_POINTERS;
    else if (strstr(flags, " um") || strstr(flags, " uw") || strstr(flags, " ui") ||
             (is_private && strstr(flags, " ht")))
        mapping->trait = FORK_IS_UNSAFE;
    else if ((strstr(flags, " dc") || strstr(flags, " wf")) &&
             (mapping->region.flags & REGION_WRITABLE || !(mapping->region.flags & REGION_NO_POINTERS)) &&
             !is_device(mapping->path))
        mapping->trait = FORK_LEAVES_OUT;
}

static void take_field(struct freeze_mapping *mapping, const char *line)
{
    static const char *const own_pages[] = {"Anonymous:", "Swap:", "Private_Hugetlb:", "Shared_Hugetlb:"};
    if (text_starts_with(line, "VmFlags:"))
        take_flags(mapping, line);
    for (size_t i = 0; i < LENGTH(own_pages) && !(mapping->region.flags & REGION_SHARED); i++) {
        if (text_starts_with(line, own_pages[i]) && strtoull(line + strlen(own_pages[i]), NULL, 10))
            mapping->region.flags &= ~(uint64_t)REGION_NO_POINTERS;
    }
}

void freeze_map_init(struct freeze_map *map, pid_t id)
{
    *map = (struct freeze_map){.text = proc_read(id, "smaps", NULL)};
    for (char *rest = map->text; rest;) {
        char *line = strsep(&rest, "\n");
        struct mapping mapping;
        if (mapping_parse(&mapping, line))
            add_mapping(map, &mapping);
        else if (map->mappings.count)
            take_field(vector_last(&map->mappings), line);
    }
}

void freeze_map_deinit(struct freeze_map *map)
{
    vector_deinit(&map->mappings);
    free(map->text);
    map->text = NULL;
}
