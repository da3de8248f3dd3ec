#include "reader/symbols/debug_file.h"

#include "share/elf/debug_files.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <elfutils/libdwelf.h>
#include <errno.h>
#include <fcntl.h>
#include <zlib.h>
#include <zstd.h>

// The kernel gives a path from our own root, or else from the top of the file's mount namespace.
struct located_file located_file_open(int fd, int root)
{
    Elf *elf = elf_file_open(fd);
    if (!elf)
        return (struct located_file){0};
    AUTO_FREE char *path = path_of_fd(fd);
    AUTO_FREE char *top = path_of_fd(root);
    const char *inside = text_starts_with(path, top) && path[strlen(top)] == '/' ? path + strlen(top) : path;
    AUTO_CLOSE int theirs = locate_in_root(root, inside);
    AUTO_CLOSE int ours = same_file(theirs, fd) ? -1 : open(path, O_PATH | O_CLOEXEC);
    bool is_outside = same_file(ours, fd);
    return (struct located_file){elf, must_strdup(is_outside ? path : inside), is_outside};
}

void located_file_close(struct located_file *file)
{
    elf_end(file->elf);
    free(file->path);
    *file = (struct located_file){0};
}

struct wanted_file {
    const struct build_id *build_id;
    int root;
    GElf_Word checksum; // the debuglink's CRC, which is checked only if there is no build-id
    struct located_file found;
    struct error refusal; // why the last file that exists was not taken
};

static bool is_wanted(Elf *elf, const struct wanted_file *wanted)
{
    struct build_id found = elf_file_build_id(elf);
    size_t size = 0;
    if (wanted->build_id->size)
        return build_id_equal(&found, wanted->build_id);
    const char *content = elf_rawfile(elf, &size);
    return content && crc32_z(0, (const Bytef *)content, size) == wanted->checksum;
}

static bool take_if_matching(void *context, int fd, const char *path)
{
    struct wanted_file *wanted = context;
    if (fd < 0)
        return fail(&wanted->refusal, "%s cannot be opened: %s", path, strerror(errno));
    wanted->found = located_file_open(fd, wanted->root);
    size_t sections = 0;
    bool is_sound = elf_getshdrnum(wanted->found.elf, &sections) == 0 && sections;
    if (is_sound && is_wanted(wanted->found.elf, wanted))
        return true;
    located_file_close(&wanted->found);
    return fail(&wanted->refusal, is_sound ? "%s is from another build" : "%s is damaged or cut short", path);
}

struct located_file debug_file_find(Elf *elf, const struct debug_search *search, struct error *problem)
{
    struct wanted_file wanted = {search->build_id, search->root};
    const char *link = elf ? dwelf_elf_gnu_debuglink(elf, &wanted.checksum) : NULL;
    if (!debug_file_by_build_id(search->root, search->build_id, take_if_matching, &wanted) && link)
        debug_file_by_link(search->root, search->path, link, take_if_matching, &wanted);
    if (!wanted.found.elf && *wanted.refusal.text)
        *problem = wanted.refusal;
    return wanted.found;
}

// libelf knows zstd only from 0.189 on, and then only if it was built so.
static bool unpack_zstd(struct dwarf_data *data, Elf_Scn *section, GElf_Shdr *header,
                        const GElf_Chdr *packing)
{
    Elf_Data *raw = elf_rawdata(section, NULL), *cooked = elf_getdata(section, NULL);
    void *bytes = raw && cooked && raw->d_size > sizeof(Elf64_Chdr) ? malloc(packing->ch_size) : NULL;
    if (!bytes)
        return false;
    vector_push(&data->unpacked_sections, bytes);
    if (ZSTD_decompress(bytes, packing->ch_size, (const char *)raw->d_buf + sizeof(Elf64_Chdr),
                        raw->d_size - sizeof(Elf64_Chdr)) != packing->ch_size)
        return false;
    raw->d_buf = cooked->d_buf = bytes;
    raw->d_size = cooked->d_size = header->sh_size = packing->ch_size;
    raw->d_type = cooked->d_type = ELF_T_BYTE;
    header->sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    return gelf_update_shdr(section, header);
}

// libdw would pass over a section that it cannot unpack, and not say so.
static bool unpack_sections(struct dwarf_data *data, const struct located_file *file, struct error *problem)
{
    enum { COMPRESSED_BY_ZSTD = 2 };
    static const char *const needed[] = {".debug_info",     ".debug_abbrev", ".debug_line",
                                         ".debug_line_str", ".debug_str",    ".debug_str_offsets",
                                         ".debug_addr",     ".debug_ranges", ".debug_rnglists"};
    for (size_t i = 0; i < LENGTH(needed); i++) {
        GElf_Shdr header;
        GElf_Chdr packing = {0};
        Elf_Scn *section = elf_file_section(file->elf, needed[i], &header);
        if (!section || !(header.sh_flags & SHF_COMPRESSED))
            continue;
        if (gelf_getchdr(section, &packing) && packing.ch_type != ELFCOMPRESS_ZLIB &&
            packing.ch_type != COMPRESSED_BY_ZSTD)
            return fail(problem, "%s in %s is compressed in an unknown way", needed[i], file->path);
        if (packing.ch_type == COMPRESSED_BY_ZSTD ? !unpack_zstd(data, section, &header, &packing)
                                                  : elf_compress(section, 0, 0) < 0)
            return fail(problem, "%s in %s is damaged, or too large to unpack", needed[i], file->path);
    }
    return true;
}

static Dwarf *open_dwarf(struct dwarf_data *data, const struct located_file *file, struct error *problem)
{
    if (!unpack_sections(data, file, problem))
        return NULL;
    Dwarf *dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    if (!dwarf)
        error_set(problem, "%s is damaged: %s", file->path, dwarf_errmsg(-1));
    return dwarf;
}

// Returns false if the file names no supplementary file.
static bool read_link(Dwarf *dwarf, const char **name, struct build_id *build_id)
{
    const void *bytes;
    ssize_t size = dwelf_dwarf_gnu_debugaltlink(dwarf, name, &bytes);
    if (size > 0) {
        *build_id = build_id_from(cursor_over(bytes, (size_t)size));
        return true;
    }
    struct debug_sup sup = elf_file_debug_sup(dwarf_getelf(dwarf));
    *name = sup.name;
    *build_id = sup.checksum;
    return sup.name && !sup.is_supplementary;
}

static bool find_supplementary(struct dwarf_data *data, const struct located_file *file, const char *name,
                               const struct build_id *build_id, const struct debug_search *search,
                               struct error *problem)
{
    struct wanted_file wanted = {build_id, search->root};
    AUTO_CLOSE int own_root = file->is_outside_root ? open("/", O_PATH | O_CLOEXEC) : -1;
    int folder_length = *name == '/' ? 0 : (int)(path_file_name(file->path) - file->path);
    AUTO_FREE char *path = must_asprintf("%.*s%s", folder_length, file->path, name);
    if (!build_id->size)
        return fail(problem, "%s names its supplementary file %s without a checksum", file->path, name);
    if (!debug_file_by_build_id(search->root, build_id, take_if_matching, &wanted) &&
        !debug_file_at(search->root, path, take_if_matching, &wanted) &&
        !debug_file_at(own_root, path, take_if_matching, &wanted) && search->find_elsewhere) {
        AUTO_CLOSE int fd = search->find_elsewhere(search->context, build_id);
        wanted.found = located_file_open(fd, search->root);
    }
    data->supplementary = wanted.found;
    if (wanted.found.elf)
        return true;
    return *wanted.refusal.text ? fail(problem, "its supplementary file %s", wanted.refusal.text)
                                : fail(problem, "its supplementary file %s is missing", path);
}

void dwarf_data_init(struct dwarf_data *data, const struct located_file *file,
                     const struct debug_search *search, struct error *problem)
{
    const char *name;
    struct build_id build_id;
    *data = (struct dwarf_data){0};
    data->dwarf = elf_file_has_dwarf(file->elf) ? open_dwarf(data, file, problem) : NULL;
    if (!data->dwarf || !read_link(data->dwarf, &name, &build_id))
        return;
    if (find_supplementary(data, file, name, &build_id, search, problem))
        data->shared = open_dwarf(data, &data->supplementary, problem);
    if (data->shared) {
        dwarf_setalt(data->dwarf, data->shared);
    } else {
        // Otherwise libdw would open the supplementary file itself, outside the program's root.
        dwarf_end(data->dwarf);
        data->dwarf = NULL;
    }
}

void dwarf_data_deinit(struct dwarf_data *data)
{
    dwarf_end(data->dwarf);
    dwarf_end(data->shared);
    located_file_close(&data->supplementary);
    vector_for_each(bytes, &data->unpacked_sections)
        free(*bytes);
    vector_deinit(&data->unpacked_sections);
}
