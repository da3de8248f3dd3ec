#include "attach/process/ending.h"

#include "share/linux/proc.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>

// This is the kernel's struct pidfd_info, which older headers lack.
struct process_info {
    uint64_t mask, cgroup;
    uint32_t ids[11];
    int32_t exit_code;
};

enum { SYS_PIDFD_SEND_SIGNAL = 424, SYS_PIDFD_OPEN = 434, INFO_EXIT = 1 << 3 };
enum { START_TIME_FIELD = 22, EXIT_CODE_FIELD = 52 };
#define GET_INFO _IOWR(0xff, 11, struct process_info)

void ending_init(struct ending *ending, pid_t pid)
{
    *ending =
        (struct ending){pid, (int)syscall(SYS_PIDFD_OPEN, pid, 0), proc_stat_number(pid, START_TIME_FIELD)};
}

void ending_deinit(struct ending *ending)
{
    close_fd_at(&ending->pidfd);
}

bool ending_was_reaped(const struct ending *ending)
{
    if (ending->pidfd < 0)
        return proc_stat_number(ending->pid, START_TIME_FIELD) != ending->start_time;
    return syscall(SYS_PIDFD_SEND_SIGNAL, ending->pidfd, 0, NULL, 0) != 0 && errno == ESRCH;
}

bool ending_is_over(const struct ending *ending)
{
    return ending->pidfd < 0 || poll(&(struct pollfd){ending->pidfd, POLLIN}, 1, 0) != 0;
}

bool ending_status(const struct ending *ending, int *status)
{
    *status = (int)proc_stat_number(ending->pid, EXIT_CODE_FIELD);
    AUTO_FREE char *fields = proc_read(ending->pid, "status", NULL);
    // If it is still there, the figure was its own.
    bool is_own = !ending_was_reaped(ending);
    struct process_info info = {INFO_EXIT};
    if (ioctl(ending->pidfd, GET_INFO, &info) == 0 && info.mask & INFO_EXIT) {
        *status = info.exit_code;
        return true;
    }
    if (is_own)
        return *status || *proc_status_field(fields, "State") == 'Z';
    *status = ending->reported_status;
    return ending->has_report;
}

// The count includes the kills for a cgroup's limit.
static void count_oom_kills(struct oom_watch *watch)
{
    // A large process takes a while to end.
    enum { RECENT_US = 5000000 };
    static const char label[] = "\noom_kill ";
    AUTO_FREE char *counters = read_file_at(AT_FDCWD, "/proc/vmstat", NULL);
    const char *line = counters ? strstr(counters, label) : NULL;
    uint64_t kills = line ? strtoull(line + strlen(label), NULL, 10) : watch->kills, now = monotonic_us();
    if (now - watch->last_kill_us > RECENT_US)
        watch->unexplained = 0;
    if (watch->checked_us && kills > watch->kills) {
        watch->unexplained += kills - watch->kills;
        watch->last_kill_us = now;
    }
    watch->kills = kills;
    watch->checked_us = now;
}

void oom_watch_update(struct oom_watch *watch)
{
    enum { EVERY_US = 1000000 };
    if (!watch->checked_us || monotonic_us() - watch->checked_us >= EVERY_US)
        count_oom_kills(watch);
}

bool oom_watch_saw_kill(struct oom_watch *watch)
{
    count_oom_kills(watch);
    if (!watch->unexplained)
        return false;
    watch->unexplained--;
    return true;
}
