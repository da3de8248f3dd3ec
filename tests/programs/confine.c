// usage: confine container|no-write-exec|no-proc-mem|no-memfd|no-socket|no-restart PROGRAM [ARGUMENT...]
// Runs the program under a seccomp filter.
#include "target.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define VERDICT(action) BPF_STMT(BPF_RET | BPF_K, action)
#define DENIED VERDICT(SECCOMP_RET_ERRNO | EPERM)
#define ALLOWED VERDICT(SECCOMP_RET_ALLOW)
#define PROFILE(name, ...) \
    { \
        name, \
        { \
            sizeof((struct sock_filter[]){__VA_ARGS__}) / sizeof(struct sock_filter), (struct sock_filter[]) \
            { \
                __VA_ARGS__ \
            } \
        } \
    }

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        struct sock_fprog filter;
    } profiles[] = {
        // Like an older container runtime's: no administration, and no call newer than it knows.
        PROFILE("container", LOAD(nr), UNLESS(SYS_mount, 1), DENIED, UNLESS(SYS_setns, 1), DENIED,
                UNLESS(SYS_clone3, 1), VERDICT(SECCOMP_RET_ERRNO | ENOSYS),
                BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, SYS_pidfd_send_signal, 0, 1), DENIED, ALLOWED),
        // systemd's MemoryDenyWriteExecute.
        PROFILE("no-write-exec", LOAD(nr), UNLESS(SYS_mmap, 4), LOAD(args[2]),
                BPF_STMT(BPF_ALU | BPF_AND | BPF_K, PROT_WRITE | PROT_EXEC),
                UNLESS(PROT_WRITE | PROT_EXEC, 5), DENIED, UNLESS(SYS_mprotect, 3), LOAD(args[2]),
                BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1), DENIED, ALLOWED),
        // As under Yama's strictest setting, where /proc/PID/mem cannot be opened.
        PROFILE("no-proc-mem", LOAD(nr), UNLESS(SYS_openat, 5), LOAD(args[2]), UNLESS(O_RDWR | O_CLOEXEC, 1),
                DENIED, UNLESS(O_WRONLY | O_CLOEXEC, 1), DENIED, ALLOWED),
        PROFILE("no-memfd", LOAD(nr), UNLESS(SYS_memfd_create, 1), VERDICT(SECCOMP_RET_KILL_PROCESS),
                ALLOWED),
        PROFILE("no-socket", LOAD(nr), UNLESS(SYS_socket, 1), VERDICT(SECCOMP_RET_TRAP), ALLOWED),
        // Lists that are drawn up from a program's own calls lack this one.
        PROFILE("no-restart", LOAD(nr), UNLESS(SYS_restart_syscall, 1), VERDICT(SECCOMP_RET_KILL_PROCESS),
                ALLOWED),
    };
    CHECK(argc >= 3 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    for (size_t i = 0; i < sizeof profiles / sizeof *profiles; i++) {
        if (strcmp(argv[1], profiles[i].name) == 0) {
            CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &profiles[i].filter) == 0);
            execvp(argv[2], argv + 2);
        }
    }
    return 1;
}
