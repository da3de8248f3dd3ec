#include "share/elf/image.h"

#include "machine.h"
#include "share/util/compiler.h"

#include <string.h>

// Program headers may fill a page, which is what most kernels allow an executable.
enum { MAX_SEGMENTS = MACHINE_MIN_PAGE_SIZE / sizeof(Elf64_Phdr) };
enum { MAX_DYNAMIC_ENTRIES = 4096, MAX_CHAIN_LENGTH = 4096, MAX_NAME_SIZE = 128 };

#define READ(source, address, into) (source)->read((source)->context, address, into, sizeof *(into))

const Elf64_Phdr *elf_next_segment(const struct elf_segments *segments, const Elf64_Phdr *previous,
                                   uint32_t type, uint32_t flags)
{
    for (const Elf64_Phdr *segment = previous ? previous + 1 : segments->first; segment < segments->end;
         segment++) {
        if (segment->p_type == type && (segment->p_flags & flags) == flags)
            return segment;
    }
    return NULL;
}

struct elf_segments elf_segments_of(const Elf64_Phdr *first, size_t count, uint64_t header)
{
    struct elf_segments segments = {first, first + count};
    // Loadable segments are sorted by address, and the first one's mapping starts with the ELF header.
    const Elf64_Phdr *lowest = elf_next_segment(&segments, NULL, PT_LOAD, 0);
    segments.bias = lowest ? header - (lowest->p_vaddr - lowest->p_offset) : header;
    return segments;
}

static void read_dynamic(struct elf_image *image, const struct byte_source *source, uint64_t address)
{
    Elf64_Dyn entry;
    for (uint64_t i = 0; i < MAX_DYNAMIC_ENTRIES; i++) {
        if (!READ(source, address + i * sizeof entry, &entry) || entry.d_tag == DT_NULL)
            return;
        // glibc relocates these entries in place, except in the vDSO. In a file they are not relocated.
        uint64_t pointer = entry.d_un.d_ptr + (entry.d_un.d_ptr < image->start ? image->bias : 0);
        if (entry.d_tag == DT_SYMTAB)
            image->symbols = pointer;
        else if (entry.d_tag == DT_STRTAB)
            image->strings = pointer;
        else if (entry.d_tag == DT_GNU_HASH)
            image->gnu_hash = pointer;
        else if (entry.d_tag == DT_HASH)
            image->sysv_hash = pointer;
    }
}

bool elf_image_init(struct elf_image *image, const struct byte_source *source, uint64_t header)
{
    Elf64_Ehdr file;
    Elf64_Phdr headers[MAX_SEGMENTS];
    if (!READ(source, header, &file) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 ||
        file.e_ident[EI_CLASS] != ELFCLASS64 || file.e_machine != MACHINE_ELF ||
        file.e_phnum > MAX_SEGMENTS ||
        !source->read(source->context, header + file.e_phoff, headers, file.e_phnum * sizeof *headers))
        return false;

    struct elf_segments segments = elf_segments_of(headers, file.e_phnum, header);
    *image = (struct elf_image){header, .bias = segments.bias, .code_start = UINT64_MAX};
    for (const Elf64_Phdr *segment = segments.first; segment < segments.end; segment++) {
        uint64_t start = segments.bias + segment->p_vaddr, end = start + segment->p_memsz;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            image->code_start = MINIMUM(image->code_start, start);
            image->code_end = MAXIMUM(image->code_end, end);
        }
        if (segment->p_type == PT_LOAD)
            image->end = MAXIMUM(image->end, end);
        else if (segment->p_type == PT_GNU_EH_FRAME && segment->p_vaddr)
            image->eh_frame_index = start;
    }
    const Elf64_Phdr *dynamic = elf_next_segment(&segments, NULL, PT_DYNAMIC, 0);
    if (dynamic)
        read_dynamic(image, source, segments.bias + dynamic->p_vaddr);
    return image->code_start < image->code_end && image->start < image->end;
}

static struct symbol symbol_if_named(const struct elf_image *image, const struct byte_source *source,
                                     uint64_t index, const char *name)
{
    Elf64_Sym symbol;
    char found[MAX_NAME_SIZE];
    size_t size = strlen(name) + 1;
    // A program without PIE has an undefined "malloc" with a value: its own PLT entry.
    if (size > sizeof found || !READ(source, image->symbols + index * sizeof symbol, &symbol) ||
        symbol.st_shndx == SHN_UNDEF ||
        (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC && ELF64_ST_TYPE(symbol.st_info) != STT_OBJECT &&
         ELF64_ST_TYPE(symbol.st_info) != STT_TLS) ||
        !source->read(source->context, image->strings + symbol.st_name, found, size) ||
        memcmp(found, name, size) != 0)
        return (struct symbol){0};
    return (struct symbol){image->bias + symbol.st_value, symbol.st_size};
}

struct gnu_table {
    uint32_t bucket_count; // 0 if it cannot be read
    uint64_t buckets, chain;
};

static struct gnu_table read_gnu_table(const struct elf_image *image, const struct byte_source *source)
{
    struct {
        uint32_t bucket_count, first_symbol, bloom_words, bloom_shift;
    } header;
    if (!READ(source, image->gnu_hash, &header))
        return (struct gnu_table){0};
    uint64_t buckets = image->gnu_hash + sizeof header + 8UL * header.bloom_words;
    return (struct gnu_table){header.bucket_count, buckets,
                              buckets + 4UL * header.bucket_count - 4UL * header.first_symbol};
}

static struct symbol find_by_gnu_hash(const struct elf_image *image, const struct byte_source *source,
                                      const char *name)
{
    struct gnu_table table = read_gnu_table(image, source);
    struct symbol symbol = {0};
    uint32_t hash = 5381, first = 0, link = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    if (!table.bucket_count || !READ(source, table.buckets + 4UL * (hash % table.bucket_count), &first) ||
        !first)
        return symbol;
    for (uint64_t index = first; index - first < MAX_CHAIN_LENGTH && !(link & 1) && !symbol.address;
         index++) {
        if (!READ(source, table.chain + 4 * index, &link))
            break;
        if ((link | 1) == (hash | 1))
            symbol = symbol_if_named(image, source, index, name);
    }
    return symbol;
}

static struct symbol find_by_sysv_hash(const struct elf_image *image, const struct byte_source *source,
                                       const char *name)
{
    struct symbol symbol = {0};
    uint32_t hash = 0, bucket_count = 0, index = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (uint8_t)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
    }
    if (!READ(source, image->sysv_hash, &bucket_count) || !bucket_count)
        return symbol;
    uint64_t buckets = image->sysv_hash + 8, link = buckets + 4UL * (hash % bucket_count);
    for (int i = 0; i < MAX_CHAIN_LENGTH && !symbol.address && READ(source, link, &index) && index; i++) {
        symbol = symbol_if_named(image, source, index, name);
        link = buckets + 4UL * bucket_count + 4UL * index;
    }
    return symbol;
}

struct symbol elf_image_find(const struct elf_image *image, const struct byte_source *source,
                             const char *name)
{
    if (image->gnu_hash)
        return find_by_gnu_hash(image, source, name);
    return image->sysv_hash ? find_by_sysv_hash(image, source, name) : (struct symbol){0};
}

uint32_t elf_image_symbol_count(const struct elf_image *image, const struct byte_source *source)
{
    uint32_t count = 0, link = 0;
    if (!image->gnu_hash)
        return image->sysv_hash && READ(source, image->sysv_hash + 4, &count) ? count : 0;
    // Symbols are sorted by bucket, so the last is at the end of the last chain.
    struct gnu_table table = read_gnu_table(image, source);
    for (uint32_t tried = 1; tried <= MINIMUM(table.bucket_count, MAX_CHAIN_LENGTH) && !count; tried++) {
        if (!READ(source, table.buckets + 4UL * (table.bucket_count - tried), &count))
            return 0;
    }
    for (int i = 0;
         count && i < MAX_CHAIN_LENGTH && !(link & 1) && READ(source, table.chain + 4UL * count, &link); i++)
        count++;
    return count;
}
