#include "attach/safe_point.h"

#include "attach/loader_locks.h"
#include "attach/remote_stack.h"
#include "attach/signals.h"
#include "share/util/units.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

enum {
    STOP_PATIENCE_US = 500000,
    TRIES_PER_VISIT = 64,
    RUN_BETWEEN_TRIES_US = 20,
    FOLLOW_SYSCALLS_US = 20000,
    LONGEST_REST_US = 20000,
};

static const char stopped_unsafely[] = "stopped by a signal at an unsafe point (continue it with SIGCONT)";

struct search {
    struct modules *modules;
    enum safety safety;
    struct remote_stack stack;
    VECTOR(uint64_t) refused_waits; // fingerprints; stopping them again would only restart their timeouts
    const char *obstacle; // the last one seen
    pid_t denied;
    bool loader_was_locked;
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

// libc's own locks wait with plain FUTEX_WAIT. So do the application's, which do not concern us.
static bool waits_for_libc_lock(const struct search *search, const struct cpu_registers *registers,
                                uint64_t entry_pc)
{
    if (CPU_SYSCALL_NUMBER(registers) != SYS_futex ||
        (cpu_syscall_argument(registers, 1) & (uint64_t)FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET)
        return false;
    static const char *const waits[] = {
        "pthread_cond_wait", "pthread_cond_timedwait", "pthread_join", "pthread_barrier_wait",
        "sem_wait",          "pthread_mutex_lock",     "syscall"};
    // The last two could be an allocator's lock.
    size_t count = LENGTH(waits) - (search->safety == SAFE_FOR_LIBC ? 0 : 2);
    for (size_t i = 0; i < count; i++) {
        if (is_libc_function(search, entry_pc, waits[i]))
            return false;
    }
    return true;
}

// Calls that neither malloc nor the loader makes, so they are safe even when they do not wait.
static bool is_application_syscall(long number)
{
    static const long calls[] = {
        SYS_poll,        SYS_ppoll,   SYS_select,  SYS_pselect6, SYS_epoll_wait,
        SYS_epoll_pwait, SYS_accept,  SYS_accept4, SYS_recvfrom, SYS_recvmsg,
        SYS_sendto,      SYS_sendmsg, SYS_write,   SYS_writev,   SYS_wait4,
    };
    for (size_t i = 0; i < LENGTH(calls); i++) {
        if (calls[i] == number)
            return true;
    }
    return false;
}

// The kernel restarts an rseq section only if it finds the pc inside it, which it would not after us.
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

// How many frames lie above libc's start-up code: start_thread and clone, or __libc_start_main, perhaps
// its helper, and _start. 0 if the stack does not end so: a coroutine's, or one not unwound to its end.
static size_t frames_above_root(const struct search *search)
{
    const uint64_t *pcs = search->stack.pcs.items;
    size_t count = search->stack.pcs.count, in_libc = 0;
    const struct module *outermost = count ? modules_containing(search->modules, pcs[count - 1]) : NULL;
    bool has_start = outermost && outermost->role == ROLE_APPLICATION;
    for (count -= has_start; count && in_libc < 2 && role_at(search, pcs[count - 1]) == ROLE_LIBC; count--)
        in_libc++;
    return in_libc + has_start >= 2 ? count : 0;
}

// What makes this stop unsafe, or NULL.
static const char *find_obstacle(struct search *search, const struct tracee *tracee)
{
    const struct cpu_registers *registers = &tracee->registers;
    bool needs_libc = search->safety != SAFE_FOR_SYSCALLS;
    bool at_call = tracee_was_waiting(tracee) || is_application_syscall((long)CPU_SYSCALL_NUMBER(registers));
    // Most stops of a busy thread end here, without the cost of unwinding.
    enum module_role innermost = role_at(search, CPU_PC(registers));
    if (needs_libc && !at_call && innermost != ROLE_APPLICATION)
        return obstacle_in(innermost);
    if (!at_call && search->safety == SAFE_FOR_LIBC_UNSEEN_ALLOCATOR)
        return "busy in code that has its own allocator linked in, and made no system call";

    remote_stack_read(&search->stack, search->modules, tracee->tid);
    const uint64_t *pcs = search->stack.pcs.items;
    size_t count = frames_above_root(search), depth = 0;
    if (search->stack.has_signal_frame)
        return "inside a signal handler";
    if (is_in_restartable_sequence(search, tracee))
        return "inside a restartable sequence";
    if (!count)
        return "on a coroutine's stack, or in code without unwind data";
    if (!needs_libc)
        return NULL;
    while (depth < count && role_at(search, pcs[depth]) == ROLE_LIBC)
        depth++;
    if (depth > 0 && waits_for_libc_lock(search, registers, pcs[depth - 1]))
        return "waiting for one of libc's locks";
    // It prints with an arena locked.
    if (depth > 0 && is_libc_function(search, pcs[depth - 1], "malloc_stats"))
        return obstacle_in(ROLE_LIBC);
    for (; depth < count; depth++) {
        enum module_role role = role_at(search, pcs[depth]);
        if (role != ROLE_APPLICATION)
            return role == ROLE_LIBC ? "in a function that libc called" : obstacle_in(role);
    }
    return NULL;
}

static bool is_safe(struct search *search, const struct tracee *tracee)
{
    const char *obstacle = find_obstacle(search, tracee);
    if (obstacle)
        search->obstacle = obstacle;
    return !obstacle;
}

// For a thread that is almost never in its own code: waits for it to make a call of its own.
static bool follow_syscalls(struct search *search, struct tracee *tracee)
{
    uint64_t deadline = monotonic_us() + FOLLOW_SYSCALLS_US;
    while (tracee_is_stopped(tracee) && !tracee->job_stopped && monotonic_us() < deadline) {
        long number = (long)CPU_SYSCALL_NUMBER(&tracee->registers);
        if (tracee->stop == STOP_SYSCALL_EXIT && is_application_syscall(number) &&
            tracee_halt(tracee, monotonic_us() + STOP_PATIENCE_US) && is_safe(search, tracee))
            return true;
        if (tracee_is_stopped(tracee))
            tracee_resume(tracee, true);
        tracee_wait(tracee, deadline);
    }
    return false;
}

static bool try_repeatedly(struct search *search, struct tracee *tracee)
{
    for (int try = 0; try < TRIES_PER_VISIT; try++) {
        if (!tracee_halt(tracee, monotonic_us() + STOP_PATIENCE_US))
            return false;
        if (is_safe(search, tracee))
            return true;
        if (tracee->job_stopped || tracee_was_waiting(tracee))
            return false;
        tracee_resume(tracee, false);
        sleep_us(RUN_BETWEEN_TRIES_US);
        if (thread_activity(tracee->tid).kind >= ACTIVITY_TRANSFER)
            return false;
    }
    return tracee_halt(tracee, monotonic_us() + STOP_PATIENCE_US) && follow_syscalls(search, tracee);
}

static bool was_refused(const struct search *search, uint64_t fingerprint)
{
    vector_for_each(refused, &search->refused_waits) {
        if (*refused == fingerprint)
            return true;
    }
    return false;
}

static bool visit(struct search *search, struct tracee *tracee, pid_t tid, enum activity_kind wanted)
{
    struct activity activity = thread_activity(tid);
    if (activity.kind >= ACTIVITY_TRANSFER && !search->obstacle)
        search->obstacle = activity.kind == ACTIVITY_TRANSFER
                               ? "in the middle of a write that a stop would cut short"
                               : "in uninterruptible sleep";
    if (activity.kind != wanted || was_refused(search, activity.fingerprint))
        return false;
    if (!tracee_seize(tracee, tid)) {
        // A thread that is exiting answers EPERM too.
        if (errno == EPERM && thread_activity(tid).kind != ACTIVITY_GONE && proc_has_address_space(tid))
            search->denied = tid;
        return false;
    }
    if (try_repeatedly(search, tracee))
        return true;
    if (tracee->job_stopped)
        search->obstacle = stopped_unsafely;
    if (tracee_is_stopped(tracee) && activity.fingerprint &&
        (tracee->job_stopped || tracee_was_waiting(tracee)))
        vector_push(&search->refused_waits, activity.fingerprint);
    tracee_release(tracee);
    return false;
}

// In a stopped program, a lock that another thread holds would never be given up.
static bool others_are_safe(struct search *search, const thread_list *threads, pid_t chosen)
{
    bool safe = true;
    for (size_t i = 0; i < threads->count && safe; i++) {
        struct tracee other;
        if (threads->items[i] == chosen || !tracee_seize(&other, threads->items[i]))
            continue;
        safe = !tracee_halt(&other, monotonic_us() + STOP_PATIENCE_US) || is_safe(search, &other);
        tracee_release(&other);
    }
    return safe;
}

static bool loader_is_free(struct search *search)
{
    search->loader_was_locked = !loader_locks_come_free(search->modules);
    if (search->loader_was_locked)
        search->obstacle = "holding the dynamic loader's lock";
    return !search->loader_was_locked;
}

// Whether a call into libc by this thread would wait for no other.
static bool is_unhindered(struct search *search, const thread_list *threads, const struct tracee *tracee)
{
    if (!tracee->job_stopped || others_are_safe(search, threads, tracee->tid))
        return loader_is_free(search);
    search->obstacle = stopped_unsafely;
    return false;
}

// Waiting threads first: borrowing one delays nothing, and it is the least likely to hold a lock.
static bool sweep(struct search *search, struct tracee *tracee)
{
    static const enum activity_kind order[] = {ACTIVITY_WAITING, ACTIVITY_RUNNING};
    thread_list threads = {0};
    bool found = false;
    proc_list_threads(search->modules->target->pid, &threads);
    for (size_t pass = 0; pass < LENGTH(order); pass++) {
        for (size_t i = 0; i < threads.count && !found && !search->denied; i++)
            found = visit(search, tracee, threads.items[i], order[pass]);
    }
    if (found && search->safety != SAFE_FOR_SYSCALLS && !is_unhindered(search, &threads, tracee)) {
        tracee_release(tracee);
        found = false;
    }
    vector_deinit(&threads);
    return found;
}

static bool search_until(struct search *search, struct tracee *tracee, uint64_t patience_us,
                         struct error *error)
{
    const struct target *target = search->modules->target;
    uint64_t deadline = monotonic_us() + patience_us;
    for (uint64_t rest_us = 200;; rest_us = MINIMUM(2 * rest_us, LONGEST_REST_US)) {
        // No thread is stopped again in vain.
        bool found = (!search->loader_was_locked || loader_is_free(search)) && sweep(search, tracee);
        if (!target_is_alive(target)) {
            if (found)
                tracee_release(tracee);
            return fail(error, "it ended, or called exec, meanwhile");
        }
        if (found)
            return true;
        if (search->denied) {
            target_explain_refusal(search->denied, error);
            return false;
        }
        if (signals_cancel_pending())
            return fail(error, "cancelled");
        if (monotonic_us() >= deadline)
            return fail(
                error,
                "no thread came to a safe point in %s: the last seen was %s; try again, or use memattach run",
                human_duration(patience_us).text, search->obstacle ? search->obstacle : "not stopping");
        sleep_us(rest_us);
        modules_refresh(search->modules);
    }
}

bool safe_point_find(struct tracee *tracee, struct modules *modules, enum safety safety, uint64_t patience_us,
                     struct error *error)
{
    struct search search = {modules, safety};
    bool found = search_until(&search, tracee, patience_us, error);
    vector_deinit(&search.stack.pcs);
    vector_deinit(&search.refused_waits);
    return found;
}
