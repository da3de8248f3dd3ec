#include "preload/exports.h"

#include "preload/segments.h"

#include <string.h>

struct reading {
    uintptr_t trusted_header;
    uintptr_t readable_pages[8];
};

static bool is_trusted(uintptr_t header, uintptr_t address, size_t size)
{
    struct loaded_segments segments = loaded_segments_at(header);
    return loaded_protection(&segments, address, size) & PROT_READ;
}

static bool is_readable(struct reading *reading, uintptr_t address, size_t size)
{
    if (address + size < address || address < MACHINE_PAGE_SIZE)
        return false;
    if (reading->trusted_header && is_trusted(reading->trusted_header, address, size))
        return true;
    for (uintptr_t page = ROUND_DOWN(address, MACHINE_PAGE_SIZE); page < address + size;
         page += MACHINE_PAGE_SIZE) {
        uintptr_t *known =
            &reading->readable_pages[page / MACHINE_PAGE_SIZE % LENGTH(reading->readable_pages)];
        if (page != *known && !page_is_readable(page))
            return false;
        *known = page;
    }
    return true;
}

static bool read_pages(void *reading, uint64_t address, void *bytes, size_t size)
{
    if (!is_readable(reading, address, size))
        return false;
    memcpy(bytes, (const void *)address, size);
    return true;
}

bool read_if_mapped(void *bytes, uintptr_t address, size_t size)
{
    return read_pages(&(struct reading){0}, address, bytes, size);
}

bool exports_read(const struct exports *exports, void *bytes, uintptr_t address, size_t size)
{
    return read_pages(&(struct reading){exports ? exports->header : 0}, address, bytes, size);
}

bool exports_init(struct exports *exports, uintptr_t header, const struct link_map *link)
{
    *exports = (struct exports){.header = header, link};
    struct byte_source source = {read_pages, &(struct reading){header}};
    return elf_image_init(&exports->image, &source, header);
}

struct symbol exports_find(const struct exports *exports, const char *name)
{
    struct byte_source source = {read_pages, &(struct reading){exports->header}};
    return elf_image_find(&exports->image, &source, name);
}
