#include "attach/seccomp.h"

#include "attach/filters.h"
#include "attach/tracee.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#define USED(name, ...) \
    { \
#name, SYS_##name, __VA_ARGS__ \
    }

enum { SOME_FD = 63, SOME_SIZE = 4096, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

// Those of attach/remote.c, of the loader while it loads the library, and of preload/.
static const struct seccomp_call used_calls[] = {
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_WRITE, ANONYMOUS, -1UL}),
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_NORESERVE, -1UL}),
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_EXEC, ANONYMOUS | MAP_FIXED, -1UL}),
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_EXEC, ANONYMOUS | MAP_FIXED_NOREPLACE, -1UL}),
    USED(mmap, REQUIRED,
         {0, SOME_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, SOME_FD}),
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, SOME_FD}),
    USED(mprotect, REQUIRED, {0, SOME_SIZE, PROT_READ}),
    USED(mprotect, MAY_FAIL, {0, SOME_SIZE, PROT_READ | PROT_WRITE}),
    USED(munmap, REQUIRED),
    USED(mremap, REQUIRED, {0, 0, SOME_SIZE, MREMAP_MAYMOVE}),
    USED(madvise, REQUIRED, {0, SOME_SIZE, MADV_WIPEONFORK}),
    USED(madvise, MAY_FAIL, {0, SOME_SIZE, MADV_HUGEPAGE}),
    USED(madvise, MAY_FAIL, {0, SOME_SIZE, MADV_NOHUGEPAGE}),
    USED(brk, MAY_FAIL),
    USED(futex, MAY_FAIL),
    USED(openat, MAY_FAIL, {(uint32_t)AT_FDCWD, 0, O_RDONLY | O_CLOEXEC}),
    USED(openat, MAY_FAIL, {(uint32_t)AT_FDCWD, 0, O_RDWR | O_NOFOLLOW | O_NOCTTY | O_NONBLOCK | O_CLOEXEC}),
    USED(read, REQUIRED, {SOME_FD}),
    USED(pread64, MAY_FAIL, {SOME_FD}),
    USED(fstat, REQUIRED, {SOME_FD}),
    USED(newfstatat, MAY_FAIL, {SOME_FD, 0, 0, AT_EMPTY_PATH}),
    USED(close, REQUIRED, {SOME_FD}),
    USED(fcntl, MAY_FAIL, {SOME_FD, F_DUPFD_CLOEXEC}),
    USED(memfd_create, REQUIRED, {0, MFD_CLOEXEC | MFD_ALLOW_SEALING}),
    USED(pipe2, MAY_FAIL, {0, O_NONBLOCK | O_CLOEXEC}),
    USED(writev, MAY_FAIL, {SOME_FD}),
    USED(poll, REQUIRED),
    USED(getcwd, MAY_FAIL),
    USED(getpid, REQUIRED),
    USED(gettid, REQUIRED),
    USED(tgkill, MAY_FAIL),
    USED(clock_gettime, MAY_FAIL, {CLOCK_MONOTONIC}),
    USED(rt_sigprocmask, REQUIRED, {-1UL}),
    USED(rt_sigreturn, REQUIRED),
    USED(getrandom, FOR_LUA),
    USED(mmap, FOR_LUA, {0, SOME_SIZE, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_32BIT, -1UL}),
    USED(socket, TO_ASK, {AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC}),
    USED(connect, TO_ASK, {SOME_FD}),
    USED(setsockopt, TO_ASK, {SOME_FD, SOL_SOCKET, SO_RCVTIMEO}),
    USED(setsockopt, TO_ASK, {SOME_FD, SOL_SOCKET, SO_SNDTIMEO}),
    USED(getsockopt, TO_ASK, {SOME_FD, SOL_SOCKET, SO_PEERCRED}),
    USED(sendto, TO_ASK, {SOME_FD}),
    USED(recvmsg, TO_ASK, {SOME_FD}),
    USED(openat, TO_ASK, {(uint32_t)AT_FDCWD, 0, O_WRONLY | O_CLOEXEC}),
    USED(mprotect, TO_ASK, {0, SOME_SIZE, PROT_READ | PROT_WRITE | PROT_EXEC}),
    USED(faccessat, TO_ASK),
    USED(pwrite64, TO_ASK, {SOME_FD}),
};

struct question {
    const struct seccomp_call *calls;
    size_t count;
    bool follow, force;
    const char *fix;
    struct seccomp_limits limits;
};

static bool check_filters(const struct filters *filters, struct question *question, struct error *error)
{
    for (const struct seccomp_call *used = question->calls; used < question->calls + question->count;
         used++) {
        uint32_t action = filters_action(filters, used->number, used->arguments);
        if (action == SECCOMP_RET_ALLOW || (action == SECCOMP_RET_ERRNO && used->need != REQUIRED))
            continue;
        question->limits.forbids_asking |= used->need == TO_ASK;
        question->limits.forbids_lua |= used->need == FOR_LUA;
        if (used->need == FOR_LUA || (used->need == TO_ASK && !question->follow))
            continue;
        return fail(error, "its seccomp filter %s %s, which we need%s",
                    action == SECCOMP_RET_ERRNO ? "denies" : "may kill it for", used->name,
                    used->need == TO_ASK ? "; leave out -f" : question->fix);
    }
    return true;
}

enum verdict { ALLOWED, UNREADABLE, FORBIDDEN };

static enum verdict check_thread(pid_t tid, struct question *question, struct error *error)
{
    enum { STOP_PATIENCE_US = 1000000 };
    struct filters filters = {0};
    struct tracee tracee;
    if (!tracee_seize(&tracee, tid)) {
        target_explain_refusal(tid, error);
        return proc_has_address_space(tid) ? FORBIDDEN : ALLOWED;
    }
    bool is_read = tracee_halt(&tracee, monotonic_us() + STOP_PATIENCE_US) && filters_init(&filters, tid);
    tracee_release(&tracee);
    enum verdict verdict = tracee.vanished ? ALLOWED : UNREADABLE;
    if (is_read)
        verdict = check_filters(&filters, question, error) ? ALLOWED : FORBIDDEN;
    filters_deinit(&filters);
    return verdict;
}

// Each thread may have filters of its own. One that must not be stopped goes by another that has as many.
static bool check_threads(const struct target *target, struct question *question, struct error *error)
{
    struct confinement checked = {0};
    thread_list threads = {0};
    enum verdict verdict = ALLOWED, refusal = question->force ? FORBIDDEN : UNREADABLE;
    proc_list_threads(target->pid, &threads);
    for (size_t i = 0; i < threads.count && verdict < refusal; i++) {
        pid_t tid = threads.items[i];
        struct confinement its = confinement_of(tid);
        if (its.mode == SECCOMP_MODE_STRICT) {
            error_set(error, "it is in strict seccomp mode, where any call of ours would kill it");
            verdict = FORBIDDEN;
        } else if (!confinement_has_own_filters(its) || !proc_has_address_space(tid)) {
            continue;
        } else if (thread_activity(tid).kind < ACTIVITY_TRANSFER) {
            verdict = check_thread(tid, question, error);
            checked = its;
        } else if (!confinement_equal(its, checked)) {
            verdict = UNREADABLE;
        }
    }
    vector_deinit(&threads);
    if (verdict == UNREADABLE && !question->force)
        return fail(
            error,
            "it has a seccomp filter that we cannot read, and that might kill it for our system calls; "
            "run as root outside any container, or pass --force");
    return verdict != FORBIDDEN;
}

bool seccomp_check(const struct target *target, const struct options *options, struct seccomp_limits *limits,
                   struct error *error)
{
    struct question question = {used_calls, LENGTH(used_calls), options->follow_forks, options->force,
                                "; allow that call, or use memattach run"};
    bool allowed = check_threads(target, &question, error);
    *limits = question.limits;
    return allowed;
}

bool seccomp_check_calls(const struct target *target, const struct seccomp_call *calls, size_t count,
                         bool force, struct error *error)
{
    return check_threads(target, &(struct question){calls, count, .force = force, .fix = ""}, error);
}
