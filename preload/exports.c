#include "preload/exports.h"

#include "preload/system.h"

#include <string.h>

// `context` is the page last found readable.
static bool read_pages(void *context, uint64_t address, void *bytes, size_t size)
{
    uintptr_t *known = context;
    if (address + size < address || address < MACHINE_PAGE_SIZE)
        return false;
    for (uintptr_t page = ROUND_DOWN(address, MACHINE_PAGE_SIZE); page < address + size;
         page += MACHINE_PAGE_SIZE) {
        if (page != *known && !page_is_readable(page))
            return false;
        *known = page;
    }
    memcpy(bytes, (const void *)address, size);
    return true;
}

bool read_if_mapped(void *bytes, uintptr_t address, size_t size)
{
    return read_pages(&(uintptr_t){0}, address, bytes, size);
}

bool exports_init(struct exports *exports, uintptr_t header)
{
    return elf_image_init(&exports->image, &(struct byte_source){read_pages, &(uintptr_t){0}}, header);
}

struct symbol exports_find(const struct exports *exports, const char *name)
{
    return elf_image_find(&exports->image, &(struct byte_source){read_pages, &(uintptr_t){0}}, name);
}
