#include "attach/process/function_table.h"

#include "attach/process/program_check.h"
#include "share/elf/debug_files.h"
#include "share/elf/mini_debug_info.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>

enum { MAX_LISTED = 4096, MAX_SMALL_SECTION = 4096, MAX_MINI_DEBUG_INFO = 64 << 20 };

struct reading {
    struct function_table *table;
    name_filter *is_wanted;
    const void *context;
    struct build_id build_id;
};

static bool is_code(const struct function_table *table, uint64_t address)
{
    const struct mapping *mapping = memory_map_find(&table->modules->map, address);
    return mapping && mapping->executable;
}

// Returns false if the file has no full symbol table.
static bool list_file(const struct reading *reading, Elf *elf)
{
    struct function_table *table = reading->table;
    Elf_Scn *section = elf_nextscn(elf, NULL);
    GElf_Shdr header;
    GElf_Sym symbol;
    while (section && !(gelf_getshdr(section, &header) && header.sh_type == SHT_SYMTAB &&
                        elf_table_is_sane(elf, &header)))
        section = elf_nextscn(elf, section);
    Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
    for (int i = 0; data && gelf_getsym(data, i, &symbol) && table->listed.count < MAX_LISTED; i++) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF)
            continue;
        const char *name = elf_strptr(elf, header.sh_link, symbol.st_name);
        uint64_t address = table->module->image.bias + symbol.st_value;
        if (name && strlen(name) < FUNCTION_NAME_SIZE && reading->is_wanted(reading->context, name) &&
            is_code(table, address)) {
            vector_push(&table->listed, (struct named_function){.symbol = {address, symbol.st_size}});
            snprintf(vector_last(&table->listed)->name, FUNCTION_NAME_SIZE, "%s", name);
        }
    }
    return section != NULL;
}

static struct cursor section_up_to(size_t largest, Elf *elf, const char *wanted)
{
    size_t names;
    GElf_Shdr header;
    if (!elf || elf_getshdrstrndx(elf, &names) != 0 || !gelf_getshdr(elf_getscn(elf, names), &header) ||
        header.sh_size > 1 << 20)
        return cursor_over(NULL, 0);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *name = gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        bool is_it = name && text_equal(name, wanted) && header.sh_size <= largest;
        const Elf_Data *data = is_it ? elf_rawdata(section, NULL) : NULL;
        if (data && data->d_buf)
            return cursor_over(data->d_buf, data->d_size);
    }
    return cursor_over(NULL, 0);
}

static struct build_id build_id_of(Elf *elf)
{
    return build_id_in_notes(section_up_to(MAX_SMALL_SECTION, elf, ".note.gnu.build-id"));
}

// The addresses will be patched, so the debug file must have the same build-id.
static bool list_debug_file(void *context, int fd, const char *path)
{
    (void)path;
    const struct reading *reading = context;
    Elf *debug = elf_open(fd);
    struct build_id found = build_id_of(debug);
    bool listed = build_id_equal(&found, &reading->build_id) && list_file(reading, debug);
    elf_end(debug);
    return listed;
}

static bool list_separate_file(struct reading *reading, Elf *elf)
{
    int root = reading->table->modules->target->root;
    reading->build_id = build_id_of(elf);
    if (reading->build_id.size < 2)
        return false;
    if (debug_file_by_build_id(root, &reading->build_id, list_debug_file, reading))
        return true;
    struct cursor section = section_up_to(MAX_SMALL_SECTION, elf, ".gnu_debuglink");
    AUTO_FREE char *link = must_strndup(section.at ? (const char *)section.at : "", cursor_left(&section));
    return debug_file_by_link(root, reading->table->module->mapping->path, link, list_debug_file, reading);
}

static void list_mini_debug_info(const struct reading *reading, Elf *elf)
{
    struct cursor section = section_up_to(MAX_MINI_DEBUG_INFO, elf, MINI_DEBUG_INFO_SECTION);
    struct mini_debug_info mini = {0};
    struct error ignored;
    if (section.at && mini_debug_info_init(&mini, section, &ignored))
        list_file(reading, mini.elf);
    mini_debug_info_deinit(&mini);
}

// A file that was replaced after it was loaded would give wrong addresses.
static bool is_loaded_file(const struct function_table *table, int fd)
{
    uint8_t on_disk[1024], in_memory[sizeof on_disk];
    return pread(fd, on_disk, sizeof on_disk, 0) == sizeof on_disk &&
           modules_read(table->modules, table->module->image.start, in_memory, sizeof in_memory) &&
           memcmp(on_disk, in_memory, sizeof on_disk) == 0;
}

void function_table_read(struct function_table *table, name_filter *is_wanted, const void *context)
{
    struct reading reading = {table, is_wanted, context};
    const struct target *target = table->modules->target;
    AUTO_CLOSE int fd = target_open_mapped_file(target, table->module->mapping);
    // A program that has moved to huge pages may no longer map its file.
    if (table->module->is_program && !is_loaded_file(table, fd)) {
        close_fd_at(&fd);
        fd = reopen_regular(proc_open(target_view(target), "exe", O_PATH));
    }
    Elf *elf = is_loaded_file(table, fd) ? elf_open(fd) : NULL;
    if (elf && !list_file(&reading, elf) && !list_separate_file(&reading, elf))
        list_mini_debug_info(&reading, elf);
    elf_end(elf);
}

struct symbol function_table_find(const struct function_table *table, const char *name)
{
    struct symbol symbol = module_symbol(table->modules, table->module, name);
    vector_for_each(function, &table->listed) {
        if (!symbol.address && text_equal(function->name, name))
            symbol = function->symbol;
    }
    return is_code(table, symbol.address) ? symbol : (struct symbol){0};
}
