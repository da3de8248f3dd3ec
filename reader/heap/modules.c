#include "reader/heap/modules.h"

#include "share/elf/image.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <inttypes.h>

static bool read_for_source(void *space, uint64_t address, void *bytes, size_t size)
{
    return space_read(space, address, bytes, size);
}

static bool read_image(struct space *space, const struct region *first, struct elf_image *image)
{
    return (first->flags & (REGION_FILE | REGION_SHARED)) == REGION_FILE && !first->file_offset &&
           elf_image_init(image, &(struct byte_source){read_for_source, space}, first->start);
}

static const struct region *image_at(struct space *space, uint64_t address, struct elf_image *image)
{
    enum { MOST_REGIONS = 16 };
    const struct region *region = space_region(space, address);
    for (size_t i = 0; region && i < MOST_REGIONS; i++) {
        if (read_image(space, region, image) && address < image->end)
            return region;
        region = region > space->regions.items ? region - 1 : NULL;
    }
    return NULL;
}

const struct region *module_at(struct space *space, uint64_t address, uint64_t *offset)
{
    struct elf_image image;
    const struct region *first = image_at(space, address, &image);
    *offset = first ? address - image.bias : 0;
    return first;
}

char *module_place(struct space *space, uint64_t address)
{
    uint64_t offset;
    const struct region *first = module_at(space, address, &offset);
    return must_asprintf("%s+0x%" PRIx64, first ? path_file_name(first->path) : "?", offset);
}

// A core keeps the first page of each module, which holds its build-id.
int module_open_file(const struct space *space, const struct region *region, int root)
{
    uint8_t mapped[MACHINE_PAGE_SIZE], found[MACHINE_PAGE_SIZE] = {0};
    while (region->file_offset && region > space->regions.items && text_equal(region[-1].path, region->path))
        region--;
    AUTO_CLOSE int fd = root >= 0 ? reopen_regular(locate_in_root(root, region->path)) : -1;
    bool is_same = fd >= 0 && !region->file_offset && region->stored_size &&
                   pread(region->fd, mapped, sizeof mapped, (off_t)region->stored_at) == sizeof mapped &&
                   pread(fd, found, sizeof found, 0) > 0 && memcmp(mapped, found, sizeof mapped) == 0;
    return is_same ? take_fd(&fd) : -1;
}

// gcore does not say which of the mappings that it leaves out are executable.
bool module_is_code(struct space *space, uint64_t address)
{
    struct elf_image image;
    return image_at(space, address, &image) && address >= image.code_start && address < image.code_end;
}

const char *module_with_own_malloc(struct space *space)
{
    // For a core whose files are not at hand.
    static const char *const known[] = {"libjemalloc", "libtcmalloc", "libmimalloc"};
    const struct byte_source source = {read_for_source, space};
    struct elf_image image;
    vector_for_each(region, &space->regions) {
        const char *name = path_file_name(region->path);
        for (size_t i = 0; i < LENGTH(known); i++) {
            if (text_starts_with(name, known[i]))
                return name;
        }
        if (read_image(space, region, &image) && elf_image_find(&image, &source, "malloc").address &&
            !elf_image_find(&image, &source, "gnu_get_libc_version").address &&
            !elf_image_find(&image, &source, "_r_debug").address)
            return name;
    }
    return NULL;
}
