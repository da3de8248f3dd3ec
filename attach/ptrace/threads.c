#include "attach/ptrace/threads.h"

#include "attach/base/signals.h"
#include "attach/process/filters.h"
#include "attach/ptrace/remote.h"
#include "share/util/units.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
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

void threads_init(struct tracing *tracing, struct modules *modules)
{
    AUTO_FREE char *status = proc_read(modules->target->pid, "status", NULL);
    *tracing = (struct tracing){modules, modules->target};
    // If SIGCHLD is set to SIG_IGN, the kernel sends none.
    tracing->sigchld_may_wake =
        proc_status_number(status, "Threads") > 1 && !proc_status_has_signal(status, "SigIgn", SIGCHLD);
    stub_init(&tracing->stub, modules);
}

struct socket_query {
    struct remote remote;
    int fd;
};

static bool get_option(void *context, int option, void *value, size_t size)
{
    struct socket_query *query = context;
    struct remote *remote = &query->remote;
    struct error ignored;
    long result;
    uint64_t length = remote->frame + STUB_SPARE_AT, place = length + sizeof(uint64_t);
    const uint64_t arguments[6] = {(uint64_t)query->fd, SOL_SOCKET, (uint64_t)option, place, length};
    return filters_allow(remote->tracee->tid, SYS_getsockopt, arguments) &&
           target_write(remote->target, length, &(socklen_t){(socklen_t)size}, sizeof(socklen_t)) &&
           remote_syscall(remote, SYS_getsockopt, arguments, &result, &ignored) && result == 0 &&
           target_read(remote->target, place, value, size);
}

// Has a stopped thread read the settings of the socket that it was waiting for, and repairs its call again
// with them. memattach cannot read them itself before Linux 5.6, or in a container that denies pidfd_getfd.
static void query_socket(struct tracing *tracing, struct tracee *tracee)
{
    struct error ignored;
    struct open_file file = tracee->cut.call.file;
    AUTO_FREE struct socket_query *query = must_calloc(1, sizeof *query);
    query->fd = (int)tracee->cut.call.syscall.arguments[tracee->cut.call.file_at];
    tracee->cut.needs_socket_settings = false;
    if (!remote_init(&query->remote, tracing, tracee, &ignored))
        return;
    open_file_read_socket(&file, get_option, query);
    if (remote_deinit(&query->remote))
        cut_call_repair_with(&tracee->cut, tracee->stub, tracee->tid, &file, &tracee->registers);
}

bool threads_halt(struct tracing *tracing, struct tracee *tracee, uint64_t deadline_us)
{
    if (tracing_halt(tracing, tracee, deadline_us) && tracee->cut.needs_socket_settings &&
        !tracee->is_borrowed)
        query_socket(tracing, tracee);
    return tracee->stop == STOP_ASKED;
}

// The tracer's exit detaches a running thread without stopping it, but that exit may be a long way off.
static void release(struct tracing *tracing, struct tracee *tracee)
{
    tracee_release(tracee);
    if (!tracee->is_seized || tracee->is_borrowed || (tracer_is_separate() && !tracee->is_parent))
        return;
    activity_update(&tracee->activity, tracing->modules, tracee->tid);
    if (tracee->activity.kind < ACTIVITY_UNINTERRUPTIBLE)
        threads_halt(tracing, tracee, monotonic_us() + STOP_TIMEOUT_US);
    tracee_release(tracee);
}

void threads_release(struct tracing *tracing, struct tracee *tracee)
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

void threads_deinit(struct tracing *tracing)
{
    if (tracing->held_parent)
        threads_release(tracing, tracing->held_parent);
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
    threads_init(&tracing, run->modules);
    bool has_worked = run->work(&tracing, run->context, error);
    threads_deinit(&tracing);
    return has_worked;
}

bool threads_run(struct modules *modules, tracing_work *work, void *context, struct error *error)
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
    // Seizing a thread that is exiting fails with EPERM too.
    if (is_seizing_denied(tracing, tracee) && !thread_is_gone(tracee->tid) &&
        proc_has_address_space(tracee->tid))
        target_explain_refusal(tracee->tid, error);
    return tracee->is_seized;
}

// A futex wait continues unchanged whatever wakes it.
static bool needs_protection(const struct tracee *tracee)
{
    const struct activity *activity = &tracee->activity;
    return !tracee->is_wanted && activity->kind != ACTIVITY_GONE && activity->kind <= ACTIVITY_FINISHABLE &&
           activity->call.syscall.number != SYS_futex;
}

void threads_protect_bystanders(struct tracing *tracing, struct tracee *tracee)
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
        // A running thread is left alone, because it may hold a lock that a borrowed thread needs.
        if (!needs_protection(other) || other->activity.kind == ACTIVITY_RUNNING ||
            !seize(tracing, other, &ignored))
            continue;
        other->is_bystander =
            threads_halt(tracing, other, monotonic_us() + STOP_TIMEOUT_US) && other->cut.was_cut;
        if (!other->is_bystander)
            release(tracing, other);
    }
}

bool threads_seize(struct tracing *tracing, struct tracee *tracee, struct error *error)
{
    if (tracee->is_parent)
        threads_protect_bystanders(tracing, tracee);
    if (seize(tracing, tracee, error))
        return true;
    threads_release(tracing, tracee);
    return false;
}

static size_t list(struct tracing *tracing, bool only_new)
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

void threads_list(struct tracing *tracing)
{
    list(tracing, false);
}

size_t threads_list_new(struct tracing *tracing)
{
    return list(tracing, true);
}
