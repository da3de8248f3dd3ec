#include "reader/heap/core.h"

#include "reader/arch/threads.h"
#include "reader/heap/control_blocks.h"
#include "reader/heap/modules.h"
#include "share/elf/build_id.h"
#include "share/util/files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <sys/param.h>
#include <sys/stat.h>

enum { LARGEST_NOTES = 1 << 30, MOST_THREADS = 1 << 17 };

struct loading {
    struct core *core;
    int fd;
    uint64_t file_size, wanted_size;
    uint64_t in_main_stack;
    VECTOR(struct region) files;
};

static bool is_page_range(const struct space *space, uint64_t start, uint64_t end)
{
    return start < end && end < SPACE_END && start % space->page_size == 0 && end % space->page_size == 0;
}

static bool check_header(const Elf64_Ehdr *header, struct error *error)
{
    if (memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
        return fail(error, "it is not a core file; if it is compressed, unpack it, as coredumpctl dump does");
    if (header->e_type != ET_CORE)
        return fail(error, "it is a program or library, not a core file; make a core with gcore, or use -p");
    if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != MACHINE_ELF)
        return fail(error,
                    "it is not the core of a 64-bit " MACHINE_NAME " program, the only kind that we read");
    return header->e_phentsize == sizeof(Elf64_Phdr) || fail(error, "its header is damaged; make it again");
}

// An NT_FILE note holds a count, the unit of the file offsets, that many ranges, and then their paths.
static void take_files(struct loading *loading, struct cursor note)
{
    struct space *space = &loading->core->space;
    uint64_t count = cursor_fixed(&note, 8), unit = cursor_fixed(&note, 8);
    struct cursor ranges = cursor_take(&note, MINIMUM(count, UINT32_MAX) * 3 * WORD_SIZE);
    if (note.failed || space->text)
        return;
    size_t size = cursor_left(&note);
    space->text = memcpy(must_calloc(size + 1, 1), note.at, size);
    space->knows_files = true;
    for (size_t at = 0; cursor_left(&ranges) && at < size; at += strlen(space->text + at) + 1) {
        struct region file = {.flags = REGION_READABLE | REGION_FILE, .path = space->text + at, .fd = -1};
        file.start = cursor_fixed(&ranges, 8);
        file.end = cursor_fixed(&ranges, 8);
        file.file_offset = cursor_fixed(&ranges, 8) * unit % SPACE_END;
        file.pagemap = -1;
        if (is_page_range(space, file.start, file.end) &&
            (!loading->files.count || vector_last(&loading->files)->end <= file.start))
            vector_push(&loading->files, file);
    }
}

static void take_note(struct loading *loading, uint64_t type, struct cursor note)
{
    struct core *core = loading->core;
    struct thread_registers thread;
    struct elf_prpsinfo process;
    if (type == NT_PRSTATUS && thread_from_core_note(&thread, note)) {
        if (core->space.threads.count < MOST_THREADS)
            vector_push(&core->space.threads, thread);
        else
            core->space.lacks_roots = true;
    } else if (registers_are_in_note(type) && core->space.threads.count) {
        registers_set_vectors(vector_last(&core->space.threads), note.at, cursor_left(&note));
    } else if (type == NT_PRPSINFO && cursor_left(&note) >= sizeof process) {
        memcpy(&process, note.at, sizeof process);
        memcpy(core->name, process.pr_fname, sizeof process.pr_fname);
        memcpy(core->arguments, process.pr_psargs, sizeof process.pr_psargs);
        core->pid = (uint32_t)process.pr_pid;
    } else if (type == NT_FILE) {
        take_files(loading, note);
    }
    while (type == NT_AUXV && cursor_left(&note)) {
        uint64_t key = cursor_fixed(&note, 8), value = cursor_fixed(&note, 8);
        if (key == AT_RANDOM)
            loading->in_main_stack = value;
        else if (key == AT_PAGESZ && value >= SMALLEST_PAGE && value <= LARGEST_PAGE && powerof2(value))
            core->space.page_size = value;
    }
}

// Returns how many bytes of the segment are really in the file.
static uint64_t size_in_file(struct loading *loading, const Elf64_Phdr *segment)
{
    uint64_t offset = MINIMUM(segment->p_offset, SPACE_END), size = MINIMUM(segment->p_filesz, SPACE_END);
    if (size)
        loading->wanted_size = MAXIMUM(loading->wanted_size, offset + size);
    return offset < loading->file_size ? MINIMUM(size, loading->file_size - offset) : 0;
}

static void take_notes(struct loading *loading, const Elf64_Phdr *segment)
{
    size_t size = size_in_file(loading, segment);
    AUTO_FREE uint8_t *bytes = size <= LARGEST_NOTES ? must_calloc(size, 1) : NULL;
    struct cursor notes = cursor_over(bytes, bytes ? size : 0);
    if (!bytes || !pread_fully(loading->fd, bytes, size, segment->p_offset))
        cursor_fail(&notes);
    for (struct elf_note note; elf_note_next(&notes, &note);)
        take_note(loading, note.type, note.content);
    loading->core->space.lacks_roots |= notes.failed;
}

static bool take_load(struct loading *loading, const Elf64_Phdr *segment)
{
    struct space *space = &loading->core->space;
    uint64_t start = segment->p_vaddr, end = start + segment->p_memsz, size = size_in_file(loading, segment);
    if (start >= SPACE_END || start == end) // the kernel's vsyscall page
        return true;
    if (!is_page_range(space, start, end) || segment->p_filesz > segment->p_memsz)
        return false;
    unsigned flags = (segment->p_flags & PF_R ? REGION_READABLE : 0) |
                     (segment->p_flags & PF_W ? REGION_WRITABLE : 0) |
                     (segment->p_flags & PF_X ? REGION_EXECUTABLE : 0);
    vector_push(&space->regions, (struct region){start, end, 0, flags, "", loading->fd, segment->p_offset,
                                                 ROUND_DOWN(size, space->page_size), -1});
    return true;
}

// Gives regions their paths, and adds the file mappings for which gcore wrote no segment.
static void name_regions(struct loading *loading)
{
    struct space *space = &loading->core->space;
    size_t unlisted = 0;
    vector_for_each(file, &loading->files) {
        size_t at = vector_count_up_to(&space->regions, end, file->start);
        if (at == space->regions.count || space->regions.items[at].start >= file->end) {
            loading->files.items[unlisted++] = *file;
        } else if (space->regions.items[at].start == file->start) {
            struct region *region = &space->regions.items[at];
            region->flags |= frozen_path_is_anonymous(file->path) ? 0 : REGION_FILE;
            region->path = file->path;
            region->file_offset = file->file_offset;
        }
    }
    for (size_t i = 0; i < unlisted; i++)
        vector_push(&space->regions, loading->files.items[i]);
    vector_sort(&space->regions, compare_starts);
    vector_for_each(region, &space->regions) {
        if (loading->in_main_stack - region->start < region->end - region->start)
            region->flags |= REGION_MAIN_STACK;
        if ((region->flags & (REGION_WRITABLE | REGION_EXECUTABLE | REGION_FILE)) ==
            (REGION_EXECUTABLE | REGION_FILE))
            region->flags |= REGION_NO_POINTERS;
    }
}

static bool take_segments(struct loading *loading, const Elf64_Ehdr *header, struct error *error)
{
    struct space *space = &loading->core->space;
    Elf64_Shdr first_section = {0};
    if (header->e_phnum == PN_XNUM)
        pread_fully(loading->fd, &first_section, sizeof first_section, header->e_shoff);
    size_t count = header->e_phnum == PN_XNUM ? first_section.sh_info : header->e_phnum;
    AUTO_FREE Elf64_Phdr *segments =
        count <= loading->file_size / sizeof *segments ? must_calloc(count, sizeof *segments) : NULL;
    if (!count || !segments || !pread_fully(loading->fd, segments, count * sizeof *segments, header->e_phoff))
        return fail(error, "it is cut short before its list of segments ends; make it again, with "
                           "ulimit -c unlimited and room on the disk");
    // The notes come first, because they give the page size.
    for (size_t i = 0; i < count; i++) {
        if (segments[i].p_type == PT_NOTE) {
            take_notes(loading, &segments[i]);
            break;
        }
    }
    bool sound = true;
    for (size_t i = 0; i < count; i++)
        sound &= segments[i].p_type != PT_LOAD || take_load(loading, &segments[i]);
    vector_sort(&space->regions, compare_starts);
    for (size_t i = 1; i < space->regions.count; i++)
        sound &= space->regions.items[i - 1].end <= space->regions.items[i].start;
    return sound || fail(error, "its list of segments is damaged; copy or make it again");
}

// gcore gives up on a mapping at the first page that it cannot read, and leaves zeros for the rest.
static bool lacks_stacks(struct space *space)
{
    AUTO(control_blocks) controls;
    control_blocks_init(&controls, space);
    return controls.has_blank;
}

static void note_epoll(struct space *space)
{
    vector_for_each(thread, &space->threads) {
        if (thread_waits_for_epoll(thread)) {
            space_note(space, "the program uses epoll, whose data is in no core. A block that only an epoll "
                              "instance holds looks lost; a snapshot with -p sees that data");
            return;
        }
    }
}

static void note_gaps(struct loading *loading)
{
    struct core *core = loading->core;
    struct space *space = &core->space;
    uint64_t left_out = 0;
    vector_for_each(region, &space->regions) {
        if (region_is_anonymous_data(region) && !region->stored_size)
            left_out += region->end - region->start;
    }
    if (loading->wanted_size > loading->file_size) {
        error_set(&core->cut,
                  "the core is cut short, at %s of %s; make it again, with ulimit -c unlimited and room on "
                  "the disk",
                  human_bytes(loading->file_size).text, human_bytes(loading->wanted_size).text);
        space_note(space, "%s", core->cut.text);
        space->lacks_roots = true;
    } else if (space->lacks_roots || !space->threads.count) {
        space_note(space, "the core's list of threads is damaged");
        space->lacks_roots = true;
    } else if (lacks_stacks(space)) {
        space_note(space,
                   "the core has zeros in place of a thread's stack, as gcore writes where it meets the "
                   "guard of a stack of glibc 2.42 or later; use -p, or a core from the kernel");
        space->lacks_roots = true;
    } else if (left_out) {
        space_note(space,
                   "the core leaves out %s of writable memory. That is harmless if it was never used; but a "
                   "block that is held only from a MADV_DONTDUMP range looks lost",
                   human_bytes(left_out).text);
    }
}

// A module is mapped in several parts, unlike shared memory or a locale. The core may have none of its bytes.
static bool may_be_module(const struct space *space, const struct region *region)
{
    const struct region *later = region->file_offset ? region : region + 1;
    return later > space->regions.items && later <= vector_last(&space->regions) && later->file_offset &&
           text_equal(later->path, later[-1].path);
}

static int open_file(struct space *space, const struct region *region)
{
    struct core *core = (struct core *)space;
    if (core->open_path && text_equal(core->open_path, region->path))
        return core->open_fd;
    vector_for_each(path, &core->refused_paths) {
        if (text_equal(*path, region->path))
            return -1;
    }
    int fd = module_open_file(space, region, core->root);
    if (fd < 0) {
        vector_push(&core->refused_paths, region->path);
        if (may_be_module(space, region))
            vector_push(&core->refused_modules, region->path);
        return -1;
    }
    close_fd_at(&core->open_fd);
    core->open_path = region->path;
    return core->open_fd = fd;
}

bool core_init(struct core *core, int fd, int root, struct error *error)
{
    struct stat status;
    Elf64_Ehdr header = {0};
    *core = (struct core){.root = root, .open_fd = -1};
    space_init(&core->space);
    core->space.open_file = open_file;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return fail(error, "it is not a regular file; save the core in one");
    core->time = status.st_mtime;
    struct loading loading = {core, fd, (uint64_t)status.st_size};
    pread_fully(fd, &header, sizeof header, 0);
    bool loaded = check_header(&header, error) && take_segments(&loading, &header, error);
    if (loaded) {
        name_regions(&loading);
        note_gaps(&loading);
        note_epoll(&core->space);
    }
    vector_deinit(&loading.files);
    return loaded;
}

void core_deinit(struct core *core)
{
    space_deinit(&core->space);
    vector_deinit(&core->refused_paths);
    vector_deinit(&core->refused_modules);
    close_fd_at(&core->open_fd);
}
