#include "attach/ptrace/tracer.h"

#include "attach/base/signals.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define TRACER_NAME "mem-tracer"

enum { STACK_SIZE = 2 << 20, WAKE_SIGNAL = SIGUSR1, TICK_MS = 10 };

// This is the tracer whose job is running, if it is a separate process.
static struct tracer *active;
static _Atomic bool is_cancel_pending;

static bool is_orphaned(const struct tracer *tracer)
{
    return getppid() != tracer->parent;
}

static int serve(void *argument)
{
    struct tracer *tracer = argument;
    struct error unheard;
    sigset_t all, wake;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    sigemptyset(&wake);
    sigaddset(&wake, WAKE_SIGNAL);
    // Its own group and name keep the tracer from signals that are meant for memattach.
    setpgid(0, 0);
    prctl(PR_SET_NAME, TRACER_NAME);
    prctl(PR_SET_PDEATHSIG, WAKE_SIGNAL);
    eventfd_write(tracer->done, 1);
    while (!is_orphaned(tracer)) {
        siginfo_t sender;
        if (sigwaitinfo(&wake, &sender) < 0 || sender.si_pid != tracer->parent || is_orphaned(tracer))
            continue;
        if (!tracer->job)
            return 0;
        tracer->result = tracer->job(tracer->context, tracer->error);
        eventfd_write(tracer->done, 1);
    }
    active = tracer;
    if (tracer->cleanup)
        tracer->cleanup(tracer->context, &unheard);
    return 0;
}

// The tracer uses our heap and errno meanwhile, so this function touches neither.
static bool await_done(struct tracer *tracer)
{
    eventfd_t count;
    while (poll(&(struct pollfd){tracer->done, POLLIN}, 1, TICK_MS) != 1) {
        is_cancel_pending = signals_cancel_pending();
        signals_wake_child(tracer->pid);
        tracer->is_lost = waitpid(tracer->pid, NULL, __WALL | WNOHANG) != 0;
        if (tracer->is_lost)
            return false;
    }
    return eventfd_read(tracer->done, &count) == 0;
}

static bool run_job(struct tracer *tracer, tracer_job *job, struct error *error)
{
    tracer->job = job;
    tracer->error = error;
    is_cancel_pending = false;
    active = tracer;
    bool is_done = !tracer->is_lost && kill(tracer->pid, WAKE_SIGNAL) == 0 && await_done(tracer);
    active = NULL;
    return is_done ? tracer->result : fail(error, "our tracing process was killed");
}

static bool may_trace(void *target, struct error *error)
{
    (void)error;
    AUTO_CLOSE int memory = proc_open(target_view(target), "mem", O_RDONLY);
    return memory >= 0;
}

void tracer_init(struct tracer *tracer, const struct target *target, tracer_job *cleanup, void *context)
{
    struct error ignored;
    *tracer = (struct tracer){.parent = getpid(), eventfd(0, EFD_CLOEXEC), .context = (void *)target};
    tracer->stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (tracer->done >= 0 && tracer->stack != MAP_FAILED &&
        mprotect(tracer->stack, (uint64_t)getpagesize(), PROT_NONE) == 0) {
        pid_t child = clone(serve, (char *)tracer->stack + STACK_SIZE, CLONE_VM | CLONE_FILES, tracer);
        tracer->pid = MAXIMUM(child, 0);
    }
    // Yama may let memattach trace the program that it started, but not let the tracer, which is a sibling of
    // that program.
    if (!tracer->pid || !await_done(tracer) || !run_job(tracer, may_trace, &ignored))
        tracer_deinit(tracer);
    tracer->cleanup = cleanup;
    tracer->context = context;
}

void tracer_deinit(struct tracer *tracer)
{
    tracer->job = NULL;
    if (tracer->pid && !tracer->is_lost && kill(tracer->pid, WAKE_SIGNAL) == 0)
        waitpid(tracer->pid, NULL, __WALL);
    if (tracer->stack != MAP_FAILED)
        munmap(tracer->stack, STACK_SIZE);
    close_fd_at(&tracer->done);
    tracer->stack = MAP_FAILED;
    tracer->pid = 0;
}

bool tracer_run(struct tracer *tracer, tracer_job *job, struct error *error)
{
    return tracer->pid ? run_job(tracer, job, error) : job(tracer->context, error);
}

static bool has_other_tracer(pid_t tid)
{
    AUTO_FREE char *status = proc_read(tid, "status", NULL);
    pid_t other = (pid_t)proc_status_number(status, "TracerPid");
    AUTO_FREE char *name = other > 0 && other != getpid() ? proc_read(other, "comm", NULL) : NULL;
    return name && text_equal(name, TRACER_NAME "\n");
}

void tracer_await_other(pid_t tid)
{
    enum { TIMEOUT_US = 1000000, RETRY_US = 500 };
    for (uint64_t deadline = monotonic_us() + TIMEOUT_US; has_other_tracer(tid) && monotonic_us() < deadline;)
        sleep_us(RETRY_US);
}

bool tracer_is_cancelled(void)
{
    return active ? is_cancel_pending || is_orphaned(active) : signals_cancel_pending();
}

bool tracer_is_separate(void)
{
    return active != NULL;
}
