#include "reader/symbols/unwind_tables.h"

#include "reader/symbols/elf_file.h"
#include "share/util/files.h"
#include "share/util/memory.h"

enum { LARGEST_TABLES = 512 << 20 };

// The program headers give no size for .eh_frame, so everything up to the end of its segment is loaded.
static void load_with_index(struct unwind_tables *tables, int fd, Elf *elf, const GElf_Phdr *index)
{
    uint8_t start[32] = {0};
    if (!pread_fully(fd, start, MINIMUM(sizeof start, index->p_filesz), index->p_offset))
        return;
    // Only the first field of .eh_frame_hdr is read here. It says where .eh_frame is.
    uint64_t entries = eh_frame_start(cursor_over(start, sizeof start)) - (uintptr_t)start + index->p_vaddr;
    uint64_t first = MINIMUM(entries, index->p_vaddr);
    GElf_Phdr segment;
    for (int i = 0; !tables->bytes && gelf_getphdr(elf, i, &segment); i++) {
        uint64_t skipped = first - segment.p_vaddr, size = segment.p_filesz - skipped;
        if (segment.p_type != PT_LOAD || skipped >= segment.p_filesz || size > LARGEST_TABLES ||
            entries - first >= size || index->p_vaddr - first >= size)
            continue;
        tables->bytes = must_calloc(size, 1);
        tables->address = first;
        pread_fully(fd, tables->bytes, size, segment.p_offset + skipped);
        tables->tables = (struct eh_frame_tables){
            cursor_over(tables->bytes + (index->p_vaddr - first), size - (index->p_vaddr - first)),
            cursor_over(tables->bytes + (entries - first), size - (entries - first))};
    }
}

static int compare_functions(const void *first, const void *second)
{
    const struct eh_frame_index_entry *a = first, *b = second;
    return COMPARE(a->function, b->function);
}

// gcc links a static program without .eh_frame_hdr, so the index has to be built.
static void load_and_index(struct unwind_tables *tables, int fd, Elf *elf)
{
    enum { SMALLEST_ENTRY = 16 };
    GElf_Shdr section;
    if (!elf_file_section(elf, ".eh_frame", &section) || section.sh_size > LARGEST_TABLES)
        return;
    size_t size = ROUND_UP(section.sh_size, 8), most = size / SMALLEST_ENTRY;
    tables->bytes =
        must_calloc(size + sizeof(struct eh_frame_index) + most * sizeof(struct eh_frame_index_entry), 1);
    tables->address = section.sh_addr;
    pread_fully(fd, tables->bytes, section.sh_size, section.sh_offset);
    struct eh_frame_index *index = (struct eh_frame_index *)(tables->bytes + size);
    tables->tables.entries = cursor_over(tables->bytes, size);
    eh_frame_make_index(tables->tables.entries, index, most);
    qsort(index->entries, index->count, sizeof *index->entries, compare_functions);
    tables->tables.index = cursor_over(index, sizeof *index + index->count * sizeof *index->entries);
}

bool unwind_tables_init(struct unwind_tables *tables, int fd, uint64_t offset)
{
    GElf_Phdr segment, index = {0};
    bool is_mapped = false;
    elf_version(EV_CURRENT);
    // The file is read and not mapped, because the program could truncate a mapped file.
    Elf *elf = fd >= 0 ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
    *tables = (struct unwind_tables){elf_file_build_id(elf)};
    for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type == PT_GNU_EH_FRAME)
            index = segment;
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            offset >= ROUND_DOWN(segment.p_offset, (uint64_t)getpagesize()) &&
            offset < segment.p_offset + segment.p_filesz) {
            tables->mapped_address = segment.p_vaddr + (offset - segment.p_offset);
            is_mapped = true;
        }
    }
    if (elf && index.p_filesz && (is_mapped || !offset))
        load_with_index(tables, fd, elf, &index);
    else if (elf && (is_mapped || !offset))
        load_and_index(tables, fd, elf);
    elf_end(elf);
    return is_mapped;
}

void unwind_tables_deinit(struct unwind_tables *tables)
{
    free(tables->bytes);
}

unwind_rule unwind_tables_rule(const struct unwind_tables *tables, uint64_t pc)
{
    return tables->bytes ? eh_frame_rule(&tables->tables, pc - tables->address + (uintptr_t)tables->bytes)
                         : rule_guessed();
}
