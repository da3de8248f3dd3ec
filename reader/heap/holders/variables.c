#include "reader/heap/holders/variables.h"

#include "reader/heap/modules.h"
#include "reader/symbols/elf_file.h"
#include "reader/symbols/names.h"

#include <inttypes.h>

static char *find_in_table(Elf *elf, const char *table, uint64_t offset)
{
    GElf_Shdr header;
    GElf_Sym symbol;
    Elf_Scn *section = elf_file_section(elf, table, &header);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT || offset - symbol.st_value >= symbol.st_size)
            continue;
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
        AUTO_FREE char *readable = readable_function(name ? name : "");
        return offset == symbol.st_value ? must_strdup(readable)
                                         : must_asprintf("%s+%" PRIu64, readable, offset - symbol.st_value);
    }
    return NULL;
}

char *variable_at(struct space *space, uint64_t address, int root)
{
    uint64_t offset;
    const struct region *first = module_at(space, address, &offset);
    if (!first)
        return NULL;
    AUTO_CLOSE int fd = module_open_file(space, first, root);
    Elf *elf = fd >= 0 ? elf_file_open(fd) : NULL;
    AUTO_FREE char *name = find_in_table(elf, ".symtab", offset);
    AUTO_FREE char *place = module_place(space, address);
    name = name ? name : find_in_table(elf, ".dynsym", offset);
    elf_end(elf);
    return name ? must_asprintf("the variable %s (%s)", name, place)
                : must_asprintf("static data (%s)", place);
}
