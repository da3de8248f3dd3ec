#include "reader/symbols/elf_file.h"

#include "share/util/files.h"
#include "share/util/memory.h"
#include "share/util/text.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <stdio.h>
#include <zlib.h>

#define DEBUG_FOLDER "/usr/lib/debug"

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

// `checksum` is the debuglink's, and counts only where there is no build-id.
static Elf *open_if_matching(int root, const char *path, const struct build_id *build_id, GElf_Word checksum)
{
    AUTO_CLOSE int fd = reopen_regular(locate_in_root(root, path));
    Elf *elf = elf_file_open(fd);
    size_t size = 0;
    const char *content = elf && !build_id->size ? elf_rawfile(elf, &size) : NULL;
    if (elf && (build_id->size ? has_build_id(elf, build_id)
                               : content && crc32_z(0, (const Bytef *)content, size) == checksum))
        return elf;
    elf_end(elf);
    return NULL;
}

char *build_id_path(const char *folder, const struct build_id *build_id)
{
    char digits[2 * sizeof build_id->bytes + 3] = "";
    for (size_t i = 0; i < build_id->size; i++)
        sprintf(digits + 2 * i, "%02x", build_id->bytes[i]);
    return must_asprintf("%s/.build-id/%.2s/%s.debug", folder, digits, digits + 2);
}

static Elf *find_by_build_id(int root, const struct build_id *build_id)
{
    if (build_id->size < 2)
        return NULL;
    AUTO_FREE char *path = build_id_path(DEBUG_FOLDER, build_id);
    AUTO_CLOSE int own_root = open("/", O_PATH | O_CLOEXEC);
    Elf *elf = open_if_matching(root, path, build_id, 0);
    return elf ? elf : open_if_matching(own_root, path, build_id, 0);
}

Elf *elf_file_find_debug(Elf *elf, int root, const char *path, const struct build_id *build_id)
{
    static const char *const places[][2] = {{"", ""}, {"", ".debug/"}, {DEBUG_FOLDER, ""}};
    GElf_Word checksum = 0;
    Elf *debug = find_by_build_id(root, build_id);
    const char *link = elf && !debug ? dwelf_elf_gnu_debuglink(elf, &checksum) : NULL;
    int folder_length = (int)(path_file_name(path) - path);
    for (size_t i = 0; link && !debug && i < LENGTH(places); i++) {
        AUTO_FREE char *candidate =
            must_asprintf("%s%.*s%s%s", places[i][0], folder_length, path, places[i][1], link);
        if (!text_equal(candidate, path))
            debug = open_if_matching(root, candidate, build_id, checksum);
    }
    return debug;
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
    Elf *shared_elf = find_by_build_id(root, &build_id);
    if (!shared_elf && build_id.size)
        shared_elf = open_if_matching(root, name, &build_id, 0);
    Dwarf *shared = shared_elf ? dwarf_begin_elf(shared_elf, DWARF_C_READ, NULL) : NULL;
    // Left to itself, libdw would open that name outside the program's root.
    if (shared)
        dwarf_setalt(dwarf, shared);
    else
        dwarf_end(dwarf);
    return shared ? dwarf : NULL;
}
