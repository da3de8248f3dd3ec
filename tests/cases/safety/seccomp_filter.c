// Installs a seccomp filter before "ready". With NO_TASKS, creating a thread,
// process or socket, or touching another process, is fatal. With NO_OPEN,
// opening a file fails. With KILL_OPEN, it is fatal. The program must finish.
// build: gcc -O2 -g -DNO_TASKS
// build: gcc -O2 -g -DNO_OPEN
// build: gcc -O2 -g -DKILL_OPEN
// refused: attach if KILL_OPEN
// expect: leak_in_sandbox 88000
#include "target.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define RULE(call, action) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), BPF_STMT(BPF_RET | BPF_K, action)
#define FATAL(call) RULE(call, SECCOMP_RET_KILL_PROCESS)

FRAME void leak_in_sandbox(void)
{
    keep(malloc(88));
}

int main(void)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
#if defined NO_TASKS
        FATAL(clone),
        FATAL(clone3),
        FATAL(fork),
        FATAL(vfork),
        FATAL(execve),
        FATAL(socket),
        FATAL(ptrace),
        FATAL(process_vm_readv),
#elif defined NO_OPEN
        RULE(open, SECCOMP_RET_ERRNO | EPERM),
        RULE(openat, SECCOMP_RET_ERRNO | EPERM),
#else
        FATAL(open),
        FATAL(openat),
#endif
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0);
    begin();
    for (int i = 0; i < 1000; i++)
        leak_in_sandbox();
    return finish();
}
