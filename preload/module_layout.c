#include "preload/module_layout.h"

#include "preload/system.h"

#include <string.h>
#include <sys/auxv.h>

struct segments {
    const Elf64_Phdr *first, *end;
    uintptr_t bias, header;
};

static const Elf64_Phdr *segment_of_type(const struct segments *segments, uint32_t type)
{
    for (const Elf64_Phdr *segment = segments->first; segment < segments->end; segment++) {
        if (segment->p_type == type)
            return segment;
    }
    return NULL;
}

// True if this module's ELF header is at `address`, which is readable or 0.
static bool segments_in_page(uintptr_t address, const struct link_map *link, struct segments *segments)
{
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)ROUND_DOWN(address, MACHINE_PAGE_SIZE);
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    const Elf64_Phdr *first = (const Elf64_Phdr *)((uintptr_t)header + header->e_phoff);
    *segments = (struct segments){first, first + header->e_phnum, link->l_addr, (uintptr_t)header};
    size_t size = header->e_phnum * sizeof *first;
    if (size > MACHINE_PAGE_SIZE ||
        (header->e_phoff > MACHINE_PAGE_SIZE - size &&
         !(page_is_readable((uintptr_t)first) && page_is_readable((uintptr_t)segments->end - 1))))
        return false;
    const Elf64_Phdr *dynamic = segment_of_type(segments, PT_DYNAMIC);
    return dynamic && link->l_addr + dynamic->p_vaddr == (uintptr_t)link->l_ld;
}

static bool segments_at(uintptr_t address, const struct link_map *link, struct segments *segments)
{
    return page_is_readable(address) && segments_in_page(address, link, segments);
}

// The page that is most likely the header's, if a table of the loader's shows it to be readable; else 0.
// That spares a system call, which during an attach stops the thread twice.
static uintptr_t first_page_if_in_use(const struct link_map *link)
{
    for (const Elf64_Dyn *entry = link->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        uintptr_t page = ROUND_DOWN(entry->d_un.d_ptr, MACHINE_PAGE_SIZE);
        // The loader relocates these only where they can be written.
        if ((entry->d_tag == DT_GNU_HASH || entry->d_tag == DT_HASH || entry->d_tag == DT_SYMTAB) &&
            (!page || page == link->l_addr || !link->l_addr))
            return page ? page : link->l_addr;
    }
    return 0;
}

// A link_map's public part does not say where the headers are. They are at the load bias, except
// in a program without PIE and in a prelinked library, where the symbol table closely follows them.
static bool find_segments(const struct link_map *link, struct segments *segments)
{
    enum { MAX_PAGES_BEFORE_SYMBOLS = 1024 };
    if (segments_in_page(first_page_if_in_use(link), link, segments) ||
        segments_at(link->l_addr, link, segments) || segments_at(getauxval(AT_PHDR), link, segments))
        return true;
    if (!link->l_ld)
        return false;
    const Elf64_Dyn *entry = link->l_ld;
    while (entry->d_tag != DT_NULL && entry->d_tag != DT_SYMTAB)
        entry++;
    for (uintptr_t page = 0; page < MAX_PAGES_BEFORE_SYMBOLS && entry->d_tag != DT_NULL; page++) {
        if (segments_at(entry->d_un.d_ptr - page * MACHINE_PAGE_SIZE, link, segments))
            return true;
    }
    return false;
}

// From `address` to the end of the readable segment that holds it; empty if there is none.
static struct cursor readable_from(const struct segments *segments, uintptr_t address)
{
    for (const Elf64_Phdr *segment = segments->first; segment < segments->end; segment++) {
        uintptr_t offset = address - (segments->bias + segment->p_vaddr);
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && offset < segment->p_filesz)
            return cursor_over((const void *)address, segment->p_filesz - offset);
    }
    return cursor_over(NULL, 0);
}

static struct cursor content_of(const struct segments *segments, const Elf64_Phdr *segment)
{
    struct cursor rest = readable_from(segments, segments->bias + segment->p_vaddr);
    return cursor_take(&rest, segment->p_filesz);
}

bool module_layout_find(const struct link_map *link, struct module_layout *layout)
{
    struct segments segments;
    if (!find_segments(link, &segments))
        return false;
    *layout = (struct module_layout){link, segments.header, UINTPTR_MAX};
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            layout->start = MINIMUM(layout->start, link->l_addr + segment->p_vaddr);
            layout->end = MAXIMUM(layout->end, link->l_addr + segment->p_vaddr + segment->p_memsz);
        } else if (segment->p_type == PT_NOTE && !layout->build_id.size) {
            layout->build_id = build_id_in_notes(content_of(&segments, segment));
        } else if (segment->p_type == PT_GNU_EH_FRAME) {
            layout->tables.index = content_of(&segments, segment);
            layout->tables.entries = readable_from(&segments, eh_frame_start(layout->tables.index));
        }
    }
    return layout->start < layout->end;
}
