// usage: new_namespaces clone|vfork-clone|syscall|clone3|_Fork|unshare|shared-files FLAGS
// Starts a child in these namespaces. It leaks, forks a grandchild that leaks, and execs, to leak once more.
#include "target.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static char *self;
static int flags;
static uid_t outer_uid;

FRAME void leak_in_child(void)
{
    keep(malloc(1));
}
FRAME void leak_in_grandchild(void)
{
    keep(malloc(20));
}
FRAME void leak_after_exec(void)
{
    keep(malloc(300));
}

static int exec_self(void *unused)
{
    (void)unused;
    return execl(self, self, NULL);
}

// memattach's user has no id in the new namespace before this, and may have one afterwards.
static void become_root(void)
{
    char map[32];
    int fd = open("/proc/self/uid_map", O_WRONLY), size = snprintf(map, sizeof map, "0 %u 1", outer_uid);
    // Root may map itself only with a capability in the outer namespace.
    CHECK(write(fd, map, (size_t)size) == size || outer_uid == 0);
    close(fd);
}

static int be_child(void *unused)
{
    int status = -1;
    leak_in_child();
    if (flags & CLONE_NEWUSER)
        become_root();
    if (fork() == 0) {
        leak_in_grandchild();
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
    return exec_self(unused);
}

static long start_child(const char *way)
{
    static _Alignas(16) char stack[1 << 16];
    struct clone_args arguments = {.flags = (unsigned)flags, .exit_signal = SIGCHLD};
    if (strcmp(way, "clone") == 0)
        return clone(be_child, stack + sizeof stack, flags | SIGCHLD, NULL);
    if (strcmp(way, "vfork-clone") == 0)
        return clone(exec_self, stack + sizeof stack, flags | CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    if (strcmp(way, "shared-files") == 0)
        return clone(exec_self, stack + sizeof stack, flags | CLONE_FILES | SIGCHLD, NULL);
    if (strcmp(way, "syscall") == 0)
        return syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);
    if (strcmp(way, "clone3") == 0)
        return syscall(SYS_clone3, &arguments, sizeof arguments);
#if __GLIBC_PREREQ(2, 34)
    pid_t child = strcmp(way, "_Fork") == 0 ? _Fork() : fork();
#else
    pid_t child = fork();
#endif
    CHECK(child != 0 || unshare(flags) == 0);
    return child;
}

int main(int argc, char **argv)
{
    int status = -1;
    if (argc == 1) {
        leak_after_exec();
        return 0;
    }
    self = argv[0];
    flags = (int)strtol(argv[2], NULL, 0);
    outer_uid = geteuid();
    begin();
    long child = start_child(argv[1]);
    if (child == 0)
        _exit(be_child(NULL));
    CHECK(child > 0 && wait(&status) == child && status == 0);
    return finish();
}
