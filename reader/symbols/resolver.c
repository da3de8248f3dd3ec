#include "reader/symbols/resolver.h"

#include "reader/symbols/debug_info.h"
#include "reader/symbols/names.h"
#include "share/elf/mini_debug_info.h"

#include <string.h>

struct resolver {
    struct located_file file, separate; // names point into these and the next two; each may be missing
    struct mini_debug_info mini;
    struct dwarf_data dwarf;
    struct error problem;
    range_list symbols; // the value is the name's address
    struct debug_info debug_info;
};

bool is_function_symbol(const GElf_Sym *symbol)
{
    int type = GELF_ST_TYPE(symbol->st_info);
    return (type == STT_FUNC || type == STT_GNU_IFUNC) && symbol->st_shndx != SHN_UNDEF && symbol->st_size;
}

struct range symbol_range(const GElf_Sym *symbol, const char *name)
{
    // Of a function's aliases, prefer the one that people write: strdup, not __GI___strdup.
    size_t underscores = MINIMUM(strspn(name, "_"), 3);
    uint32_t rank = (uint32_t)(3 - underscores) * 2 + (GELF_ST_BIND(symbol->st_info) != STB_LOCAL);
    return (struct range){symbol->st_value, symbol->st_value + symbol->st_size, (uintptr_t)name, rank};
}

static bool add_symbols(struct resolver *resolver, Elf *elf, const char *table)
{
    enum { OLD_START_SIZE = 44 };
    struct elf_symbols symbols = elf_symbols_open(elf, table);
    GElf_Sym symbol;
    for (const char *name; (name = elf_symbols_next(&symbols, &symbol));) {
        // glibc 2.17 gives it no size.
        if (!symbol.st_size && strcmp(name, "_start") == 0)
            symbol.st_size = OLD_START_SIZE;
        if (is_function_symbol(&symbol) && *name)
            vector_push(&resolver->symbols, symbol_range(&symbol, name));
    }
    return symbols.data != NULL;
}

// MiniDebugInfo leaves out the functions that are exported.
static void add_all_symbols(struct resolver *resolver)
{
    Elf *elf = resolver->file.elf;
    if (add_symbols(resolver, elf, ".symtab") || add_symbols(resolver, resolver->separate.elf, ".symtab"))
        return;
    add_symbols(resolver, elf, ".dynsym");
    struct cursor packed = elf_file_content(elf, MINI_DEBUG_INFO_SECTION);
    if (packed.at && mini_debug_info_init(&resolver->mini, packed, &resolver->problem))
        add_symbols(resolver, resolver->mini.elf, ".symtab");
}

struct resolver *resolver_new(struct located_file file, const struct debug_search *search, range_list exports)
{
    struct resolver *resolver = must_calloc(1, sizeof *resolver);
    resolver->file = file;
    vector_for_each(symbol, &exports)
        vector_push(&resolver->symbols, *symbol);
    if (!elf_file_has_dwarf(file.elf))
        resolver->separate = debug_file_find(file.elf, search, &resolver->problem);
    // The vDSO has no folder, and no file.
    if (!file.elf && !resolver->separate.elf && !*resolver->problem.text && strchr(search->path, '/'))
        error_set(&resolver->problem, "the file was deleted or replaced, or may not be read");
    add_all_symbols(resolver);
    ranges_sort(&resolver->symbols);
    dwarf_data_init(&resolver->dwarf, resolver->separate.elf ? &resolver->separate : &file, search,
                    &resolver->problem);
    debug_info_init(&resolver->debug_info, resolver->dwarf.dwarf);
    return resolver;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    debug_info_deinit(&resolver->debug_info);
    dwarf_data_deinit(&resolver->dwarf);
    mini_debug_info_deinit(&resolver->mini);
    located_file_close(&resolver->separate);
    located_file_close(&resolver->file);
    vector_deinit(&resolver->symbols);
    free(resolver);
}

bool resolver_has_lines(const struct resolver *resolver)
{
    return resolver->debug_info.units.count != 0;
}

const char *resolver_problem(struct resolver *resolver)
{
    if (!*resolver->problem.text && resolver->debug_info.damage)
        error_set(&resolver->problem, "its DWARF is damaged: %s", resolver->debug_info.damage);
    return *resolver->problem.text ? resolver->problem.text : NULL;
}

char *unread_debug_data_note(const char *path, const char *problem)
{
    return must_asprintf("names or lines are missing, since the debug data of %s cannot be read: %s", path,
                         problem);
}

void resolver_locate(struct resolver *resolver, uint64_t address, location_callback *callback, void *context)
{
    const struct range *symbol = ranges_find(&resolver->symbols, address);
    AUTO_FREE source_places places = {0};
    debug_info_locate(&resolver->debug_info, address, &places);
    // The symbol is preferred, because DWARF has no qualified name for a C++ function that is local to its
    // file.
    if (symbol)
        places.items[0].function = (const char *)(uintptr_t)symbol->value;
    vector_for_each(place, &places) {
        if (!place->function && !place->file)
            continue;
        AUTO_FREE char *function = readable_function(place->function ? place->function : "");
        AUTO_FREE char *file = readable_file(place->directory, place->file ? place->file : "");
        callback(context, function, file, place->line);
    }
}
