// usage: deny_call perf_event_open|pidfd_getfd|pidfd_open COMMAND...
// Runs a command to which that call is denied, as in a container.
#include "target.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int main(int argc, char **argv)
{
    CHECK(argc > 2);
    unsigned denied = strcmp(argv[1], "pidfd_getfd") == 0  ? SYS_pidfd_getfd
                      : strcmp(argv[1], "pidfd_open") == 0 ? SYS_pidfd_open
                                                           : SYS_perf_event_open;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, denied, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}) == 0);
    execvp(argv[2], argv + 2);
    return 1;
}
