#include "preload/exports.h"

#include "preload/system.h"

#include <string.h>

static bool read_pages(void *context, uint64_t address, void *bytes, size_t size)
{
    struct readable_pages *known = context;
    if (address + size < address || address < MACHINE_PAGE_SIZE)
        return false;
    for (uintptr_t page = ROUND_DOWN(address, MACHINE_PAGE_SIZE); page < address + size;
         page += MACHINE_PAGE_SIZE) {
        uintptr_t *start = &known->starts[page / MACHINE_PAGE_SIZE % LENGTH(known->starts)];
        if (page != *start && !page_is_readable(page))
            return false;
        *start = page;
    }
    memcpy(bytes, (const void *)address, size);
    return true;
}

bool read_if_mapped(void *bytes, uintptr_t address, size_t size)
{
    return read_pages(&(struct readable_pages){0}, address, bytes, size);
}

bool exports_init(struct exports *exports, uintptr_t header, struct readable_pages *known)
{
    struct readable_pages fresh = {0};
    struct byte_source source = {read_pages, known ? known : &fresh};
    exports->known = known;
    return elf_image_init(&exports->image, &source, header);
}

struct symbol exports_find(const struct exports *exports, const char *name)
{
    struct readable_pages fresh = {0};
    struct byte_source source = {read_pages, exports->known ? exports->known : &fresh};
    return elf_image_find(&exports->image, &source, name);
}
