#include "reader/symbols/resolver.h"

#include "reader/symbols/debug_info.h"
#include "reader/symbols/names.h"

#include <string.h>

struct resolver {
    Elf *elf, *debug; // names point into these; either may be NULL, or both the same
    range_list symbols; // the value is the name's address
    struct debug_info debug_info;
    source_places places;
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
    GElf_Shdr header;
    GElf_Sym symbol;
    Elf_Scn *section = elf_file_section(elf, table, &header);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name =
            is_function_symbol(&symbol) ? elf_strptr(elf, header.sh_link, symbol.st_name) : NULL;
        if (name && *name)
            vector_push(&resolver->symbols, symbol_range(&symbol, name));
    }
    return data != NULL;
}

struct resolver *resolver_new(int fd, int root, const char *path, const struct build_id *build_id,
                              range_list exports)
{
    struct resolver *resolver = must_calloc(1, sizeof *resolver);
    vector_for_each(symbol, &exports)
        vector_push(&resolver->symbols, *symbol);
    Elf *elf = elf_file_open(fd);
    Elf *debug = elf_file_has_dwarf(elf) ? elf : elf_file_find_debug(elf, root, path, build_id);
    if (!add_symbols(resolver, elf, ".symtab") && !add_symbols(resolver, debug, ".symtab"))
        add_symbols(resolver, elf, ".dynsym");
    resolver->elf = elf;
    resolver->debug = debug;
    ranges_sort(&resolver->symbols);
    debug_info_init(&resolver->debug_info, elf_file_open_dwarf(debug, root));
    return resolver;
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    elf_file_close_dwarf(resolver->debug_info.dwarf);
    debug_info_deinit(&resolver->debug_info);
    if (resolver->debug != resolver->elf)
        elf_end(resolver->debug);
    elf_end(resolver->elf);
    vector_deinit(&resolver->symbols);
    vector_deinit(&resolver->places);
    free(resolver);
}

void resolver_locate(struct resolver *resolver, uint64_t address, location_visitor *visit, void *context)
{
    const struct range *symbol = ranges_find(&resolver->symbols, address);
    debug_info_locate(&resolver->debug_info, address, &resolver->places);
    // DWARF has no qualified name for a C++ function that is local to its file; the symbol has.
    if (symbol)
        resolver->places.items[0].function = (const char *)(uintptr_t)symbol->value;
    vector_for_each(place, &resolver->places) {
        if (!place->function && !place->file)
            continue;
        AUTO_FREE char *function = readable_function(place->function ? place->function : "");
        AUTO_FREE char *file = readable_file(place->directory, place->file ? place->file : "");
        visit(context, function, file, place->line);
    }
}
