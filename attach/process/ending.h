// Finds out how a process ended that is not our child, and whether the kernel's OOM killer ended one.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// Identifies a process, whose pid another may get once it has been reaped.
struct ending {
    pid_t pid;
    int pidfd; // becomes readable when the process has ended; -1 before Linux 5.3
    long start_time;
    // The caller sets these if it has exit reports (see exit_reports.h).
    bool awaits_report, has_report;
    int reported_status;
};

void ending_init(struct ending *ending, pid_t pid);
void ending_deinit(struct ending *ending);

// Returns true once /proc has nothing under the pid, or another process.
bool ending_was_reaped(const struct ending *ending);
// Returns false while the process is still on its way out, if that can be told.
bool ending_is_over(const struct ending *ending);

// Gives the wait status of a process that has ended or is ending. Before Linux 6.15, that is known only until
// its parent has reaped it, or from a report.
bool ending_status(const struct ending *ending, int *status);

// The kernel counts its OOM kills, but names the victims only in its log. A zeroed structure is ready for
// use.
struct oom_watch {
    uint64_t kills, checked_us, last_kill_us;
    uint64_t unexplained; // how many of the latest kills no end has been put down to
};

// Call this often. It reads the count once a second.
void oom_watch_update(struct oom_watch *watch);

// For a process that SIGKILL may have just ended: whether an OOM kill was counted in the last seconds. Each
// kill explains one end.
bool oom_watch_saw_kill(struct oom_watch *watch);
