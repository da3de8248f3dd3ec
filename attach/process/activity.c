#include "attach/process/activity.h"

#include "share/util/units.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

struct thread_status {
    int state;
    uint64_t sleeps;
};

static struct thread_status read_status(pid_t tid)
{
    AUTO_FREE char *status = proc_read_thread(tid, "status");
    return (struct thread_status){status ? *proc_status_field(status, "State") : 'X',
                                  (uint64_t)proc_status_number(status, "voluntary_ctxt_switches")};
}

// /proc/PID/syscall holds "running", "NUMBER ARGUMENT... SP PC", or "-1 SP PC" in a page fault. Returns false
// for a running thread.
static bool read_sleep(pid_t tid, int file, struct syscall *syscall, uint64_t *sp, uint64_t *pc)
{
    AUTO_CLOSE int opened = file < 0 ? proc_open(tid, "syscall", O_RDONLY) : -1;
    char line[256] = "", *at;
    if (pread(MAXIMUM(file, opened), line, sizeof line - 1, 0) <= 0 || line[0] == 'r')
        return false;
    *syscall = (struct syscall){strtol(line, &at, 10)};
    for (size_t i = 0; i < LENGTH(syscall->arguments) && syscall->number >= 0; i++)
        syscall->arguments[i] = strtoull(at, &at, 16);
    *sp = strtoull(at, &at, 16);
    *pc = strtoull(at, &at, 16);
    return true;
}

bool activity_is_unchanged(const struct activity *activity, pid_t tid, int file)
{
    struct syscall syscall;
    uint64_t sp, pc;
    return read_sleep(tid, file, &syscall, &sp, &pc) && sp == activity->sp && pc == activity->pc &&
           memcmp(&syscall, &activity->call.syscall, sizeof syscall) == 0;
}

// Returns the kernel function of the call's timer. It is NULL for calls whose timeouts the kernel counts in
// ticks, or did in some versions.
static const char *timer_function(const struct blocking_call *call)
{
    if (call->timeout == TIMEOUT_IO_URING)
        return "io_cqring_timer_wakeup";
    return call->timeout == TIMEOUT_OF_FILE || call->syscall.number == SYS_semtimedop ? NULL
                                                                                      : "hrtimer_wakeup";
}

// `before` is the previous observation of the thread.
static struct deadline find_deadline(const struct activity *now, const struct activity *before, pid_t tid)
{
    enum { RECENT_US = 25000 };
    if (before->deadline.estimate_us && before->sleeps == now->sleeps)
        return before->deadline;
    uint64_t since_us = deadline_asleep_since_us(tid);
    if (!since_us && before->sleeps != now->sleeps && now->seen_us - before->seen_us < RECENT_US)
        since_us = monotonic_us();
    return since_us ? deadline_of_sleep(since_us, now->call.timeout_us, timer_function(&now->call))
                    : (struct deadline){0};
}

static enum activity_kind kind_of_sleep(const struct activity *activity, const struct modules *modules)
{
    enum { JUST_BEGUN_US = 2000 };
    const struct blocking_call *call = &activity->call;
    const struct module *module = modules_containing(modules, activity->pc);
    // The library's own waits, such as that for a scan at the program's exit, may be restarted.
    if (call->effect == EFFECT_NONE || (module && module->role == ROLE_OURS))
        return ACTIVITY_WAITING;
    if (call->effect == EFFECT_UNKNOWN || (call->timeout_us && !activity->deadline.estimate_us))
        return ACTIVITY_UNSTOPPABLE;
    if (call->effect == EFFECT_RESTARTS_TIMER)
        return activity->deadline.estimate_us + JUST_BEGUN_US > activity->seen_us + call->timeout_us
                   ? ACTIVITY_TIMED
                   : ACTIVITY_UNSTOPPABLE;
    // A sleep needs the stub only under a filter that forbids restart_syscall, which few do.
    return blocking_call_is_retimed_in_place(call, modules, activity->pc) ||
                   call->signature->uses_restart_syscall
               ? ACTIVITY_TIMED
               : ACTIVITY_FINISHABLE;
}

// Returns false if the thread is running.
static bool look_at_sleep(struct activity *now, const struct activity *before, const struct modules *modules,
                          pid_t tid, int state)
{
    if (!read_sleep(tid, -1, &now->call.syscall, &now->sp, &now->pc))
        return false;
    if (state == 'T' || now->call.syscall.number < 0)
        return true;
    now->call = blocking_call_examine(modules->target, tid, &now->call.syscall, NULL);
    // For a socket whose timeout is not known yet, the deadline holds the time at which the wait began.
    if ((now->call.timeout_us || now->call.file.kind == FILE_UNREAD_SOCKET) &&
        now->call.effect != EFFECT_NONE && now->call.effect != EFFECT_UNKNOWN)
        now->deadline = find_deadline(now, before, tid);
    now->kind = kind_of_sleep(now, modules);
    if (state == 'D')
        now->kind = now->call.ignores_signals ? ACTIVITY_UNINTERRUPTIBLE : ACTIVITY_UNSTOPPABLE;
    // Everything that was read must belong to the same sleep.
    return !now->deadline.estimate_us ||
           (activity_is_unchanged(now, tid, -1) && read_status(tid).sleeps == now->sleeps);
}

static uint64_t processor_time_us(pid_t tid)
{
    AUTO_FREE char *figures = proc_read_thread(tid, "schedstat");
    return figures ? strtoull(figures, NULL, 10) / 1000 : 0;
}

// Gives the thread time to return from its call, because the result does not tell an expired timeout from a
// stop.
static void let_call_end(pid_t tid)
{
    enum { TIMEOUT_US = 200000, RETRY_US = 100, RETURN_US = 300 };
    uint64_t deadline = monotonic_us() + TIMEOUT_US, enough_us = processor_time_us(tid) + RETURN_US;
    while (read_status(tid).state == 'R' && processor_time_us(tid) < enough_us && monotonic_us() < deadline)
        sleep_us(RETRY_US);
}

static void look(struct activity *activity, const struct modules *modules, pid_t tid)
{
    struct thread_status status = read_status(tid);
    struct activity now = {ACTIVITY_WAITING, monotonic_us(), .sleeps = status.sleeps};
    if (status.state == 'Z' || status.state == 'X') {
        now.kind = ACTIVITY_GONE;
    } else if (!look_at_sleep(&now, activity, modules, tid, status.state)) {
        now = (struct activity){ACTIVITY_RUNNING, monotonic_us(), .call.syscall.number = -1,
                                .sleeps = now.sleeps};
    }
    *activity = now;
}

void activity_update(struct activity *activity, const struct modules *modules, pid_t tid)
{
    struct activity before = *activity;
    look(activity, modules, tid);
    if (activity->kind != ACTIVITY_RUNNING || before.kind != ACTIVITY_UNSTOPPABLE || !before.call.timeout_us)
        return;
    let_call_end(tid);
    look(activity, modules, tid);
}

static bool is_same_sleep(const struct activity *activity, pid_t tid, const struct syscall *syscall)
{
    // The stop counts as a sleep too.
    return memcmp(syscall, &activity->call.syscall, sizeof *syscall) == 0 &&
           read_status(tid).sleeps == activity->sleeps + 1;
}

// When a thread leaves its wait and begins an identical one, nothing shows that until it sleeps again a few
// microseconds later. So a stop avoids the moment at which the timeout expires. A young wait may be one of
// many, and is treated as just begun.
enum { YOUNG_US = 1000, EXPIRY_MARGIN_US = 200 };

// Returns the latest time at which the timer may fire.
static uint64_t end_of_expiry_us(const struct activity *activity)
{
    enum { SLACK_DIVISOR = 200 };
    return activity->deadline.estimate_us + EXPIRY_MARGIN_US + activity->call.timeout_us / SLACK_DIVISOR;
}

static void note_last_run(struct activity *activity, pid_t tid)
{
    activity->last_run_us = deadline_last_run_us(tid);
    // A thread that woke on another processor does not show how long it slept.
    if (!activity->last_run_us && deadline_last_run_us(getpid()))
        let_call_end(tid);
}

void activity_prepare_stop(struct activity *activity, const struct modules *modules, pid_t tid)
{
    enum { LONGEST_WAIT_US = 1000 };
    uint64_t now = monotonic_us(), estimate_us = activity->deadline.estimate_us,
             end_us = end_of_expiry_us(activity);
    if (estimate_us && now + EXPIRY_MARGIN_US > estimate_us && end_us - now < LONGEST_WAIT_US) {
        sleep_us(end_us - now);
        activity_update(activity, modules, tid);
    } else if (estimate_us && !activity_is_unchanged(activity, tid, -1)) {
        activity_update(activity, modules, tid);
    }
    if (activity->kind == ACTIVITY_RUNNING)
        note_last_run(activity, tid);
}

uint64_t activity_time_off_cpu_us(const struct activity *activity, pid_t tid)
{
    uint64_t now = activity->last_run_us ? deadline_last_run_us(tid) : 0;
    return now - MINIMUM(activity->last_run_us, now);
}

uint64_t activity_deadline_us(const struct activity *activity, pid_t tid, const struct syscall *syscall)
{
    const struct deadline *deadline = &activity->deadline;
    bool is_young =
        !deadline->timer && deadline->estimate_us + YOUNG_US > monotonic_us() + activity->call.timeout_us;
    bool was_over =
        activity->call.timeout != TIMEOUT_OF_FILE && activity->interrupted_us > end_of_expiry_us(activity);
    return deadline->estimate_us && !is_young && !was_over && is_same_sleep(activity, tid, syscall)
               ? deadline_after_stop_us(deadline)
               : 0;
}

bool thread_is_gone(pid_t tid)
{
    int state = read_status(tid).state;
    return state == 'Z' || state == 'X';
}

char *activity_describe(const struct activity *activity)
{
    const struct call_signature *signature = activity->call.signature;
    return signature ? must_asprintf("in the system call %s", signature->name)
                     : must_asprintf("in system call %ld", activity->call.syscall.number);
}
