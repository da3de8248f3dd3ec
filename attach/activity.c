#include "attach/activity.h"

#include "attach/deadline.h"
#include "share/util/units.h"

#include <string.h>

struct thread_status {
    int state;
    uint64_t sleeps;
};

static struct thread_status read_status(pid_t tid)
{
    AUTO_FREE char *name = must_asprintf("task/%d/status", tid);
    AUTO_FREE char *status = proc_read(tid, name, NULL);
    return (struct thread_status){status ? *proc_status_field(status, "State") : 'X',
                                  (uint64_t)proc_status_number(status, "voluntary_ctxt_switches")};
}

// "running", "NUMBER ARGUMENT... SP PC", or "-1 SP PC" in a page fault. False for the first.
static bool read_sleep(pid_t tid, struct syscall *syscall, uint64_t *sp, uint64_t *pc)
{
    AUTO_FREE char *line = proc_read(tid, "syscall", NULL);
    char *at;
    if (!line || line[0] == 'r')
        return false;
    *syscall = (struct syscall){strtol(line, &at, 10)};
    for (size_t i = 0; i < LENGTH(syscall->arguments) && syscall->number >= 0; i++)
        syscall->arguments[i] = strtoull(at, &at, 16);
    *sp = strtoull(at, &at, 16);
    *pc = strtoull(at, &at, 16);
    return true;
}

bool activity_is_unchanged(const struct activity *activity, pid_t tid)
{
    struct syscall syscall;
    uint64_t sp, pc;
    return read_sleep(tid, &syscall, &sp, &pc) && sp == activity->sp && pc == activity->pc &&
           memcmp(&syscall, &activity->call.syscall, sizeof syscall) == 0;
}

// `before` is what was seen of the thread last time. 0 if it cannot be told.
static uint64_t find_deadline(const struct activity *now, const struct activity *before, pid_t tid)
{
    enum { RECENT_US = 25000 };
    if (before->deadline_us && before->sleeps == now->sleeps)
        return before->deadline_us;
    uint64_t since_us = deadline_asleep_since_us(tid);
    if (!since_us && before->sleeps != now->sleeps && now->seen_us - before->seen_us < RECENT_US)
        since_us = monotonic_us();
    if (!since_us)
        return 0;
    // The timeouts of files are not among the listed timers.
    uint64_t estimate_us = since_us + now->call.timeout_us;
    return now->call.timeout == TIMEOUT_OF_FILE ? estimate_us : deadline_of_timer_us(estimate_us, since_us);
}

static enum activity_kind kind_of_sleep(const struct activity *activity)
{
    enum { JUST_BEGUN_US = 2000 };
    const struct blocking_call *call = &activity->call;
    if (call->effect == EFFECT_NONE)
        return ACTIVITY_WAITING;
    if (call->effect == EFFECT_UNKNOWN || (call->timeout_us && !activity->deadline_us))
        return ACTIVITY_UNSTOPPABLE;
    if (call->effect == EFFECT_RESTARTS_TIMER)
        return activity->deadline_us + JUST_BEGUN_US > activity->seen_us + call->timeout_us
                   ? ACTIVITY_TIMED
                   : ACTIVITY_UNSTOPPABLE;
    return call->effect == EFFECT_LOSES_DEADLINE ? ACTIVITY_TIMED : ACTIVITY_TRANSFER;
}

void activity_update(struct activity *activity, const struct target *target, pid_t tid)
{
    struct activity before = *activity;
    struct thread_status status = read_status(tid);
    struct syscall syscall;
    *activity = (struct activity){ACTIVITY_RUNNING, monotonic_us(), .call.syscall.number = -1,
                                  .sleeps = status.sleeps};
    if (status.state == 'Z' || status.state == 'X')
        activity->kind = ACTIVITY_GONE;
    if (activity->kind == ACTIVITY_GONE || !read_sleep(tid, &syscall, &activity->sp, &activity->pc))
        return;
    activity->call.syscall = syscall;
    activity->kind = ACTIVITY_WAITING;
    if (status.state == 'T' || syscall.number < 0)
        return;
    activity->call = blocking_call_examine(target, tid, &syscall);
    if (activity->call.timeout_us && activity->call.effect != EFFECT_NONE &&
        activity->call.effect != EFFECT_UNKNOWN)
        activity->deadline_us = find_deadline(activity, &before, tid);
    activity->kind = kind_of_sleep(activity);
    if (status.state == 'D')
        activity->kind = activity->call.ignores_signals ? ACTIVITY_UNINTERRUPTIBLE : ACTIVITY_UNSTOPPABLE;
    // What was read must all be of one sleep.
    if (activity->deadline_us &&
        (!activity_is_unchanged(activity, tid) || read_status(tid).sleeps != status.sleeps))
        *activity = (struct activity){ACTIVITY_RUNNING, monotonic_us(), .call.syscall.number = -1,
                                      .sleeps = status.sleeps};
}

bool activity_was_interrupted(const struct activity *activity, pid_t tid, const struct syscall *syscall)
{
    // The stop counts as a sleep too.
    return memcmp(syscall, &activity->call.syscall, sizeof *syscall) == 0 &&
           read_status(tid).sleeps == activity->sleeps + 1;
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
