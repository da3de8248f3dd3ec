#include "attach/inject/safe_point.h"

#include "attach/base/console.h"
#include "attach/ptrace/remote_stack.h"
#include "share/util/hash.h"
#include "share/util/ranges.h"
#include "share/util/units.h"

#include <linux/futex.h>
#include <stdio.h>
#include <sys/syscall.h>

enum {
    STOP_TIMEOUT_US = 500000,
    TRIES_PER_VISIT = 64,
    RUN_BETWEEN_TRIES_US = 20,
    FOLLOW_SYSCALLS_US = 20000,
    LONGEST_REST_US = 20000,
    // For this long, the search avoids threads that have children and calls that the stub would have to
    // finish.
    GRACE_US = 100000,
    YIELD_AFTER_US = 2 * GRACE_US,
    SAY_AFTER_US = 1000000,
};

static const char stopped_unsafely[] = "stopped by a signal at an unsafe point (continue it with SIGCONT)";

struct search {
    struct tracing *tracing;
    struct modules *modules;
    enum safety safety;
    struct remote_stack stack;
    struct id_map refused_waits; // fingerprints of unsafe waits, which are not stopped again
    char obstacle[200]; // the last one seen
    struct error denial;
};

static enum module_role role_at(const struct search *search, uint64_t pc)
{
    const struct module *module = modules_containing(search->modules, pc);
    return module ? module->role : ROLE_APPLICATION;
}

static const char *obstacle_in(enum module_role role)
{
    return role == ROLE_LOADER ? "inside the dynamic loader" : "inside libc or the allocator";
}

static bool is_libc_function(const struct search *search, uint64_t pc, const char *name)
{
    struct symbol symbol = module_symbol(search->modules, modules_containing(search->modules, pc), name);
    return pc - symbol.address < symbol.size;
}

// The application's locks wait in the same system call as libc's own, so they are told apart by the function
// that was called.
static bool waits_for_libc_lock(const struct search *search, const struct syscall *syscall, uint64_t entry_pc)
{
    if (syscall->number != SYS_futex ||
        !search->modules->libc_traits->may_wait_for_lock((int)syscall->arguments[1]))
        return false;
    static const char *const waits[] = {
        "pthread_cond_wait", "pthread_cond_timedwait", "pthread_join", "pthread_barrier_wait",
        "sem_wait",          "pthread_mutex_lock",     "syscall"};
    // The last two functions could be waiting for the lock of a linked-in allocator.
    size_t count = LENGTH(waits) - (search->safety == SAFE_FOR_LIBC ? 0 : 2);
    for (size_t i = 0; i < LENGTH(waits); i++) {
        if (is_libc_function(search, entry_pc, waits[i]))
            return i >= count;
    }
    // libc's own locks are private to the process. The wait of pthread_join is not, and in glibc 2.28 and
    // 2.31 it is made by a function that has no exported name.
    return syscall->arguments[1] & FUTEX_PRIVATE_FLAG;
}

// From glibc 2.41 on, getrandom works in the vDSO and makes no system call. That is as safe as the call was.
static bool is_in_vdso_getrandom(const struct search *search)
{
    // It may have called a routine of its own.
    for (size_t i = 0; i < MINIMUM(search->stack.pcs.count, 2); i++) {
        if (is_libc_function(search, search->stack.pcs.items[i], "__vdso_getrandom"))
            return true;
    }
    return false;
}

// Neither malloc nor the loader makes these calls, so they are safe points even when they do not block.
static bool is_application_syscall(long number)
{
    const struct call_signature *signature = call_signature_of(number);
    return signature && signature->is_applications;
}

// The kernel restarts an rseq section only if it finds the pc inside it, and borrowing the thread would hide
// that pc.
static bool is_in_restartable_sequence(const struct search *search, const struct tracee *tracee)
{
    enum { GET_RSEQ_CONFIGURATION = 0x420f };
    struct {
        uint64_t area;
        uint32_t size, signature, flags, padding;
    } configuration = {0};
    struct {
        uint64_t version_and_flags, start, length;
    } section;
    uint64_t current = 0;
    syscall(SYS_ptrace, GET_RSEQ_CONFIGURATION, tracee->tid, sizeof configuration, &configuration);
    return configuration.area &&
           modules_read(search->modules, configuration.area + 8, &current, sizeof current) && current &&
           modules_read(search->modules, current, &section, sizeof section) &&
           CPU_PC(&tracee->registers) - section.start < section.length;
}

// Counts the frames above libc's start-up code and _start. Returns 0 if the stack does not end in those, as
// for a coroutine or a stack that could not be unwound to its end.
static size_t frames_above_root(const struct search *search)
{
    const uint64_t *pcs = search->stack.pcs.items;
    size_t count = search->stack.pcs.count, in_libc = 0;
    const struct module *outermost = count ? modules_containing(search->modules, pcs[count - 1]) : NULL;
    bool has_start = outermost && outermost->role == ROLE_APPLICATION;
    for (count -= has_start; count && in_libc < search->modules->libc_traits->most_startup_frames &&
                             role_at(search, pcs[count - 1]) == ROLE_LIBC;
         count--)
        in_libc++;
    return in_libc + has_start >= 2 ? count : 0;
}

// A handler that interrupted one of the application's own waits is as safe as that wait. PostgreSQL before 16
// forks its workers in such a handler, which they never leave. Returns the frames of libc around the
// signal's, or an empty range.
static struct range harmless_interruption(const struct search *search, size_t count)
{
    static const char *const waits[] = {"select",      "pselect",        "poll",  "ppoll",
                                        "epoll_wait",  "epoll_pwait",    "pause", "sigsuspend",
                                        "sigprocmask", "pthread_sigmask"};
    const struct remote_stack *stack = &search->stack;
    struct range frames = {stack->signal_frame, stack->signal_frame};
    if (stack->signal_frame_count != 1 || stack->changes_stacks)
        return (struct range){0};
    while (frames.start > 0 && role_at(search, stack->pcs.items[frames.start - 1]) == ROLE_LIBC)
        frames.start--;
    while (frames.end < count && role_at(search, stack->pcs.items[frames.end]) == ROLE_LIBC)
        frames.end++;
    for (size_t i = 0;
         frames.start > 0 && frames.end > frames.start && frames.end < count && i < LENGTH(waits); i++) {
        if (is_libc_function(search, stack->pcs.items[frames.end - 1], waits[i]))
            return frames;
    }
    return (struct range){0};
}

// Returns what makes this stop unsafe, or NULL.
static const char *find_obstacle(struct search *search, const struct tracee *tracee)
{
    const struct cpu_registers *registers = &tracee->cut.program;
    struct syscall syscall = cpu_syscall(registers);
    bool needs_libc = search->safety != SAFE_FOR_SYSCALLS;
    bool at_call = tracee->cut.was_cut || is_application_syscall(syscall.number);
    // Most stops of a busy thread end here, without the cost of unwinding.
    enum module_role innermost = role_at(search, CPU_PC(registers));
    const struct module *module = modules_containing(search->modules, CPU_PC(registers));
    bool in_vdso = module && module->is_vdso;
    if (needs_libc && !at_call && !in_vdso && innermost != ROLE_APPLICATION)
        return obstacle_in(innermost);
    if (!at_call && search->safety == SAFE_FOR_LIBC_UNSEEN_ALLOCATOR)
        return "busy in code that has its own allocator linked in, and made no system call";

    remote_stack_read(&search->stack, search->modules, registers);
    const uint64_t *pcs = search->stack.pcs.items;
    size_t count = frames_above_root(search), depth = 0;
    struct range interruption = harmless_interruption(search, count);
    if (search->stack.signal_frame_count && !interruption.end)
        return "inside a signal handler";
    if (is_in_restartable_sequence(search, tracee))
        return "inside a restartable sequence";
    if (!count)
        return "on a coroutine's stack, or in code without unwind data";
    if (!needs_libc)
        return NULL;
    if (in_vdso && !at_call && !is_in_vdso_getrandom(search))
        return obstacle_in(ROLE_LIBC);
    while (depth < count && role_at(search, pcs[depth]) == ROLE_LIBC)
        depth++;
    if (depth > 0 && waits_for_libc_lock(search, &syscall, pcs[depth - 1]))
        return "waiting for one of libc's locks";
    if (depth > 0 &&
        is_libc_function(search, pcs[depth - 1], search->modules->libc_traits->writes_under_lock))
        return obstacle_in(ROLE_LIBC);
    for (; depth < count; depth++) {
        enum module_role role = role_at(search, pcs[depth]);
        if (role != ROLE_APPLICATION && (depth < interruption.start || depth >= interruption.end))
            return role == ROLE_LIBC ? "in a function that libc called" : obstacle_in(role);
    }
    return NULL;
}

static void note_obstacle(struct search *search, const char *obstacle)
{
    snprintf(search->obstacle, sizeof search->obstacle, "%s", obstacle);
}

static bool is_safe(struct search *search, const struct tracee *tracee)
{
    const char *obstacle = find_obstacle(search, tracee);
    if (obstacle)
        note_obstacle(search, obstacle);
    return !obstacle;
}

static bool halt(struct search *search, struct tracee *tracee)
{
    return threads_halt(search->tracing, tracee, monotonic_us() + STOP_TIMEOUT_US);
}

// Runs the thread until the application makes a system call. This helps with a thread that is almost never in
// its own code.
static bool follow_syscalls(struct search *search, struct tracee *tracee)
{
    uint64_t deadline = monotonic_us() + FOLLOW_SYSCALLS_US;
    while (tracee_is_stopped(tracee) && !tracee->job_stopped && monotonic_us() < deadline) {
        if (tracee->stop == STOP_SYSCALL_EXIT &&
            is_application_syscall(cpu_syscall(&tracee->registers).number) && halt(search, tracee) &&
            is_safe(search, tracee))
            return true;
        if (tracee_is_stopped(tracee))
            tracee_resume(tracee, true);
        tracing_wait(search->tracing, tracee, deadline);
    }
    return false;
}

static bool try_repeatedly(struct search *search, struct tracee *tracee)
{
    for (int try = 1; halt(search, tracee); try++) {
        if (is_safe(search, tracee))
            return true;
        if (tracee->job_stopped || tracee->cut.was_cut)
            return false;
        if (try == TRIES_PER_VISIT)
            return follow_syscalls(search, tracee);
        tracee_resume(tracee, false);
        tracing_sleep(search->tracing, RUN_BETWEEN_TRIES_US);
        activity_update(&tracee->activity, search->tracing->modules, tracee->tid);
        if (tracee->activity.kind > ACTIVITY_TIMED ||
            !threads_seize(search->tracing, tracee, &search->denial))
            return false;
    }
    return false;
}

static uint64_t fingerprint_of(const struct tracee *tracee)
{
    const struct activity *activity = &tracee->activity;
    return hash_bytes(activity->sp, &activity->call.syscall, sizeof activity->call.syscall);
}

static bool visit(struct search *search, struct tracee *tracee, enum activity_kind wanted)
{
    if (tracee->activity.kind != wanted ||
        id_map_find(&search->refused_waits, fingerprint_of(tracee)) != ID_NONE)
        return false;
    // The activity is read again, because visiting earlier threads may have taken a while.
    activity_update(&tracee->activity, search->tracing->modules, tracee->tid);
    if (tracee->activity.kind > MAXIMUM(wanted, ACTIVITY_RUNNING) ||
        !threads_seize(search->tracing, tracee, &search->denial))
        return false;
    if (try_repeatedly(search, tracee))
        return true;
    if (tracee->job_stopped)
        note_obstacle(search, stopped_unsafely);
    if (tracee_is_stopped(tracee) && tracee->activity.kind != ACTIVITY_RUNNING &&
        (tracee->job_stopped || tracee->cut.was_cut))
        id_map_intern(&search->refused_waits, fingerprint_of(tracee), 0);
    threads_release(search->tracing, tracee);
    return false;
}

// In a stopped program every thread must be at a safe point, because a lock that one holds would never be
// released.
static bool others_are_safe(struct search *search, const struct tracee *chosen)
{
    struct error ignored;
    vector_for_each(entry, &search->tracing->threads) {
        struct tracee *other = *entry;
        if (other == chosen || !threads_seize(search->tracing, other, &ignored))
            continue;
        bool is_in_the_way = halt(search, other) && !is_safe(search, other);
        threads_release(search->tracing, other);
        if (is_in_the_way) {
            note_obstacle(search, stopped_unsafely);
            return false;
        }
    }
    return true;
}

// Waiting threads are tried first. Borrowing one delays nothing, and it is the least likely to hold a lock.
static struct tracee *visit_all(struct search *search, enum activity_kind most_harmful, bool parents)
{
    const tracee_list *threads = &search->tracing->threads;
    for (enum activity_kind kind = ACTIVITY_WAITING; kind <= most_harmful; kind++) {
        for (size_t i = 0; i < threads->count && !*search->denial.text; i++) {
            if (threads->items[i]->is_parent == parents && visit(search, threads->items[i], kind))
                return threads->items[i];
        }
    }
    return NULL;
}

static struct tracee *sweep(struct search *search, bool is_grace_over)
{
    enum activity_kind most_harmful = is_grace_over ? ACTIVITY_FINISHABLE : ACTIVITY_TIMED;
    threads_list(search->tracing);
    struct tracee *found = visit_all(search, most_harmful, false);
    if (!found && is_grace_over)
        found = visit_all(search, most_harmful, true);
    if (!found || search->safety == SAFE_FOR_SYSCALLS || !found->job_stopped ||
        others_are_safe(search, found))
        return found;
    threads_release(search->tracing, found);
    return NULL;
}

// Notes why a thread could not even be stopped, and returns how long to rest. The rest is shortened for a
// wait that can be stopped just after its timeout.
static uint64_t look_at_sleepers(struct search *search, uint64_t rest_us)
{
    enum { REENTRY_US = 300 };
    uint64_t now = monotonic_us();
    vector_for_each(entry, &search->tracing->threads) {
        const struct activity *activity = &(*entry)->activity;
        if (activity->kind < ACTIVITY_UNINTERRUPTIBLE)
            continue;
        AUTO_FREE char *call = activity_describe(activity);
        snprintf(search->obstacle, sizeof search->obstacle, "%s, %s", call,
                 activity->kind == ACTIVITY_UNSTOPPABLE ? "which a stop could cut short"
                                                        : "in uninterruptible sleep");
        if (activity->deadline.estimate_us)
            rest_us = MINIMUM(rest_us, activity->deadline.estimate_us -
                                           MINIMUM(now, activity->deadline.estimate_us) + REENTRY_US);
    }
    return rest_us;
}

bool safe_point_may_wait(struct borrowing *borrowing, const char *obstacle, struct error *error)
{
    const struct target *target = borrowing->tracing->target;
    uint64_t now = monotonic_us();
    borrowing->waiting_since_us = borrowing->waiting_since_us ? borrowing->waiting_since_us : now;
    if (!target_is_alive(target))
        return fail(error, TARGET_ENDED_OR_EXECED);
    if (tracer_is_cancelled())
        return fail(error, "cancelled");
    bool yields = now - borrowing->search_since_us >= YIELD_AFTER_US &&
                  poll(borrowing->others, borrowing->other_count, 0) > 0;
    if (yields || now - borrowing->waiting_since_us >= borrowing->timeout_us)
        return fail(
            error,
            "no thread came to a safe point in %s: the last seen was %s; try again, or use memattach run",
            human_duration(yields ? now - borrowing->waiting_since_us : borrowing->timeout_us).text,
            obstacle);
    if (!borrowing->was_announced && now - borrowing->waiting_since_us >= SAY_AFTER_US) {
        console_say("waiting up to %s for a thread of %d that can be used without harm; one is %s",
                    human_duration(borrowing->timeout_us).text, target->pid, obstacle);
        borrowing->was_announced = true;
    }
    return true;
}

static struct tracee *search_until(struct search *search, struct borrowing *borrowing, struct error *error)
{
    const struct target *target = search->tracing->target;
    uint64_t start = monotonic_us();
    for (uint64_t rest_us = 200, waited_us = 0;; rest_us = MINIMUM(2 * rest_us, LONGEST_REST_US)) {
        struct tracee *found = sweep(search, waited_us >= GRACE_US);
        if (found && target_is_alive(target))
            return found;
        uint64_t pause_us = look_at_sleepers(search, rest_us);
        waited_us = monotonic_us() - start;
        if (*search->denial.text && target_is_alive(target)) {
            *error = search->denial;
            return NULL;
        }
        if (!safe_point_may_wait(borrowing, search->obstacle, error))
            return NULL;
        tracing_sleep(search->tracing, pause_us);
        modules_refresh(search->modules);
    }
}

bool borrow_thread(struct borrowing *borrowing, struct error *error)
{
    struct search search = {borrowing->tracing, borrowing->tracing->modules, borrowing->safety,
                            .obstacle = "not stopping"};
    borrowing->search_since_us = monotonic_us();
    struct tracee *tracee = search_until(&search, borrowing, error);
    vector_deinit(&search.stack.pcs);
    id_map_deinit(&search.refused_waits);
    if (!tracee)
        return false;
    if (!borrowing->seccomp || seccomp_check_thread(tracee->tid, borrowing->seccomp, error)) {
        threads_protect_bystanders(borrowing->tracing, tracee);
        if (remote_init(&borrowing->remote, borrowing->tracing, tracee, error))
            return true;
    }
    threads_release(borrowing->tracing, tracee);
    return false;
}

void return_thread(struct borrowing *borrowing)
{
    remote_deinit(&borrowing->remote);
    threads_release(borrowing->tracing, borrowing->remote.tracee);
}
