#include "reader/symbols/elf_file.h"

#include "share/util/debug_files.h"
#include "share/util/files.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <elfutils/libdwelf.h>
#include <zlib.h>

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
    return build_id_from(cursor_over(bytes, size > 0 ? (size_t)size : 0));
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

bool elf_file_has_dwarf(Elf *elf)
{
    GElf_Shdr header;
    return elf_file_section(elf, ".debug_info", &header) || elf_file_section(elf, ".zdebug_info", &header);
}

struct wanted_file {
    const struct build_id *build_id;
    GElf_Word checksum; // the debuglink's, which counts only where there is no build-id
    Elf *found;
};

static bool take_if_matching(void *context, int fd)
{
    struct wanted_file *wanted = context;
    Elf *elf = elf_file_open(fd);
    size_t size = 0;
    const char *content = elf && !wanted->build_id->size ? elf_rawfile(elf, &size) : NULL;
    if (elf &&
        (wanted->build_id->size ? has_build_id(elf, wanted->build_id)
                                : content && crc32_z(0, (const Bytef *)content, size) == wanted->checksum))
        wanted->found = elf;
    else
        elf_end(elf);
    return wanted->found != NULL;
}

Elf *elf_file_find_debug(Elf *elf, int root, const char *path, const struct build_id *build_id)
{
    struct wanted_file wanted = {build_id};
    const char *link = elf ? dwelf_elf_gnu_debuglink(elf, &wanted.checksum) : NULL;
    if (!debug_file_by_build_id(root, build_id, take_if_matching, &wanted) && link)
        debug_file_by_link(root, path, link, take_if_matching, &wanted);
    return wanted.found;
}

Dwarf *elf_file_open_dwarf(Elf *elf, int root)
{
    Dwarf *dwarf = elf ? dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
    const char *name;
    const void *bytes;
    ssize_t size = dwarf ? dwelf_dwarf_gnu_debugaltlink(dwarf, &name, &bytes) : 0;
    if (size <= 0)
        return dwarf;
    struct build_id build_id = build_id_from(cursor_over(bytes, (size_t)size));
    struct wanted_file wanted = {&build_id};
    if (!debug_file_by_build_id(root, &build_id, take_if_matching, &wanted) && build_id.size)
        debug_file_at(root, name, take_if_matching, &wanted);
    Dwarf *shared = wanted.found ? dwarf_begin_elf(wanted.found, DWARF_C_READ, NULL) : NULL;
    if (!shared) {
        // Left to itself, libdw would open that name outside the program's root.
        dwarf_end(dwarf);
        elf_end(wanted.found);
        return NULL;
    }
    dwarf_setalt(dwarf, shared);
    return dwarf;
}

void elf_file_close_dwarf(Dwarf *dwarf)
{
    Dwarf *shared = dwarf_getalt(dwarf);
    Elf *shared_file = dwarf_getelf(shared);
    dwarf_end(dwarf);
    dwarf_end(shared);
    elf_end(shared_file);
}
