#include "reader/record/faults/unwind_tables.h"

#include "machine.h"
#include "reader/symbols/elf_file.h"
#include "share/util/memory.h"

#include <string.h>

enum { LARGEST_TABLES = 512 << 20 };

static bool read_at(int fd, void *bytes, uint64_t size, uint64_t offset)
{
    return pread(fd, bytes, size, (off_t)offset) == (ssize_t)size;
}

// .eh_frame has no size in the program headers, so all up to the end of its segment is taken.
static void load_with_index(struct unwind_tables *tables, int fd, Elf *elf, const GElf_Phdr *index)
{
    uint8_t start[32] = {0};
    if (!read_at(fd, start, MINIMUM(sizeof start, index->p_filesz), index->p_offset))
        return;
    // Only its first field is read here, which says where .eh_frame is.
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
        read_at(fd, tables->bytes, size, segment.p_offset + skipped);
        tables->tables = (struct eh_frame_tables){
            cursor_over(tables->bytes + (index->p_vaddr - first), size - (index->p_vaddr - first)),
            cursor_over(tables->bytes + (entries - first), size - (entries - first))};
    }
}

static int compare_starts(const void *first, const void *second)
{
    const struct eh_frame_index_entry *a = first, *b = second;
    return COMPARE(a->function, b->function);
}

// gcc links a static program without the index.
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
    read_at(fd, tables->bytes, section.sh_size, section.sh_offset);
    struct eh_frame_index *index = (struct eh_frame_index *)(tables->bytes + size);
    tables->tables.entries = cursor_over(tables->bytes, size);
    eh_frame_make_index(tables->tables.entries, index, most);
    qsort(index->entries, index->count, sizeof *index->entries, compare_starts);
    tables->tables.index = cursor_over(index, sizeof *index + index->count * sizeof *index->entries);
}

bool unwind_tables_init(struct unwind_tables *tables, int fd, uint64_t offset)
{
    GElf_Phdr segment, index = {0};
    bool is_mapped = false;
    *tables = (struct unwind_tables){0};
    elf_version(EV_CURRENT);
    // Read, not mapped: the program could cut a mapped file short.
    Elf *elf = fd >= 0 ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
    for (int i = 0; elf && gelf_getphdr(elf, i, &segment); i++) {
        uint8_t notes[1024];
        size_t notes_size = MINIMUM(segment.p_filesz, sizeof notes);
        if (segment.p_type == PT_GNU_EH_FRAME)
            index = segment;
        if (segment.p_type == PT_NOTE && !tables->build_id.size &&
            read_at(fd, notes, notes_size, segment.p_offset))
            tables->build_id = build_id_in_notes(cursor_over(notes, notes_size));
        if (segment.p_type == PT_LOAD && segment.p_flags & PF_X &&
            offset >= ROUND_DOWN(segment.p_offset, MACHINE_PAGE_SIZE) &&
            offset < segment.p_offset + segment.p_filesz) {
            tables->mapped_address = segment.p_vaddr + (offset - segment.p_offset);
            is_mapped = true;
        }
    }
    if (is_mapped && index.p_filesz)
        load_with_index(tables, fd, elf, &index);
    else if (is_mapped)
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
