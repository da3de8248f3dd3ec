#include "attach/freeze/copy_guard.h"

#include "attach/process/ending.h"
#include "share/linux/memory_limits.h"
#include "share/util/units.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
    // A thread that does nothing but write to shared pages has about this many bytes copied.
    BYTES_PER_MS = 2 << 20,
    // This is allowed for the guard to be scheduled, and for the copy to let go of its pages.
    REACTION_MS = 32,
    // Once the room is seen to shrink, it must last this long at that speed.
    FORESIGHT_US = 250000,
    LONGEST_SLEEP_MS = 50,
};

static uint64_t most_bytes_per_ms(const char *status)
{
    long writers = MINIMUM(proc_status_number(status, "Threads"), sysconf(_SC_NPROCESSORS_ONLN));
    return (uint64_t)MAXIMUM(writers, 1) * BYTES_PER_MS;
}

uint64_t copy_guard_reserve(const char *status)
{
    return MINIMUM(proc_status_bytes(status, "RssAnon"), REACTION_MS * most_bytes_per_ms(status));
}

// Returns false if memattach no longer needs the guard.
static bool await_shortage(int socket, pid_t copy, const char *status)
{
    uint64_t reserve = copy_guard_reserve(status), shared = proc_status_bytes(status, "RssAnon");
    uint64_t earlier_room = 0, earlier_us = 0, used_up = 0;
    for (;;) {
        uint64_t room = memory_limits_of(copy).room, now = monotonic_us();
        if (now - earlier_us >= FORESIGHT_US) {
            used_up = earlier_room - MINIMUM(room, earlier_room);
            earlier_room = room;
            earlier_us = now;
        }
        used_up = MAXIMUM(used_up, earlier_room - MINIMUM(room, earlier_room));
        uint64_t needed = MINIMUM(reserve + used_up, shared);
        if (room < needed)
            return true;
        int sleep_ms = (int)MINIMUM(1 + (room - needed) / most_bytes_per_ms(status) / 2, LONGEST_SLEEP_MS);
        if (poll(&(struct pollfd){socket, POLLIN}, 1, sleep_ms) > 0)
            return false;
    }
}

static void guard_copy(int socket, const char *status)
{
    enum { HIGHEST_PRIORITY = -20 };
    sigset_t all;
    pid_t pid;
    struct ending copy;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setpgid(0, 0);
    prctl(PR_SET_NAME, "mem-guard");
    setpriority(PRIO_PROCESS, 0, HIGHEST_PRIORITY);
    if (recv(socket, &pid, sizeof pid, 0) != sizeof pid)
        return;
    ending_init(&copy, pid);
    if (!await_shortage(socket, pid, status) || ending_was_reaped(&copy))
        return;
    // The byte goes first, so that whoever finds the copy gone can learn why.
    send(socket, "", 1, MSG_NOSIGNAL);
    kill(pid, SIGKILL);
}

bool copy_guard_init(struct copy_guard *guard, const struct target *target, struct error *error)
{
    int ends[2] = {-1, -1};
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    pid_t pid = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (pid == 0) {
        // Others wait for some of memattach's descriptors to be closed.
        dup2(ends[1], STDIN_FILENO);
        close(ends[0]);
        syscall(SYS_close_range, STDIN_FILENO + 1, ~0U, 0);
        guard_copy(STDIN_FILENO, status);
        _exit(0);
    }
    int cause = errno;
    *guard = (struct copy_guard){MAXIMUM(pid, 0), ends[0]};
    close_fd_at(&ends[1]);
    if (pid < 0)
        close_fd_at(&guard->socket);
    return pid > 0 || fail(error, "we cannot start a process to watch a copy's memory: %s", strerror(cause));
}

void copy_guard_start(struct copy_guard *guard, pid_t copy)
{
    send(guard->socket, &copy, sizeof copy, MSG_NOSIGNAL);
}

bool copy_guard_has_killed(const struct copy_guard *guard)
{
    return guard->pid && recv(guard->socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) == 1;
}

void copy_guard_deinit(struct copy_guard *guard)
{
    if (!guard->pid)
        return;
    kill(guard->pid, SIGKILL);
    waitpid(guard->pid, NULL, 0);
    close(guard->socket);
    guard->pid = 0;
}
