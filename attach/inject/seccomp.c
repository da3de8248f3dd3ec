#include "attach/inject/seccomp.h"

#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>

#define USED(name, ...) \
    { \
#name, SYS_##name, __VA_ARGS__ \
    }

enum { SOME_FD = 63, SOME_SIZE = 4096, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

// Those of attach/ptrace/remote.c, of the loader while it loads the library, and of preload/.
static const struct seccomp_call used_calls[] = {
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_WRITE, ANONYMOUS, -1UL}),
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_NORESERVE, -1UL}),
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
    USED(rt_sigprocmask, REQUIRED, {SIG_SETMASK}),
    USED(prlimit64, FOR_LIMITS),
    USED(munlock, FOR_LIMITS, {0, SOME_SIZE}),
    USED(madvise, FOR_LIMITS, {0, SOME_SIZE, MADV_DONTNEED}),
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

static const struct seccomp_call release_calls[] = {
    USED(mmap, REQUIRED, {0, SOME_SIZE, PROT_READ | PROT_WRITE, ANONYMOUS, -1UL}),
    USED(munmap, REQUIRED),
    USED(getpid, MAY_FAIL),
    USED(tgkill, MAY_FAIL),
    USED(fstat, MAY_FAIL, {SOME_FD}),
    USED(close, MAY_FAIL, {SOME_FD}),
    USED(poll, MAY_FAIL),
    USED(rt_sigprocmask, REQUIRED, {SIG_SETMASK}),
};

struct seccomp_request seccomp_request_to_record(const struct options *options)
{
    return (struct seccomp_request){used_calls, LENGTH(used_calls), options->follow_forks, options->force,
                                    "; allow that call, or use memattach run"};
}

struct seccomp_request seccomp_request_to_release(bool force)
{
    return (struct seccomp_request){release_calls, LENGTH(release_calls), .force = force, .fix = ""};
}

static bool check_filters(const struct filters *filters, const struct seccomp_request *request,
                          struct seccomp_limits *limits, struct error *error)
{
    for (const struct seccomp_call *used = request->calls; used < request->calls + request->count; used++) {
        uint32_t action = filters_action(filters, used->number, used->arguments);
        if (action == SECCOMP_RET_ALLOW || (action == SECCOMP_RET_ERRNO && used->need != REQUIRED))
            continue;
        limits->forbids_asking |= used->need == TO_ASK;
        limits->forbids_lua |= used->need == FOR_LUA;
        limits->forbids_limit_calls |= used->need == FOR_LIMITS;
        if (used->need == FOR_LUA || used->need == FOR_LIMITS || (used->need == TO_ASK && !request->follow))
            continue;
        return fail(error, "its seccomp filter %s %s, which we need%s",
                    action == SECCOMP_RET_ERRNO ? "denies" : "may kill it for", used->name,
                    used->need == TO_ASK ? "; leave out -f" : request->fix);
    }
    return true;
}

static bool allow_unread(const struct seccomp_request *request, struct error *error)
{
    return request->force ||
           fail(error,
                "it has a seccomp filter that we cannot read, and that might kill it for our system calls; "
                "run as root outside any container, or pass --force");
}

static bool is_not_strict(struct confinement confinement, struct error *error)
{
    return confinement.mode != SECCOMP_MODE_STRICT ||
           fail(error, "it is in strict seccomp mode, where any call of ours would kill it");
}

static bool check_stopped(pid_t tid, const struct seccomp_request *request, struct seccomp_limits *limits,
                          struct error *error)
{
    struct filters filters;
    bool is_allowed = filters_init(&filters, tid)
                          ? check_filters(&filters, request, limits, error)
                          : !proc_has_address_space(tid) || allow_unread(request, error);
    filters_deinit(&filters);
    return is_allowed;
}

bool seccomp_check_thread(pid_t tid, const struct seccomp_request *request, struct error *error)
{
    struct confinement its = confinement_of(tid);
    return is_not_strict(its, error) && (!confinement_has_own_filters(its) ||
                                         check_stopped(tid, request, &(struct seccomp_limits){0}, error));
}

struct confinement seccomp_strictest(const struct target *target)
{
    thread_list threads = {0};
    struct confinement strictest = confinement_of(getpid());
    bool has_own = false;
    proc_list_threads(target->pid, &threads);
    for (size_t i = 0; i < threads.count && strictest.mode != SECCOMP_MODE_STRICT; i++) {
        struct confinement its = confinement_of(threads.items[i]);
        if (its.mode == SECCOMP_MODE_STRICT ||
            (confinement_has_own_filters(its) && (!has_own || its.filter_count > strictest.filter_count))) {
            strictest = its;
            has_own = true;
        }
    }
    vector_deinit(&threads);
    return strictest;
}

bool seccomp_needs_check(struct confinement strictest)
{
    return strictest.mode == SECCOMP_MODE_STRICT || confinement_has_own_filters(strictest);
}

static bool stop_and_check(struct tracing *tracing, struct tracee *thread,
                           const struct seccomp_request *request, struct seccomp_limits *limits,
                           struct error *error)
{
    enum { STOP_TIMEOUT_US = 1000000 };
    *error->text = '\0';
    if (!tracing_seize(tracing, thread, error))
        return !*error->text;
    tracing_halt(tracing, thread, monotonic_us() + STOP_TIMEOUT_US);
    bool is_allowed = check_stopped(thread->tid, request, limits, error);
    tracing_release(tracing, thread);
    return is_allowed;
}

static bool is_among(const struct confinement *list, size_t count, struct confinement confinement)
{
    while (count > 0 && !confinement_equal(list[count - 1], confinement))
        count--;
    return count > 0;
}

// Each thread may have filters of its own. One that is better left asleep goes by another that has as many.
bool seccomp_check(struct tracing *tracing, const struct seccomp_request *request,
                   struct seccomp_limits *limits, struct error *error)
{
    tracing_survey(tracing);
    AUTO_FREE struct confinement *checked = must_calloc(tracing->threads.count + 1, sizeof *checked);
    size_t count = 0;
    for (enum activity_kind kind = ACTIVITY_WAITING; kind <= ACTIVITY_UNSTOPPABLE; kind++) {
        vector_for_each(entry, &tracing->threads) {
            struct tracee *thread = *entry;
            struct confinement its =
                thread->activity.kind == kind ? confinement_of(thread->tid) : (struct confinement){0};
            if (!is_not_strict(its, error))
                return false;
            if (!confinement_has_own_filters(its) ||
                (kind > ACTIVITY_RUNNING && is_among(checked, count, its)))
                continue;
            if (!(kind <= ACTIVITY_FINISHABLE ? stop_and_check(tracing, thread, request, limits, error)
                                              : allow_unread(request, error)))
                return false;
            checked[count++] = its;
        }
    }
    return true;
}
