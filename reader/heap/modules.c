#include "reader/heap/modules.h"

#include "share/elf/eh_frame.h"
#include "share/elf/image.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <inttypes.h>

static bool read_image(struct space *space, const struct region *first, struct elf_image *image)
{
    const struct byte_source source = space_bytes(space);
    return (first->flags & (REGION_FILE | REGION_SHARED)) == REGION_FILE && !first->file_offset &&
           elf_image_init(image, &source, first->start);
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

// A core keeps the first page of each module. That page holds the build-id, so it identifies the file.
int module_open_file(const struct space *space, const struct region *region, int root)
{
    uint8_t mapped[SMALLEST_PAGE], found[SMALLEST_PAGE] = {0};
    while (region->file_offset && region > space->regions.items && text_equal(region[-1].path, region->path))
        region--;
    AUTO_CLOSE int fd = root >= 0 ? reopen_regular(locate_in_root(root, region->path)) : -1;
    bool is_same = fd >= 0 && !region->file_offset && region->stored_size &&
                   pread_fully(region->fd, mapped, sizeof mapped, region->stored_at) &&
                   pread(fd, found, sizeof found, 0) > 0 && memcmp(mapped, found, sizeof mapped) == 0;
    return is_same ? take_fd(&fd) : -1;
}

// The module's headers decide this, because gcore does not say which of the mappings that it omits are
// executable.
bool module_is_code(struct space *space, uint64_t address)
{
    struct elf_image image;
    return image_at(space, address, &image) && address >= image.code_start && address < image.code_end;
}

uint64_t module_end(struct space *space, uint64_t address)
{
    struct elf_image image;
    return image_at(space, address, &image) ? image.end : 0;
}

uint64_t module_symbol(struct space *space, const struct region *first, const char *name)
{
    const struct byte_source source = space_bytes(space);
    struct elf_image image;
    return read_image(space, first, &image) ? elf_image_find(&image, &source, name).address : 0;
}

// Returns the address of the FDE that may cover `pc`, or 0.
static uint64_t search_unwind_index(struct space *space, uint64_t address, uint64_t pc)
{
    struct eh_frame_index index;
    struct eh_frame_index_entry entry;
    uint64_t found = 0;
    space_read(space, address, &index, sizeof index);
    for (uint64_t low = 0, high = index.count; low < high;) {
        uint64_t middle = (low + high) / 2;
        space_read(space, address + sizeof index + middle * sizeof entry, &entry, sizeof entry);
        bool is_before = address + (uint64_t)entry.function <= pc;
        found = is_before ? address + (uint64_t)entry.entry : found;
        *(is_before ? &low : &high) = middle + is_before;
    }
    return found;
}

unwind_rule module_unwind_rule(struct space *space, uint64_t pc)
{
    enum { LONGEST_ENTRY = 1 << 20, LONGEST_COMMON_ENTRY = 256, FARTHEST = 512 << 20 };
    struct elf_image image;
    struct {
        uint32_t size, distance; // the second leads back from itself to the CIE
    } head;
    uint64_t entry = image_at(space, pc, &image) && image.eh_frame_index
                         ? search_unwind_index(space, image.eh_frame_index, pc)
                         : 0;
    if (!entry || !space_read(space, entry, &head, sizeof head) || head.size > LONGEST_ENTRY ||
        head.distance < sizeof head || head.distance > FARTHEST)
        return rule_guessed();
    // The two entries keep their distance, and what lies between them is never touched.
    size_t offset = head.distance - sizeof head.size, size = sizeof head.size + head.size;
    AUTO_FREE uint8_t *copy = must_calloc(offset + size, 1);
    space_read(space, entry - offset, copy, MINIMUM(offset, LONGEST_COMMON_ENTRY));
    space_read(space, entry, copy + offset, size);
    return eh_frame_entry_rule(cursor_over(copy, offset + size), (uintptr_t)copy + offset,
                               pc - entry + (uintptr_t)copy + offset);
}
