#include "share/api/spawn.h"

#include "share/protocol/api_status.h"
#include "share/util/compiler.h"
#include "share/util/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_SIZE = 32 << 10, MAX_VARIABLES = 4096 };

// The two new processes run in our memory, because a fork of a large program is slow and may fail.
static struct {
    char program[PATH_MAX], pid[16], complaint[PATH_MAX + 64];
    char *arguments[6], *environment[MAX_VARIABLES + 1];
    int socket;
    pid_t result;
    _Alignas(16) char stacks[2][STACK_SIZE];
} launch;

// The owners must match, because the path may lead through a folder that anyone can write to, such as /tmp.
static bool has_same_owner(const char *program, const char *library)
{
    struct stat first, second;
    return lstat(program, &first) == 0 && !S_ISDIR(first.st_mode) && stat(library, &second) == 0 &&
           first.st_uid == second.st_uid;
}

// Looks for memattach beside this library, as in a build folder, and then in the same installation, which may
// have been moved. This runs when the library is loaded, because its path may be relative to a folder that
// the program later leaves.
__attribute__((constructor)) static void find_program(void)
{
    static const char *const folders[] = {"", "../bin/", "../../bin/"};
    int program_errno = errno;
    Dl_info self;
    char *library = dladdr(&launch, &self) && self.dli_fname ? realpath(self.dli_fname, NULL) : NULL;
    bool found = false;
    for (size_t i = 0; library && !found && i < LENGTH(folders); i++) {
        snprintf(launch.program, sizeof launch.program, "%.*s%smemattach",
                 (int)(path_file_name(library) - library), library, folders[i]);
        found = has_same_owner(launch.program, library);
    }
    if (!found)
        snprintf(launch.program, sizeof launch.program, "%s/memattach", BINDIR);
    free(library);
    errno = program_errno;
}

static void prepare(const char *trace, int socket)
{
    char *arguments[] = {launch.program, "-p", launch.pid, trace ? "-o" : NULL, (char *)trace, NULL};
    size_t count = 0;
    snprintf(launch.pid, sizeof launch.pid, "%d", getpid());
    snprintf(launch.complaint, sizeof launch.complaint,
             "memattach: cannot start %s; install memattach again\n", launch.program);
    memcpy(launch.arguments, arguments, sizeof arguments);
    launch.environment[count++] = API_STATUS_VARIABLE "=1";
    for (char **entry = environ; entry && *entry && count < MAX_VARIABLES; entry++) {
        if (!text_starts_with(*entry, "LD_PRELOAD="))
            launch.environment[count++] = *entry;
    }
    launch.environment[count] = NULL;
    launch.socket = socket;
}

static void close_from(int first)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, UINT_MAX, 0) == 0)
        return;
#endif
    for (long fd = first, limit = sysconf(_SC_OPEN_MAX); fd < limit; fd++)
        syscall(SYS_close, fd);
}

// memattach gets its own session, so that Ctrl-C reaches only the program. The read is a raw system call,
// because libc's would change the state of the calling thread, which keeps running.
static int become_memattach(void *unused)
{
    (void)unused;
    sigset_t none;
    char go;
    setsid();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        dup2(launch.socket, fd);
        fcntl(fd, F_SETFD, 0);
    }
    close_from(STDERR_FILENO + 1);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (syscall(SYS_read, STDIN_FILENO, &go, 1) != 1)
        return 1;
    execve(launch.program, launch.arguments, launch.environment);
    return (int)write(STDERR_FILENO, launch.complaint, strlen(launch.complaint));
}

// This intermediate process ends without sending a signal, and leaves memattach an orphan.
static int go_between(void *unused)
{
    pid_t pid = clone(become_memattach, launch.stacks[1] + STACK_SIZE, CLONE_VM | SIGCHLD, unused);
    launch.result = pid < 0 ? -errno : pid;
    return 0;
}

static pid_t start_orphan(void)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    launch.result = -ECHILD;
    pid_t middle = clone(go_between, launch.stacks[0] + STACK_SIZE, CLONE_VM | CLONE_VFORK, NULL);
    if (middle < 0)
        launch.result = -errno;
    else
        waitpid(middle, NULL, __WCLONE);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return launch.result;
}

pid_t spawn_memattach(const char *trace, int *socket)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return -errno;
    prepare(trace, ends[1]);
    pid_t pid = start_orphan();
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return pid;
    }
    // Without this, Yama lets only an ancestor trace us. Without Yama the call fails, and is not needed.
    prctl(PR_SET_PTRACER, pid, 0, 0, 0);
    send(ends[0], "", 1, MSG_NOSIGNAL);
    *socket = ends[0];
    return pid;
}
