#include "attach/inject/safe_point.h"

#include "attach/base/console.h"
#include "attach/ptrace/remote_stack.h"
#include "share/util/hash.h"
#include "share/util/units.h"

#include <linux/futex.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

enum {
    STOP_TIMEOUT_US = 500000,
    TRIES_PER_VISIT = 64,
    RUN_BETWEEN_TRIES_US = 20,
    FOLLOW_SYSCALLS_US = 20000,
    LONGEST_REST_US = 20000,
    // A call that the stub would have to finish gets this long to end by itself, and a thread without
    // children to come by.
    GRACE_US = 100000,
    SAY_AFTER_US = 1000000,
};

static const char stopped_unsafely[] = "stopped by a signal at an unsafe point (continue it with SIGCONT)";

struct search {
    struct tracing *tracing;
    struct modules *modules;
    enum safety safety;
    struct remote_stack stack;
    VECTOR(uint64_t) refused_waits; // fingerprints, so that they are not stopped again in vain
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

// libc's own locks wait with plain FUTEX_WAIT. So do the application's, which do not concern us.
static bool waits_for_libc_lock(const struct search *search, const struct syscall *syscall, uint64_t entry_pc)
{
    if (syscall->number != SYS_futex || ((int)syscall->arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET)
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
    const struct cpu_registers *registers = &tracee->cut.program;
    struct syscall syscall = cpu_syscall(registers);
    bool needs_libc = search->safety != SAFE_FOR_SYSCALLS;
    bool at_call = tracee->cut.was_cut || is_application_syscall(syscall.number);
    // Most stops of a busy thread end here, without the cost of unwinding.
    enum module_role innermost = role_at(search, CPU_PC(registers));
    if (needs_libc && !at_call && innermost != ROLE_APPLICATION)
        return obstacle_in(innermost);
    if (!at_call && search->safety == SAFE_FOR_LIBC_UNSEEN_ALLOCATOR)
        return "busy in code that has its own allocator linked in, and made no system call";

    remote_stack_read(&search->stack, search->modules, registers);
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
    if (depth > 0 && waits_for_libc_lock(search, &syscall, pcs[depth - 1]))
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
    return tracing_halt(search->tracing, tracee, monotonic_us() + STOP_TIMEOUT_US);
}

// For a thread that is almost never in its own code: waits for it to make a call of its own.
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
            !tracing_seize(search->tracing, tracee, &search->denial))
            return false;
    }
    return false;
}

static uint64_t fingerprint_of(const struct tracee *tracee)
{
    const struct activity *activity = &tracee->activity;
    return hash_bytes(activity->sp, &activity->call.syscall, sizeof activity->call.syscall);
}

static bool was_refused(const struct search *search, uint64_t fingerprint)
{
    vector_for_each(refused, &search->refused_waits) {
        if (*refused == fingerprint)
            return true;
    }
    return false;
}

static bool visit(struct search *search, struct tracee *tracee, enum activity_kind wanted)
{
    if (tracee->activity.kind != wanted || was_refused(search, fingerprint_of(tracee)))
        return false;
    // Earlier visits may have taken a while.
    activity_update(&tracee->activity, search->tracing->modules, tracee->tid);
    if (tracee->activity.kind > MAXIMUM(wanted, ACTIVITY_RUNNING) ||
        !tracing_seize(search->tracing, tracee, &search->denial))
        return false;
    if (try_repeatedly(search, tracee))
        return true;
    if (tracee->job_stopped)
        note_obstacle(search, stopped_unsafely);
    if (tracee_is_stopped(tracee) && tracee->activity.kind != ACTIVITY_RUNNING &&
        (tracee->job_stopped || tracee->cut.was_cut))
        vector_push(&search->refused_waits, fingerprint_of(tracee));
    tracing_release(search->tracing, tracee);
    return false;
}

// In a stopped program, a lock that another thread holds would never be given up.
static bool others_are_safe(struct search *search, const struct tracee *chosen)
{
    struct error ignored;
    vector_for_each(entry, &search->tracing->threads) {
        struct tracee *other = *entry;
        if (other == chosen || !tracing_seize(search->tracing, other, &ignored))
            continue;
        bool is_in_the_way = halt(search, other) && !is_safe(search, other);
        tracing_release(search->tracing, other);
        if (is_in_the_way) {
            note_obstacle(search, stopped_unsafely);
            return false;
        }
    }
    return true;
}

// Waiting threads first: borrowing one delays nothing, and it is the least likely to hold a lock.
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
    tracing_survey(search->tracing);
    struct tracee *found = visit_all(search, most_harmful, false);
    if (!found && is_grace_over)
        found = visit_all(search, most_harmful, true);
    if (!found || search->safety == SAFE_FOR_SYSCALLS || !found->job_stopped ||
        others_are_safe(search, found))
        return found;
    tracing_release(search->tracing, found);
    return NULL;
}

// Notes why a thread was not even stopped. Some waits can be stopped just after their timeout has ended.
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

bool safe_point_may_wait(struct safe_point_wait *wait, const struct target *target, const char *obstacle,
                         struct error *error)
{
    uint64_t now = monotonic_us();
    wait->since_us = wait->since_us ? wait->since_us : now;
    if (!target_is_alive(target))
        return fail(error, "it ended, or called exec, meanwhile");
    if (tracer_is_cancelled())
        return fail(error, "cancelled");
    if (now - wait->since_us >= wait->timeout_us)
        return fail(
            error,
            "no thread came to a safe point in %s: the last seen was %s; try again, or use memattach run",
            human_duration(wait->timeout_us).text, obstacle);
    if (!wait->was_announced && now - wait->since_us >= SAY_AFTER_US) {
        console_say("waiting up to %s for a thread of %d that can be used without harm; one is %s",
                    human_duration(wait->timeout_us).text, target->pid, obstacle);
        wait->was_announced = true;
    }
    return true;
}

static struct tracee *search_until(struct search *search, struct safe_point_wait *wait, struct error *error)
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
        if (!safe_point_may_wait(wait, target, search->obstacle, error))
            return NULL;
        tracing_sleep(search->tracing, pause_us);
        modules_refresh(search->modules);
    }
}

struct tracee *safe_point_find(struct tracing *tracing, enum safety safety, struct safe_point_wait *wait,
                               struct error *error)
{
    struct search search = {tracing, tracing->modules, safety, .obstacle = "not stopping"};
    struct tracee *found = search_until(&search, wait, error);
    vector_deinit(&search.stack.pcs);
    vector_deinit(&search.refused_waits);
    return found;
}
