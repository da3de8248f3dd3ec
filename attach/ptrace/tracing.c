#include "attach/ptrace/tracing.h"

#include "attach/base/signals.h"
#include "attach/ptrace/socket_query.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { STOP_TIMEOUT_US = 1000000 };

static bool may_get_sigchld(const struct tracing *tracing, pid_t tid)
{
    AUTO_FREE char *children = tracing->sigchld_may_wake ? proc_read_thread(tid, "children") : NULL;
    char *at = children;
    long first = children ? strtol(children, &at, 10) : 0;
    return first && (first != tracing->silent_child || strtol(at, NULL, 10));
}

void tracing_init(struct tracing *tracing, struct modules *modules)
{
    AUTO_FREE char *status = proc_read(modules->target->pid, "status", NULL);
    *tracing = (struct tracing){modules, modules->target};
    // With SIG_IGN, none is sent.
    tracing->sigchld_may_wake =
        proc_status_number(status, "Threads") > 1 && !proc_status_has_signal(status, "SigIgn", SIGCHLD);
    stub_init(&tracing->stub, modules);
}

// Lets go of the threads that were still running when they were released, as soon as they stop.
static void release_stragglers(struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        if ((*entry)->is_seized && !(*entry)->is_wanted && tracee_poll(*entry) != STOP_NONE)
            tracee_release(*entry);
    }
}

bool tracing_has_stragglers(const struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        if ((*entry)->is_seized && !(*entry)->is_wanted)
            return true;
    }
    return false;
}

// False if no thread has stopped or ended in that time.
static bool await_news(uint64_t duration_us)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    return sigtimedwait(&child, NULL, &(struct timespec){0, (long)duration_us * 1000}) == SIGCHLD;
}

enum tracee_stop tracing_wait(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us)
{
    enum { LOOK_EVERY_US = 5000 };
    for (uint64_t now; tracee_poll(tracee) == STOP_NONE && (now = monotonic_us()) < deadline_us;) {
        release_stragglers(tracing);
        // A main thread that exits before the others is never reported.
        if (!await_news(MINIMUM(deadline_us - now, LOOK_EVERY_US)) && thread_is_gone(tracee->tid))
            tracee->stop = STOP_GONE;
    }
    return tracee->stop;
}

void tracing_sleep(struct tracing *tracing, uint64_t duration_us)
{
    enum { LONGEST_US = 100000 };
    uint64_t now = monotonic_us(), deadline = now + duration_us;
    do {
        await_news(MINIMUM(deadline - now, LONGEST_US));
        release_stragglers(tracing);
    } while ((now = monotonic_us()) < deadline);
}

bool tracing_halt(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us)
{
    tracee->is_wanted = true;
    while (tracee->stop != STOP_ASKED && tracee->stop != STOP_GONE) {
        // Asked anew each time, since any other stop uses the request up.
        tracee_interrupt(tracee);
        if (tracee_is_stopped(tracee))
            tracee_resume(tracee, false);
        if (tracing_wait(tracing, tracee, deadline_us) == STOP_NONE)
            break;
    }
    if (tracee->stop == STOP_ASKED && tracee->cut.needs_socket_settings && !tracee->is_borrowed)
        socket_query(tracing, tracee);
    return tracee->stop == STOP_ASKED;
}

// The tracer's exit lets a running thread go without a stop, but that may be a while yet.
static void release(struct tracing *tracing, struct tracee *tracee)
{
    tracee_release(tracee);
    if (!tracee->is_seized || tracee->is_borrowed || (tracer_is_separate() && !tracee->is_parent))
        return;
    activity_update(&tracee->activity, tracing->modules, tracee->tid);
    if (tracee->activity.kind < ACTIVITY_UNINTERRUPTIBLE)
        tracing_halt(tracing, tracee, monotonic_us() + STOP_TIMEOUT_US);
    tracee_release(tracee);
}

void tracing_release(struct tracing *tracing, struct tracee *tracee)
{
    if (tracee->is_bystander)
        return;
    release(tracing, tracee);
    if (tracee != tracing->held_parent)
        return;
    tracing->held_parent = NULL;
    vector_for_each(entry, &tracing->known) {
        if ((*entry)->is_bystander) {
            (*entry)->is_bystander = false;
            release(tracing, *entry);
        }
    }
}

void tracing_deinit(struct tracing *tracing)
{
    if (tracing->held_parent)
        tracing_release(tracing, tracing->held_parent);
    vector_for_each(entry, &tracing->known)
        release(tracing, *entry);
    vector_for_each(entry, &tracing->known)
        free(*entry);
    vector_deinit(&tracing->known);
    vector_deinit(&tracing->threads);
    id_map_deinit(&tracing->places);
    stub_deinit(&tracing->stub);
}

struct run {
    struct modules *modules;
    tracing_work *work;
    void *context;
};

static bool run_work(void *context, struct error *error)
{
    const struct run *run = context;
    struct tracing tracing;
    tracing_init(&tracing, run->modules);
    bool has_worked = run->work(&tracing, run->context, error);
    tracing_deinit(&tracing);
    return has_worked;
}

bool tracing_run(struct modules *modules, tracing_work *work, void *context, struct error *error)
{
    struct tracer tracer;
    struct run run = {modules, work, context};
    signals_hold_job_control(true);
    tracer_init(&tracer, modules->target, NULL, &run);
    bool has_worked = tracer_run(&tracer, run_work, error);
    tracer_deinit(&tracer);
    signals_hold_job_control(false);
    return has_worked;
}

static const struct tracing *seizing;

// PTRACE_SEIZE waits while a thread is in exec, which in turn waits until we have reaped its siblings.
static void reap_killed_threads(int number)
{
    (void)number;
    int saved_errno = errno;
    vector_for_each(entry, &seizing->known) {
        siginfo_t info = {0};
        if ((*entry)->is_seized && (*entry)->tid != seizing->target->pid &&
            waitid(P_PID, (id_t)(*entry)->tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
            info.si_pid && info.si_code != CLD_TRAPPED)
            waitpid((*entry)->tid, NULL, __WALL | WNOHANG);
    }
    errno = saved_errno;
}

static bool is_seizing_denied(struct tracing *tracing, struct tracee *tracee)
{
    enum { REAP_EVERY_US = 20000 };
    sigset_t alarm, mask;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    seizing = tracing;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = reap_killed_threads, .sa_flags = SA_RESTART}, NULL);
    sigprocmask(SIG_UNBLOCK, &alarm, &mask);
    ualarm(REAP_EVERY_US, REAP_EVERY_US);
    activity_prepare_stop(&tracee->activity, tracing->modules, tracee->tid);
    bool is_denied = !tracee_seize(tracee) && errno == EPERM;
    ualarm(0, 0);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    return is_denied;
}

static bool seize(struct tracing *tracing, struct tracee *tracee, struct error *error)
{
    if (tracee->is_seized && tracee->stop == STOP_NONE)
        activity_prepare_stop(&tracee->activity, tracing->modules, tracee->tid);
    if (tracee->is_seized)
        return tracee->stop != STOP_GONE;
    if (!is_seizing_denied(tracing, tracee))
        return tracee->is_seized;
    tracer_await_other(tracee->tid);
    activity_update(&tracee->activity, tracing->modules, tracee->tid);
    // A thread that is exiting answers EPERM too.
    if (is_seizing_denied(tracing, tracee) && !thread_is_gone(tracee->tid) &&
        proc_has_address_space(tracee->tid))
        target_explain_refusal(tracee->tid, error);
    return tracee->is_seized;
}

// A futex wait goes on unchanged whatever wakes it.
static bool needs_protection(const struct tracee *tracee)
{
    const struct activity *activity = &tracee->activity;
    return !tracee->is_wanted && activity->kind != ACTIVITY_GONE && activity->kind <= ACTIVITY_FINISHABLE &&
           activity->call.syscall.number != SYS_futex;
}

void tracing_protect_bystanders(struct tracing *tracing, struct tracee *tracee)
{
    struct error ignored;
    tracee->is_parent = tracee->is_parent || may_get_sigchld(tracing, tracee->tid);
    if (!tracee->is_parent || tracing->held_parent)
        return;
    tracing->held_parent = tracee;
    vector_for_each(entry, &tracing->threads) {
        struct tracee *other = *entry;
        if (other == tracee || !needs_protection(other))
            continue;
        activity_update(&other->activity, tracing->modules, other->tid);
        // One that runs may hold a lock that a borrowed thread needs.
        if (!needs_protection(other) || other->activity.kind == ACTIVITY_RUNNING ||
            !seize(tracing, other, &ignored))
            continue;
        other->is_bystander =
            tracing_halt(tracing, other, monotonic_us() + STOP_TIMEOUT_US) && other->cut.was_cut;
        if (!other->is_bystander)
            release(tracing, other);
    }
}

bool tracing_seize(struct tracing *tracing, struct tracee *tracee, struct error *error)
{
    if (tracee->is_parent)
        tracing_protect_bystanders(tracing, tracee);
    if (seize(tracing, tracee, error))
        return true;
    tracing_release(tracing, tracee);
    return false;
}

static size_t survey(struct tracing *tracing, bool only_new)
{
    thread_list listed = {0};
    size_t before = tracing->threads.count = only_new ? tracing->threads.count : 0;
    proc_list_threads(tracing->target->pid, &listed);
    vector_for_each(tid, &listed) {
        uint32_t place = id_map_intern(&tracing->places, (uint64_t)*tid, (uint32_t)tracing->known.count);
        if (place == tracing->known.count) {
            vector_push(&tracing->known, must_calloc(1, sizeof(struct tracee)));
            *tracing->known.items[place] = (struct tracee){&tracing->stub, *tid};
        } else if (only_new) {
            continue;
        }
        struct tracee *tracee = tracing->known.items[place];
        if (!tracee->is_wanted)
            activity_update(&tracee->activity, tracing->modules, *tid);
        if (tracee->activity.kind == ACTIVITY_GONE)
            continue;
        vector_push(&tracing->threads, tracee);
        tracee->is_parent = tracee->is_parent || may_get_sigchld(tracing, *tid);
    }
    vector_deinit(&listed);
    return tracing->threads.count - before;
}

void tracing_survey(struct tracing *tracing)
{
    survey(tracing, false);
}

size_t tracing_survey_new(struct tracing *tracing)
{
    return survey(tracing, true);
}
