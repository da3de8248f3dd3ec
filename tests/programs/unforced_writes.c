// Preloaded into memattach, this makes its writes through /proc/PID/mem respect page protection, as they do
// with proc_mem.force_override=never. Each refusal adds a byte to the file that REFUSALS names. As a program,
// it runs a command for which pwrite always fails.
#include "target.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#ifdef LIBRARY
static bool is_protected(long pid, uintptr_t address)
{
    char line[512];
    snprintf(line, sizeof line, "/proc/%ld/maps", pid);
    FILE *maps = fopen(line, "re");
    bool found = false;
    while (maps && !found && fgets(line, sizeof line, maps)) {
        char *at;
        uintptr_t start = strtoul(line, &at, 16), end = strtoul(at + 1, &at, 16);
        found = address >= start && address < end && at[2] != 'w';
    }
    if (maps)
        fclose(maps);
    return found;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    char link[64], path[64] = "", *rest = path;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long pid = readlink(link, path, sizeof path - 1) > 6 ? strtol(path + 6, &rest, 10) : 0;
    if (!pid || strcmp(rest, "/mem") != 0 || !is_protected(pid, (uintptr_t)offset))
        return syscall(SYS_pwrite64, fd, bytes, size, offset);
    int refusals = open(getenv("REFUSALS"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    CHECK(write(refusals, "x", 1) == 1 && close(refusals) == 0);
    errno = EIO;
    return -1;
}
#else
int main(int argc, char **argv)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pwrite64, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
          prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) == 0);
    execv(argv[1], argv + 1);
    return 1;
}
#endif
