#include "reader/symbols/elf_file.h"

#include "share/util/files.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <elfutils/libdwelf.h>

Elf *elf_file_open(int fd)
{
    elf_version(EV_CURRENT);
    Elf *elf = fd >= 0 ? elf_begin(fd, ELF_C_READ_MMAP, NULL) : NULL;
    if (elf && elf_kind(elf) == ELF_K_ELF && elf_cntl(elf, ELF_C_FDREAD) == 0)
        return elf;
    elf_end(elf);
    return NULL;
}

struct build_id elf_file_build_id(Elf *elf)
{
    const void *bytes = NULL;
    ssize_t size = elf ? dwelf_elf_gnu_build_id(elf, &bytes) : 0;
    if (size > 0)
        return build_id_from(cursor_over(bytes, (size_t)size));
    struct debug_sup sup = elf_file_debug_sup(elf);
    return sup.is_supplementary ? sup.checksum : (struct build_id){0};
}

static bool has_build_id(Elf *elf, const struct build_id *wanted)
{
    struct build_id found = elf_file_build_id(elf);
    return build_id_equal(&found, wanted);
}

bool elf_file_matches(int fd, const struct build_id *build_id)
{
    Elf *elf = elf_file_open(fd);
    bool matches = elf && has_build_id(elf, build_id);
    elf_end(elf);
    return matches;
}

int elf_file_if_matching(int located, const struct build_id *build_id)
{
    AUTO_CLOSE int fd = reopen_regular(located);
    return elf_file_matches(fd, build_id) ? take_fd(&fd) : -1;
}

Elf_Scn *elf_file_section(Elf *elf, const char *name, GElf_Shdr *header)
{
    size_t names;
    if (!elf || elf_getshdrstrndx(elf, &names) != 0)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        const char *found = gelf_getshdr(section, header) ? elf_strptr(elf, names, header->sh_name) : NULL;
        if (found && header->sh_type != SHT_NOBITS && text_equal(found, name))
            return section;
    }
    return NULL;
}

struct cursor elf_file_content(Elf *elf, const char *section)
{
    GElf_Shdr header;
    const Elf_Data *data = elf_rawdata(elf_file_section(elf, section, &header), NULL);
    return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

struct debug_sup elf_file_debug_sup(Elf *elf)
{
    enum { FLAG_AT = 2, NAME_AT };
    GElf_Shdr header;
    Elf_Scn *section = elf_file_section(elf, ".debug_sup", &header);
    if (section && header.sh_flags & SHF_COMPRESSED)
        elf_compress(section, 0, 0);
    struct cursor content = elf_file_content(elf, ".debug_sup");
    const uint8_t *start = content.at;
    size_t size = cursor_left(&content);
    const uint8_t *name_end = size > NAME_AT ? memchr(start + NAME_AT, 0, size - NAME_AT) : NULL;
    if (!name_end)
        return (struct debug_sup){0};
    cursor_take(&content, (size_t)(name_end + 1 - start));
    uint64_t length = cursor_varint(&content);
    return (struct debug_sup){(const char *)start + NAME_AT, start[FLAG_AT] != 0,
                              build_id_from(cursor_take(&content, length))};
}

bool elf_file_has_dwarf(Elf *elf)
{
    GElf_Shdr header;
    return elf_file_section(elf, ".debug_info", &header) || elf_file_section(elf, ".zdebug_info", &header);
}

struct elf_symbols elf_symbols_open(Elf *elf, const char *table)
{
    struct elf_symbols symbols = {elf};
    symbols.data = elf_getdata(elf_file_section(elf, table, &symbols.header), NULL);
    return symbols;
}

const char *elf_symbols_next(struct elf_symbols *symbols, GElf_Sym *symbol)
{
    if (!gelf_getsym(symbols->data, symbols->next++, symbol))
        return NULL;
    const char *name = elf_strptr(symbols->elf, symbols->header.sh_link, symbol->st_name);
    return name ? name : "";
}
