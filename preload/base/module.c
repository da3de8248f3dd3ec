#include "preload/base/module.h"

#include <string.h>
#include <sys/auxv.h>

int module_protection(const struct loaded_module *module, uintptr_t address, size_t size)
{
    int protection = 0, taken_away = 0;
    for (const Elf64_Phdr *segment = module->segments.first; segment < module->segments.end; segment++) {
        uintptr_t start = module->segments.bias + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && address >= start && address < end && size <= end - address)
            protection = (segment->p_flags & PF_R ? PROT_READ : 0) |
                         (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                         (segment->p_flags & PF_X ? PROT_EXEC : 0);
        if (segment->p_type == PT_GNU_RELRO && address + size > page_round_down(start) &&
            address < page_round_down(end))
            taken_away = PROT_WRITE;
    }
    return protection & ~taken_away;
}

struct reading {
    const struct loaded_module *module;
    struct page_cache readable;
};

static bool read_bytes(void *context, uint64_t address, void *bytes, size_t size)
{
    struct reading *reading = context;
    if (!(reading->module && module_protection(reading->module, address, size) & PROT_READ) &&
        !range_is_readable_cached(&reading->readable, address, size))
        return false;
    memcpy(bytes, (const void *)address, size);
    return true;
}

bool module_read(const struct loaded_module *module, void *bytes, uintptr_t address, size_t size)
{
    return read_bytes(&(struct reading){module}, address, bytes, size);
}

struct symbol module_symbol(const struct loaded_module *module, const char *name)
{
    return elf_image_find(&module->image, &(struct byte_source){read_bytes, &(struct reading){module}}, name);
}

// Succeeds if the module's ELF header starts the page of `address`, which is readable or 0.
static bool init_in_page(struct loaded_module *module, const struct link_map *link, uintptr_t address)
{
    uintptr_t page = page_round_down(address);
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)page;
    if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    uintptr_t first = page + header->e_phoff, size = header->e_phnum * sizeof(Elf64_Phdr);
    if (size > page_size || (header->e_phoff > page_size - size && !range_is_readable(first, size)))
        return false;
    *module = (struct loaded_module){
        link, elf_segments_of((const Elf64_Phdr *)first, header->e_phnum, page), {page}};
    const Elf64_Phdr *dynamic = elf_next_segment(&module->segments, NULL, PT_DYNAMIC, 0);
    return !link || (dynamic && link->l_addr + dynamic->p_vaddr == (uintptr_t)link->l_ld);
}

static bool init_if_readable(struct loaded_module *module, const struct link_map *link, uintptr_t address)
{
    return page_is_readable(address) && init_in_page(module, link, address);
}

// A link_map's public part does not say where the ELF header is. It is at the load bias, except in a program
// without PIE and in a prelinked library, where the symbol table closely follows it.
static bool find_header(struct loaded_module *module, const struct link_map *link)
{
    enum { MAX_PAGES_BEFORE_SYMBOLS = 1024 };
    uintptr_t symbols = 0, readable = 0;
    for (const Elf64_Dyn *entry = link->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        uintptr_t page = page_round_down(entry->d_un.d_ptr);
        if (entry->d_tag == DT_SYMTAB)
            symbols = page;
        // A table in the first page proves that page readable. That spares a system call, which during an
        // attach stops the thread twice. The loader relocates these entries only where they are writable.
        if ((entry->d_tag == DT_GNU_HASH || entry->d_tag == DT_HASH || entry->d_tag == DT_SYMTAB) &&
            !readable && (!page || page == link->l_addr || !link->l_addr))
            readable = page ? page : link->l_addr;
    }
    bool is_found = init_in_page(module, link, readable) || init_if_readable(module, link, link->l_addr) ||
                    init_if_readable(module, link, getauxval(AT_PHDR));
    for (uintptr_t page = 0; symbols && !is_found && page < MAX_PAGES_BEFORE_SYMBOLS; page++)
        is_found = init_if_readable(module, link, symbols - page * page_size);
    return is_found;
}

static bool read_image(struct loaded_module *module)
{
    return elf_image_init(&module->image, &(struct byte_source){read_bytes, &(struct reading){module}},
                          module->image.start);
}

bool module_init(struct loaded_module *module, const struct link_map *link)
{
    return find_header(module, link) && read_image(module);
}

bool module_init_loader(struct loaded_module *module, uintptr_t loader_debug)
{
    return init_in_page(module, NULL, ((const struct r_debug *)loader_debug)->r_ldbase) && read_image(module);
}

bool module_init_vdso(struct loaded_module *module)
{
    return init_in_page(module, NULL, getauxval(AT_SYSINFO_EHDR)) && read_image(module);
}

// Returns the bytes from `address` to the end of the readable segment that holds it, if there is one.
static struct cursor readable_from(const struct elf_segments *segments, uintptr_t address)
{
    for (const Elf64_Phdr *segment = NULL; (segment = elf_next_segment(segments, segment, PT_LOAD, PF_R));) {
        uintptr_t offset = address - (segments->bias + segment->p_vaddr);
        if (offset < segment->p_filesz)
            return cursor_over((const void *)address, segment->p_filesz - offset);
    }
    return cursor_over(NULL, 0);
}

struct cursor module_content(const struct loaded_module *module, const Elf64_Phdr *segment)
{
    struct cursor rest = readable_from(&module->segments, module->segments.bias + segment->p_vaddr);
    return cursor_take(&rest, segment->p_filesz);
}

struct build_id module_build_id(const struct loaded_module *module)
{
    struct build_id id = {0};
    for (const Elf64_Phdr *notes = NULL;
         !id.size && (notes = elf_next_segment(&module->segments, notes, PT_NOTE, 0));)
        id = build_id_in_notes(module_content(module, notes));
    return id;
}

struct eh_frame_tables module_unwind_tables(const struct loaded_module *module)
{
    const Elf64_Phdr *segment = elf_next_segment(&module->segments, NULL, PT_GNU_EH_FRAME, 0);
    struct cursor index = segment ? module_content(module, segment) : cursor_over(NULL, 0);
    return (struct eh_frame_tables){index, readable_from(&module->segments, eh_frame_start(index))};
}
