#include "attach/activity.h"

#include "share/util/hash.h"
#include "share/util/proc.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static int thread_state(pid_t tid)
{
    AUTO_FREE char *name = must_asprintf("task/%d/stat", tid);
    AUTO_FREE char *stat = proc_read(tid, name, NULL);
    const char *name_end = stat ? strrchr(stat, ')') : NULL;
    return name_end && name_end[1] ? name_end[2] : 'X';
}

// Whether a stop could leave a transfer of `size` bytes half done, where it would have finished.
static bool can_be_cut_short(pid_t tid, uint64_t fd, uint64_t size)
{
    struct stat file;
    AUTO_FREE char *path = must_asprintf("/proc/%d/fd/%d", tid, (int)fd);
    AUTO_FREE char *name = must_asprintf("fdinfo/%d", (int)fd);
    AUTO_FREE char *details = proc_read(tid, name, NULL);
    if (strtoul(proc_status_field(details, "flags"), NULL, 8) & O_NONBLOCK || stat(path, &file) != 0)
        return false;
    return !S_ISREG(file.st_mode) && !(S_ISFIFO(file.st_mode) && size <= PIPE_BUF);
}

static bool is_transfer(pid_t tid, long number, const uint64_t *arguments)
{
    bool sends = number == SYS_write || number == SYS_writev || number == SYS_pwritev2 ||
                 number == SYS_sendto || number == SYS_sendmsg || number == SYS_sendmmsg ||
                 number == SYS_sendfile;
    bool awaits_all = (number == SYS_recvfrom && arguments[3] & MSG_WAITALL) ||
                      (number == SYS_recvmsg && arguments[2] & MSG_WAITALL);
    return (sends || awaits_all) &&
           can_be_cut_short(tid, arguments[0], number == SYS_write ? arguments[2] : UINT64_MAX);
}

struct activity thread_activity(pid_t tid)
{
    // "running", or "NUMBER ARGUMENT... SP PC" with -1 for a page fault.
    AUTO_FREE char *line = proc_read(tid, "syscall", NULL);
    int state = thread_state(tid);
    char *at;
    if (state == 'Z' || state == 'X')
        return (struct activity){ACTIVITY_GONE};
    if (!line || line[0] == 'r')
        return (struct activity){ACTIVITY_RUNNING};
    struct activity activity = {ACTIVITY_WAITING, hash_bytes((uint64_t)tid, line, strlen(line))};
    uint64_t arguments[6];
    long number = strtol(line, &at, 10);
    for (size_t i = 0; i < LENGTH(arguments); i++)
        arguments[i] = strtoull(at, &at, 16);
    if (state != 'T' && is_transfer(tid, number, arguments))
        activity.kind = ACTIVITY_TRANSFER;
    else if (state == 'D' && number >= 0)
        activity.kind = ACTIVITY_UNINTERRUPTIBLE;
    return activity;
}
