#include "attach/tracing.h"

#include "attach/signals.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

enum { STOP_TIMEOUT_US = 1000000 };

static bool has_children(pid_t tid)
{
    AUTO_FREE char *name = must_asprintf("task/%d/children", tid);
    AUTO_FREE char *children = proc_read(tid, name, NULL);
    return children && *children;
}

static bool sigchld_may_wake(pid_t pid)
{
    enum { CHILD_FAULTS_FIELD = 11 };
    AUTO_FREE char *status = proc_read(pid, "status", NULL);
    thread_list threads = {0};
    // With SIG_IGN, none is sent.
    if (proc_status_number(status, "Threads") == 1 || proc_status_has_signal(status, "SigCgt", SIGCHLD) ||
        proc_status_has_signal(status, "SigIgn", SIGCHLD))
        return false;
    // The children that it has waited for have left their page faults in its figures.
    bool forks = proc_stat_number(pid, CHILD_FAULTS_FIELD) > 0;
    proc_list_threads(pid, &threads);
    for (size_t i = 0; i < threads.count && !forks; i++)
        forks = has_children(threads.items[i]);
    vector_deinit(&threads);
    return forks;
}

void tracing_init(struct tracing *tracing, struct modules *modules, bool may_seize_all)
{
    *tracing = (struct tracing){modules, modules->target};
    tracing->sigchld_may_wake = sigchld_may_wake(tracing->target->pid);
    tracing->seizes_all = tracing->sigchld_may_wake && may_seize_all && tracer_is_separate();
    stub_init(&tracing->stub, modules);
}

// Keeps the threads going that are seized, but that nobody waits for.
static void serve_others(struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        struct tracee *tracee = *entry;
        if (!tracee->is_seized || tracee->is_wanted || tracee_poll(tracee) == STOP_NONE)
            continue;
        if (tracee->stop == STOP_SIGNAL && tracing->seizes_all)
            tracee_resume(tracee, false);
        else
            tracee_release(tracee);
    }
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
        serve_others(tracing);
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
        serve_others(tracing);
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
    return tracee->stop == STOP_ASKED;
}

// Were this thread to take a SIGCHLD that has woken another, the other would fail without stopping.
static void let_sigchld_arrive(struct tracing *tracing, pid_t tid)
{
    enum { TIMEOUT_US = 5000, RETRY_US = 20 };
    for (uint64_t deadline = monotonic_us() + TIMEOUT_US; monotonic_us() < deadline;
         tracing_sleep(tracing, RETRY_US)) {
        AUTO_FREE char *status = proc_read(tid, "status", NULL);
        bool another_may_take_it = false;
        vector_for_each(other, &tracing->threads)
            another_may_take_it |= (*other)->is_seized && !(*other)->is_wanted;
        if (!another_may_take_it || !proc_status_has_signal(status, "ShdPnd", SIGCHLD))
            return;
    }
}

void tracing_resume(struct tracing *tracing, struct tracee *tracee)
{
    if (tracing->seizes_all)
        let_sigchld_arrive(tracing, tracee->tid);
    tracee_resume(tracee, false);
}

void tracing_release(struct tracing *tracing, struct tracee *tracee)
{
    if (tracing->seizes_all && tracee->stop == STOP_ASKED && !tracee->job_stopped)
        tracing_resume(tracing, tracee);
    tracee_release(tracee);
}

// The tracer's exit lets a running thread go, but a SIGCHLD for it could come just before.
static bool must_be_detached(struct tracing *tracing, struct tracee *tracee)
{
    if (!tracee->is_seized || tracee->stop != STOP_NONE || tracee->is_borrowed ||
        (tracer_is_separate() && !(tracing->sigchld_may_wake && has_children(tracee->tid))))
        return false;
    activity_update(&tracee->activity, tracing->target, tracee->tid);
    return tracee->activity.kind < ACTIVITY_UNINTERRUPTIBLE;
}

void tracing_deinit(struct tracing *tracing)
{
    vector_for_each(entry, &tracing->known) {
        tracee_release(*entry);
        if (must_be_detached(tracing, *entry) &&
            tracing_halt(tracing, *entry, monotonic_us() + STOP_TIMEOUT_US) && tracing->seizes_all)
            let_sigchld_arrive(tracing, (*entry)->tid);
        tracee_release(*entry);
    }
    tracing->seizes_all = false;
    serve_others(tracing);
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
    tracing_init(&tracing, run->modules, true);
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

bool tracing_seize(struct tracing *tracing, struct tracee *tracee, struct error *error)
{
    enum { REAP_EVERY_US = 20000 };
    if (tracee->is_seized)
        return tracee->stop != STOP_GONE;
    sigset_t alarm, mask;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    seizing = tracing;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = reap_killed_threads, .sa_flags = SA_RESTART}, NULL);
    sigprocmask(SIG_UNBLOCK, &alarm, &mask);
    ualarm(REAP_EVERY_US, REAP_EVERY_US);
    bool is_denied = !tracee_seize(tracee) && errno == EPERM;
    ualarm(0, 0);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    // A thread that is exiting answers EPERM too.
    if (is_denied && !thread_is_gone(tracee->tid) && proc_has_address_space(tracee->tid))
        target_explain_refusal(tracee->tid, error);
    return tracee->is_seized;
}

static size_t survey(struct tracing *tracing, bool only_new)
{
    thread_list listed = {0};
    struct error ignored;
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
            activity_update(&tracee->activity, tracing->target, *tid);
        if (tracee->activity.kind == ACTIVITY_GONE)
            continue;
        vector_push(&tracing->threads, tracee);
        if (tracing->seizes_all)
            tracing_seize(tracing, tracee, &ignored);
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
