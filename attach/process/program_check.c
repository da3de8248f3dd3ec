#include "attach/process/program_check.h"

#include "attach/process/libc.h"
#include "machine.h"
#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#define OR_FAULTS ", or --track=faults, which needs nothing in the program"

Elf *elf_open(int fd)
{
    elf_version(EV_CURRENT);
    return fd >= 0 ? elf_begin(fd, ELF_C_READ, NULL) : NULL;
}

static bool has_sane_size(Elf *elf, size_t section)
{
    enum { LARGEST = 1 << 30 };
    GElf_Shdr header;
    return gelf_getshdr(elf_getscn(elf, section), &header) && header.sh_size < LARGEST &&
           !(header.sh_flags & SHF_COMPRESSED);
}

bool elf_table_is_sane(Elf *elf, const GElf_Shdr *table)
{
    return table->sh_size / sizeof(Elf64_Sym) < 1 << 25 && has_sane_size(elf, table->sh_link);
}

static bool exports_or_needs(Elf *elf, Elf_Scn *section, const GElf_Shdr *header, const char *const *names)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        // A weak reference only tests whether the function is present.
        bool is_probe = symbol.st_shndx == SHN_UNDEF && GELF_ST_BIND(symbol.st_info) == STB_WEAK;
        const char *name = is_probe ? NULL : elf_strptr(elf, header->sh_link, symbol.st_name);
        for (const char *const *wanted = names; name && *wanted; wanted++) {
            if (text_equal(name, *wanted))
                return true;
        }
    }
    return false;
}

static bool check_sections(Elf *elf, bool *is_loader, struct error *error)
{
    static const char *const sanitizers[] = {"__asan_init", "__tsan_init", "__msan_init", "__lsan_init",
                                             NULL};
    const char *const loader[] = {glibc_traits.loader_hook, NULL};
    size_t names = 0;
    if (elf_getshdrstrndx(elf, &names) != 0 || !has_sane_size(elf, names))
        return true;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        GElf_Shdr header;
        const char *name = gelf_getshdr(section, &header) ? elf_strptr(elf, names, header.sh_name) : NULL;
        if (!name)
            continue;
        if (text_equal(name, ".go.buildinfo") || text_equal(name, ".note.go.buildid"))
            return fail(
                error,
                "it is a Go program, whose heap does not come from malloc; use Go's own pprof (import "
                "net/http/pprof, and run 'go tool pprof http://HOST:PORT/debug/pprof/heap')" OR_FAULTS);
        if (header.sh_type != SHT_DYNSYM || !elf_table_is_sane(elf, &header))
            continue;
        if (exports_or_needs(elf, section, &header, sanitizers))
            return fail(error,
                        "it is built with a sanitizer, which replaces malloc itself; use a plain build, "
                        "or the sanitizer's own leak report");
        *is_loader = exports_or_needs(elf, section, &header, loader);
    }
    return true;
}

static bool check_elf(Elf *elf, int fd, struct error *error)
{
    GElf_Ehdr header;
    bool is_loader = false;
    if (!gelf_getehdr(elf, &header))
        return true;
    if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != MACHINE_ELF)
        return fail(error, "it is %s, and memattach works on 64-bit " MACHINE_NAME " programs only",
                    header.e_ident[EI_CLASS] == ELFCLASS32 ? "a 32-bit program"
                                                           : "built for another processor");
    if (!check_sections(elf, &is_loader, error))
        return false;
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
        char loader[512] = "";
        if (segment.p_type != PT_INTERP)
            continue;
        if (pread(fd, loader, sizeof loader - 1, (off_t)segment.p_offset) > 0 && strstr(loader, "ld-musl"))
            return fail(error, "it is linked against musl, and the tracking library needs glibc; use a glibc "
                               "build" OR_FAULTS);
        return true;
    }
    return is_loader || fail(error, "it is linked statically, so it cannot load the tracking library; "
                                    "use a dynamically linked build" OR_FAULTS);
}

bool program_check_running(int fd, struct error *error)
{
    Elf *elf = elf_open(fd);
    bool fits = !elf || check_elf(elf, fd, error);
    elf_end(elf);
    return fits;
}

// The status line has the real id and then the effective one. A set-id file replaces the effective id with
// `owner`.
static bool ids_will_differ(const char *status, const char *name, bool is_set_id, unsigned long owner)
{
    char *rest;
    unsigned long real = strtoul(proc_status_field(status, name), &rest, 10);
    return real != (is_set_id ? owner : strtoul(rest, NULL, 10));
}

static bool gains_privileges(pid_t starter, int located, int fd)
{
    AUTO_FREE char *status = proc_read(starter, "status", NULL);
    struct stat file;
    struct statvfs mount;
    if (!status || fstat(located, &file) != 0)
        return false;
    bool may_gain = !(fstatvfs(located, &mount) == 0 && mount.f_flag & ST_NOSUID);
    return ids_will_differ(status, "Uid", may_gain && file.st_mode & S_ISUID, file.st_uid) ||
           ids_will_differ(status, "Gid", may_gain && file.st_mode & S_ISGID, file.st_gid) ||
           (may_gain && strtoul(proc_status_field(status, "Uid"), NULL, 10) != 0 &&
            fgetxattr(fd, "security.capability", NULL, 0) > 0);
}

static bool check_start(pid_t starter, int located, int root, bool *is_known, struct error *error)
{
    enum { MAX_INTERPRETERS = 4 }; // as in the kernel
    AUTO_CLOSE int current = fcntl(located, F_DUPFD_CLOEXEC, 0);
    for (int depth = 0; depth <= MAX_INTERPRETERS && current >= 0; depth++) {
        char start[256] = "";
        AUTO_CLOSE int fd = reopen_regular(fcntl(current, F_DUPFD_CLOEXEC, 0));
        if (fd < 0 || pread(fd, start, sizeof start - 1, 0) < 2 || !text_starts_with(start, "#!")) {
            if (gains_privileges(starter, current, fd))
                return fail(error,
                            "it is setuid, setgid or has capabilities, so the loader ignores LD_PRELOAD; "
                            "start it by itself and attach as root with -p");
            *is_known = memcmp(start, ELFMAG, SELFMAG) == 0;
            return program_check_running(fd, error);
        }
        char *interpreter = start + 2 + strspn(start + 2, " \t");
        interpreter[strcspn(interpreter, " \t\n")] = '\0';
        close(current);
        current = locate_in_root(root, interpreter);
    }
    return true;
}

bool program_check_start(pid_t starter, int located, int root, struct error *error)
{
    return check_start(starter, located, root, &(bool){false}, error);
}

bool program_check_exec(pid_t starter, int located, int root, struct error *error)
{
    bool is_known = false;
    if (!check_start(starter, located, root, &is_known, error))
        return false;
    if (!is_known)
        error->code = PROGRAM_IS_UNKNOWN;
    return is_known || fail(error, "we cannot tell from its file whether it would load the tracking library");
}
