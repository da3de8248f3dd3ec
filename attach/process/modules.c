#include "attach/process/modules.h"

#include "share/protocol/library.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <link.h>

// No processor has smaller pages, so a cached page is readable either entirely or not at all.
enum { CACHED_PAGE_SIZE = 4096, CACHED_PAGES = 128 };

struct cached_page {
    uint64_t address; // + 1, so that 0 is empty
    uint8_t bytes[CACHED_PAGE_SIZE];
};

// If Yama keeps even a parent out of its child's memory, code and symbols are read from the files.
static bool read_page_from_file(struct modules *modules, uint64_t address, uint8_t *bytes)
{
    const struct mapping *mapping = memory_map_find(&modules->map, address);
    AUTO_CLOSE int fd = mapping && mapping->inode ? target_open_mapped_file(modules->target, mapping) : -1;
    memset(bytes, 0, CACHED_PAGE_SIZE);
    return fd >= 0 &&
           pread(fd, bytes, CACHED_PAGE_SIZE, (off_t)(mapping->offset + address - mapping->start)) > 0;
}

static const uint8_t *page_at(struct modules *modules, uint64_t address)
{
    struct cached_page *page = &modules->pages[address / CACHED_PAGE_SIZE % CACHED_PAGES];
    if (page->address != address + 1) {
        bool read = modules->target->memory >= 0
                        ? target_read(modules->target, address, page->bytes, sizeof page->bytes)
                        : read_page_from_file(modules, address, page->bytes);
        page->address = read ? address + 1 : 0;
    }
    return page->address ? page->bytes : NULL;
}

bool modules_read(struct modules *modules, uint64_t address, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t offset = (address + done) % CACHED_PAGE_SIZE,
               part = MINIMUM(size - done, CACHED_PAGE_SIZE - offset);
        const uint8_t *page = page_at(modules, address + done - offset);
        if (!page)
            return false;
        memcpy((uint8_t *)bytes + done, page + offset, part);
        done += part;
    }
    return true;
}

static bool read_for_source(void *modules, uint64_t address, void *bytes, size_t size)
{
    return modules_read(modules, address, bytes, size);
}

void modules_forget_pages(struct modules *modules)
{
    for (size_t i = 0; i < CACHED_PAGES; i++)
        modules->pages[i].address = 0;
}

// A module is recognised by its symbols where possible, because file names change between versions and /proc
// does not show the name of a symlink.
static enum module_role role_of(const struct modules *modules, const struct module *module)
{
    const char *name = path_file_name(module->mapping->path);
    if (module_symbol(modules, module, LIBRARY_SYMBOL_NAME).address)
        return ROLE_OURS;
    if (module_symbol(modules, module, modules->libc_traits->loader_hook).address)
        return ROLE_LOADER;
    if (module_symbol(modules, module, modules->libc_traits->marker).address || module->is_vdso)
        return ROLE_LIBC;
    for (const char *const *start = modules->libc_traits->companions; *start; start++) {
        if (text_starts_with(name, *start))
            return ROLE_LIBC;
    }
    return !module->is_program && module_symbol(modules, module, "malloc").address ? ROLE_ALLOCATOR
                                                                                   : ROLE_APPLICATION;
}

// An ELF file that the program maps as data has no executable part.
static bool starts_module(const struct memory_map *map, const struct mapping *first)
{
    if (first->offset != 0 || !first->readable || (!first->inode && !text_equal(first->path, "[vdso]")))
        return false;
    for (const struct mapping *next = first; next <= vector_last(&map->mappings); next++) {
        if (next->inode != first->inode ||
            (next != first && next->offset == 0 && next->start != next[-1].end))
            return false;
        if (next->executable)
            return true;
    }
    return false;
}

static uint64_t auxiliary_value(const struct target *target, uint64_t type)
{
    size_t size = 0;
    AUTO_FREE Elf64_auxv_t *entries = (void *)proc_read(target_view(target), "auxv", &size);
    for (size_t i = 0; i < size / sizeof *entries; i++) {
        if (entries[i].a_type == type)
            return entries[i].a_un.a_val;
    }
    return 0;
}

// dlmopen can load further copies of libc. We call the one that was loaded first, which lies nearest to the
// loader.
static const struct module *first_libc(const struct modules *modules)
{
    const struct module *best = NULL;
    uint64_t best_distance = UINT64_MAX, loader = modules->loader ? modules->loader->image.start : 0;
    vector_for_each(module, &modules->list) {
        uint64_t distance = MAXIMUM(loader, module->image.start) - MINIMUM(loader, module->image.start);
        if (module->role == ROLE_LIBC && distance < best_distance &&
            module_symbol(modules, module, modules->libc_traits->marker).address) {
            best = module;
            best_distance = distance;
        }
    }
    return best;
}

static bool holds_code_at(const struct module *module, uint64_t address)
{
    return address >= module->image.code_start && address < module->image.code_end;
}

static bool has_code_outside_modules(const struct modules *modules)
{
    const struct module *module = modules->list.items, *end = module + modules->list.count;
    vector_for_each(mapping, &modules->map.mappings) {
        while (module < end && module->image.code_end <= mapping->start)
            module++;
        if (mapping->executable && mapping->path[0] != '[' &&
            (module == end || mapping->end <= module->image.code_start))
            return true;
    }
    return false;
}

static bool has_module_at(const struct modules *modules, uint64_t header)
{
    vector_for_each(module, &modules->list) {
        if (module->image.start == header)
            return true;
    }
    return false;
}

// A program may move its code, with or without the ELF header, to anonymous memory or a file of huge pages.
// Only the loader's list then tells where the module is.
static void add_moved_modules(struct modules *modules, uint64_t entry_point)
{
    enum { MOST_LINKS = 8192 };
    uint64_t debug_at = modules_symbol(modules, ROLE_LOADER, modules->libc_traits->loader_debug).address;
    struct r_debug debug;
    struct link_map link;
    if (!debug_at || !has_code_outside_modules(modules) ||
        !modules_read(modules, debug_at, &debug, sizeof debug))
        return;
    link.l_next = debug.r_map;
    for (int i = 0;
         i < MOST_LINKS && link.l_next && modules_read(modules, (uintptr_t)link.l_next, &link, sizeof link);
         i++) {
        // Only a program can have a fixed address, and its program headers are in its first page.
        uint64_t header =
            link.l_addr ? link.l_addr
                        : ROUND_DOWN(auxiliary_value(modules->target, AT_PHDR), (uint64_t)getpagesize());
        // The dynamic section is data, which is the likeliest to have stayed with its file.
        struct module module = {.mapping = memory_map_find(&modules->map, (uintptr_t)link.l_ld)};
        if (!module.mapping || has_module_at(modules, header) ||
            !elf_image_init(&module.image, &modules->source, header))
            continue;
        module.is_program = holds_code_at(&module, entry_point);
        module.role = role_of(modules, &module);
        vector_push(&modules->list, module);
    }
}

void modules_init(struct modules *modules, const struct target *target)
{
    *modules = (struct modules){
        .target = target, .libc_traits = &glibc_traits, .source = {read_for_source, modules}};
    modules->pages = must_calloc(CACHED_PAGES, sizeof *modules->pages);
    memory_map_init(&modules->map, target_view(target));
    uint64_t entry_point = auxiliary_value(target, AT_ENTRY);
    vector_for_each(mapping, &modules->map.mappings) {
        struct module module = {.mapping = mapping};
        // Some linkers map a file's first page more than once.
        const struct module *last = modules->list.count ? vector_last(&modules->list) : NULL;
        bool is_part_of_last =
            last && mapping->inode == last->mapping->inode && mapping->start < last->image.end;
        if (is_part_of_last || !starts_module(&modules->map, mapping) ||
            !elf_image_init(&module.image, &modules->source, mapping->start))
            continue;
        module.is_program = holds_code_at(&module, entry_point);
        module.is_vdso = text_equal(mapping->path, "[vdso]");
        module.role = role_of(modules, &module);
        vector_push(&modules->list, module);
    }
    add_moved_modules(modules, entry_point);
    vector_for_each(module, &modules->list) {
        if (module->role == ROLE_LOADER)
            modules->loader = module;
    }
    modules->libc = first_libc(modules);
}

void modules_deinit(struct modules *modules)
{
    memory_map_deinit(&modules->map);
    vector_deinit(&modules->list);
    free(modules->pages);
    modules->pages = NULL;
}

void modules_refresh(struct modules *modules)
{
    const struct target *target = modules->target;
    modules_deinit(modules);
    modules_init(modules, target);
}

const struct module *modules_containing(const struct modules *modules, uint64_t address)
{
    vector_for_each(module, &modules->list) {
        if (holds_code_at(module, address))
            return module;
    }
    return NULL;
}

struct symbol module_symbol(const struct modules *modules, const struct module *module, const char *name)
{
    return module ? elf_image_find(&module->image, &modules->source, name) : (struct symbol){0};
}

struct symbol modules_symbol(const struct modules *modules, enum module_role role, const char *name)
{
    struct symbol symbol =
        role == ROLE_LIBC ? module_symbol(modules, modules->libc, name) : (struct symbol){0};
    for (size_t i = 0; i < modules->list.count && !symbol.address; i++) {
        if (modules->list.items[i].role == role)
            symbol = module_symbol(modules, &modules->list.items[i], name);
    }
    return symbol;
}
