#include "attach/inject/seccomp.h"

#include "attach/process/filters.h"
#include "machine.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define CALL(name) #name, SYS_##name

enum { FD = 63, SIZE = 4096, TIMEOUT_US = 1000000, RETRY_US = 1000 };

// A borrowed thread makes these calls for memattach or in the loader. The library's own calls are in
// library_calls, and those that must also succeed during an attach are repeated here.
static const struct library_call borrowed_calls[] = {
    {CALL(mmap),
     TO_ATTACH | TO_RELEASE,
     0,
     {0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1UL}},
    {CALL(mmap),
     TO_ATTACH,
     0,
     {0, SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1UL}},
    {CALL(mmap), TO_ATTACH, 0, {0, SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, FD}},
    {CALL(mprotect), TO_ATTACH, 0, {0, SIZE, PROT_READ}},
    {CALL(munmap), TO_RELEASE},
    {CALL(openat), 0, TO_ATTACH, {(uint32_t)AT_FDCWD, 0, O_RDONLY | O_CLOEXEC}},
    {CALL(openat),
     0,
     TO_ATTACH,
     {(uint32_t)AT_FDCWD, 0, O_RDWR | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK | O_CLOEXEC}},
    {CALL(read), TO_ATTACH, 0, {FD}},
    {CALL(pread64), 0, TO_ATTACH, {FD}},
    {CALL(fstat), TO_ATTACH, TO_RELEASE, {FD}},
    {CALL(newfstatat), 0, TO_ATTACH, {FD, 0, 0, AT_EMPTY_PATH}},
    {CALL(close), 0, TO_RELEASE, {FD}},
    {CALL(memfd_create), TO_ATTACH, 0, {0, MFD_CLOEXEC | MFD_ALLOW_SEALING}},
    {CALL(pipe2), 0, TO_ATTACH, {0, O_NONBLOCK | O_CLOEXEC}},
    {MACHINE_POLL_CALL, TO_ATTACH, TO_RELEASE},
    {CALL(getpid), 0, TO_RELEASE},
    {CALL(gettid), TO_ATTACH},
    {CALL(tgkill), 0, TO_RELEASE},
    {CALL(rt_sigprocmask), TO_ATTACH | TO_RELEASE | TO_COPY, 0, {SIG_SETMASK}},
    {CALL(clone), TO_COPY, 0, {CLONE_FILES}},
    {CALL(wait4), TO_COPY, 0, {1, 0, __WALL | WNOHANG}},
    {CALL(exit), TO_COPY},
};

static bool check_call(const filter_list *filters, const struct library_call *call,
                       struct seccomp_request *request, struct error *error)
{
    bool is_attach = request->purpose == TO_ATTACH;
    unsigned essential = request->purpose | (is_attach ? TO_RECORD : 0);
    unsigned purposes = call->required_for | call->used_for;
    uint32_t action = filters_action(filters, call->number, call->arguments);
    if (action == SECCOMP_RET_ALLOW || (action == SECCOMP_RET_ERRNO && !(call->required_for & essential)))
        return true;
    // After a request to memattach, the program loads the library or patches code, so requests are ruled out
    // too.
    request->forbidden |= purposes | (purposes & (TO_LOAD | TO_PATCH) ? TO_ASK : 0);
    const char *verb = action == SECCOMP_RET_ERRNO ? "denies" : "may kill it for";
    if (purposes & essential)
        return fail(error, "its seccomp filter %s %s, which we need%s", verb, call->name,
                    is_attach ? "; allow that call, or use memattach run" : "");
    return !request->follows_forks || !(request->forbidden & TO_ASK) ||
           fail(error, "its seccomp filter %s %s, which we need; leave out -f", verb, call->name);
}

// A thread with as many filters as memattach is assumed to have the same ones, but only if it is in the same
// cgroup, as under docker exec. Another container or service gets its filter from another source.
static bool needs_check(pid_t tid)
{
    struct confinement its = confinement_of(tid);
    if (its.mode != SECCOMP_MODE_FILTER || confinement_has_own_filters(its))
        return its.mode > SECCOMP_MODE_DISABLED;
    AUTO_FREE char *theirs = proc_read(tid, "cgroup", NULL);
    AUTO_FREE char *ours = proc_read(getpid(), "cgroup", NULL);
    return theirs && ours && !text_equal(theirs, ours);
}

bool seccomp_check_thread(pid_t tid, struct seccomp_request *request, struct error *error)
{
    filter_list filters;
    if (!needs_check(tid))
        return true;
    if (confinement_of(tid).mode == SECCOMP_MODE_STRICT)
        return fail(error, "it is in strict seccomp mode, where any call of ours would kill it");
    bool is_read = filters_init(&filters, tid);
    bool is_allowed =
        is_read || !proc_has_address_space(tid) || request->force ||
        fail(error,
             "it has a seccomp filter that we cannot read, and that might kill it for our system calls; "
             "run as root outside any container, or pass --force");
    for (size_t i = 0; is_read && is_allowed && i < LENGTH(borrowed_calls) + library_call_count; i++) {
        const struct library_call *call =
            i < LENGTH(borrowed_calls) ? &borrowed_calls[i] : &library_calls[i - LENGTH(borrowed_calls)];
        is_allowed = check_call(&filters, call, request, error);
    }
    filters_deinit(&filters);
    return is_allowed;
}

long seccomp_most_filters(const struct target *target)
{
    thread_list threads = {0};
    long most = 0;
    proc_list_threads(target->pid, &threads);
    vector_for_each(tid, &threads) {
        struct confinement its = confinement_of(*tid);
        most = MAXIMUM(most, MAXIMUM(its.mode > SECCOMP_MODE_DISABLED, its.filter_count));
    }
    vector_deinit(&threads);
    return most;
}

bool seccomp_needs_check(const struct target *target)
{
    thread_list threads = {0};
    bool is_needed = false;
    proc_list_threads(target->pid, &threads);
    vector_for_each(tid, &threads)
        is_needed = is_needed || needs_check(*tid);
    vector_deinit(&threads);
    return is_needed;
}

// Filters can be read only from a stopped thread. If a stop would harm the thread's system call, it gets some
// time to leave that call.
static bool stop_and_check(struct tracing *tracing, struct tracee *thread, struct seccomp_request *request,
                           struct error *error)
{
    uint64_t deadline_us = monotonic_us() + TIMEOUT_US;
    activity_update(&thread->activity, tracing->modules, thread->tid);
    while (thread->activity.kind > ACTIVITY_FINISHABLE && monotonic_us() < deadline_us) {
        tracing_sleep(tracing, RETRY_US);
        activity_update(&thread->activity, tracing->modules, thread->tid);
    }
    if (thread->activity.kind > ACTIVITY_FINISHABLE) {
        AUTO_FREE char *call = activity_describe(&thread->activity);
        return request->force || fail(error,
                                      "its thread %d stays %s, where its seccomp filter cannot be read "
                                      "without harm; try again, or pass --force",
                                      thread->tid, call);
    }
    *error->text = '\0';
    if (!threads_seize(tracing, thread, error))
        return !*error->text;
    threads_halt(tracing, thread, monotonic_us() + TIMEOUT_US);
    bool is_allowed = seccomp_check_thread(thread->tid, request, error);
    threads_release(tracing, thread);
    return is_allowed;
}

// Each thread may have different filters, even if all have the same number of them.
bool seccomp_check(struct tracing *tracing, struct seccomp_request *request, struct error *error)
{
    threads_list(tracing);
    vector_for_each(thread, &tracing->threads) {
        if (needs_check((*thread)->tid) && !stop_and_check(tracing, *thread, request, error))
            return false;
    }
    return true;
}
