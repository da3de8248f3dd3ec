#include "reader/symbols/exports.h"

#include "reader/symbols/resolver.h"
#include "share/elf/image.h"
#include "share/util/proc.h"

#include <fcntl.h>
#include <string.h>

enum { MAX_SYMBOLS = 1 << 20, MAX_NAME_SIZE = 1024 };

static bool read_memory(void *memory, uint64_t address, void *bytes, size_t size)
{
    return pread(*(int *)memory, bytes, size, (off_t)address) == (ssize_t)size;
}

// Linkers put the notes right after the headers.
static bool has_build_id(int memory, uint64_t header, const struct build_id *build_id)
{
    uint8_t page[MACHINE_PAGE_SIZE];
    return build_id->size && read_memory(&memory, header, page, sizeof page) &&
           memmem(page, sizeof page, build_id->bytes, build_id->size);
}

void exports_read(range_list *symbols, const struct module_reference *module)
{
    AUTO_CLOSE int memory = proc_open(proc_live_thread(module->pid), "mem", O_RDONLY);
    struct byte_source source = {read_memory, &memory};
    struct elf_image image;
    uint64_t header = module->header;
    if (!has_build_id(memory, header, &module->build_id) || !elf_image_init(&image, &source, header))
        return;
    uint32_t count = elf_image_symbol_count(&image, &source);
    GElf_Sym symbol;
    for (size_t i = 0; i < MINIMUM(count, MAX_SYMBOLS) &&
                       read_memory(&memory, image.symbols + i * sizeof symbol, &symbol, sizeof symbol);
         i++) {
        char name[MAX_NAME_SIZE] = "";
        if (is_function_symbol(&symbol) &&
            pread(memory, name, sizeof name - 1, (off_t)(image.strings + symbol.st_name)) > 0 && *name)
            vector_push(symbols, symbol_range(&symbol, must_strdup(name)));
    }
}
