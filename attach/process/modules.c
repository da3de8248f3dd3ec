#include "attach/process/modules.h"

#include "share/protocol/library.h"
#include "share/util/text.h"

#include <fcntl.h>

enum { CACHED_PAGES = 128 };

// Where Yama keeps even a parent out of its child's memory, code and symbols come from the files.
static bool read_page_from_file(struct modules *modules, uint64_t address, uint8_t *bytes)
{
    const struct mapping *mapping = memory_map_find(&modules->map, address);
    AUTO_CLOSE int fd = mapping && mapping->inode ? target_open_mapped_file(modules->target, mapping) : -1;
    memset(bytes, 0, MACHINE_PAGE_SIZE);
    return fd >= 0 &&
           pread(fd, bytes, MACHINE_PAGE_SIZE, (off_t)(mapping->offset + address - mapping->start)) > 0;
}

static const uint8_t *page_at(struct modules *modules, uint64_t address)
{
    struct cached_page *page = &modules->pages[address / MACHINE_PAGE_SIZE % CACHED_PAGES];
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
        size_t offset = (address + done) % MACHINE_PAGE_SIZE,
               part = MINIMUM(size - done, MACHINE_PAGE_SIZE - offset);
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

// By what it defines where possible: a file's name changes with the version, and a link's is lost.
static enum module_role role_of(const struct modules *modules, const struct module *module)
{
    const char *name = path_file_name(module->mapping->path);
    if (module_symbol(modules, module, LIBRARY_SYMBOL_NAME).address)
        return ROLE_OURS;
    if (module_symbol(modules, module, "_dl_debug_state").address)
        return ROLE_LOADER;
    if (module_symbol(modules, module, "gnu_get_libc_version").address || text_equal(name, "[vdso]") ||
        text_starts_with(name, "libpthread-") || text_starts_with(name, "libpthread.") ||
        text_starts_with(name, "libdl-") || text_starts_with(name, "libdl."))
        return ROLE_LIBC;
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

static uint64_t program_entry_point(const struct target *target)
{
    size_t size = 0;
    AUTO_FREE char *bytes = proc_read(target_view(target), "auxv", &size);
    for (size_t at = 0; at + sizeof(Elf64_auxv_t) <= size; at += sizeof(Elf64_auxv_t)) {
        Elf64_auxv_t entry;
        memcpy(&entry, bytes + at, sizeof entry);
        if (entry.a_type == AT_ENTRY)
            return entry.a_un.a_val;
    }
    return 0;
}

// dlmopen can load further copies of libc. The one to call is the first loaded, nearest the loader.
static const struct module *first_libc(const struct modules *modules)
{
    const struct module *best = NULL;
    uint64_t best_distance = UINT64_MAX, loader = modules->loader ? modules->loader->image.start : 0;
    vector_for_each(module, &modules->list) {
        uint64_t distance = MAXIMUM(loader, module->image.start) - MINIMUM(loader, module->image.start);
        if (module->role == ROLE_LIBC && distance < best_distance &&
            module_symbol(modules, module, "gnu_get_libc_version").address) {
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

void modules_init(struct modules *modules, const struct target *target)
{
    *modules = (struct modules){.target = target, .source = {read_for_source, modules}};
    modules->pages = must_calloc(CACHED_PAGES, sizeof *modules->pages);
    memory_map_init(&modules->map, target_view(target));
    uint64_t entry_point = program_entry_point(target);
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
        module.role = role_of(modules, &module);
        vector_push(&modules->list, module);
    }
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
