#include "reader/heap/holders/variables.h"

#include "reader/symbols/elf_file.h"
#include "reader/symbols/names.h"
#include "share/util/text.h"

#include <inttypes.h>

static char *find_in_table(Elf *elf, const char *table, uint64_t offset)
{
    struct elf_symbols symbols = elf_symbols_open(elf, table);
    GElf_Sym symbol;
    for (const char *name; (name = elf_symbols_next(&symbols, &symbol));) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT || offset - symbol.st_value >= symbol.st_size)
            continue;

        AUTO_FREE char *readable = readable_function(name);
        return offset == symbol.st_value ? must_strdup(readable)
                                         : must_asprintf("%s+%" PRIu64, readable, offset - symbol.st_value);
    }
    return NULL;
}

char *variable_at(const struct places *places, uint64_t address)
{
    const struct loaded_module *module = places_module(places, address);
    if (!module)
        return NULL;
    uint64_t offset = address - module->bias;
    Elf *elf = elf_file_open(module->fd);
    AUTO_FREE char *name = find_in_table(elf, ".symtab", offset);
    AUTO_FREE char *place = must_asprintf("%s+0x%" PRIx64, path_file_name(module->path), offset);
    name = name ? name : find_in_table(elf, ".dynsym", offset);
    elf_end(elf);
    return name ? must_asprintf("the variable %s (%s)", name, place)
                : must_asprintf("static data (%s)", place);
}
