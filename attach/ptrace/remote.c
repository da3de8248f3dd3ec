#include "attach/ptrace/remote.h"

#include "attach/process/filters.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

enum {
    STACK_SIZE = 256 << 10,
    DATA_AT = STACK_SIZE,
    LOCKED_CALL_AT = DATA_AT + PATH_MAX,
    SCRATCH_SIZE = LOCKED_CALL_AT + sizeof(struct stub_locked_call),
    CALL_TIMEOUT_US = 10000000,
};

static uint64_t signal_bit(int signal)
{
    return (uint64_t)1 << (signal - 1);
}

// These signals stay unblocked, because a fault whose signal is blocked resets the program's handler.
static uint64_t fault_signals(void)
{
    return signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGILL) | signal_bit(SIGFPE) |
           signal_bit(SIGTRAP) | signal_bit(SIGSYS);
}

static bool is_own_fault(const struct tracee *tracee)
{
    siginfo_t info;
    return tracee->signal && signal_bit(tracee->signal) & fault_signals() &&
           ptrace(PTRACE_GETSIGINFO, tracee->tid, NULL, &info) == 0 && info.si_code > 0;
}

static bool opens_redirected_path(const struct remote *remote)
{
    struct syscall syscall = cpu_syscall(&remote->tracee->registers);
    char opened[64] = "", wanted[sizeof opened] = "";
    if (!remote->redirect.path || !cpu_opened_path(&syscall))
        return false;
    target_read(remote->target, cpu_opened_path(&syscall), opened, sizeof opened);
    target_read(remote->target, remote->redirect.path, wanted, sizeof wanted);
    return strncmp(opened, wanted, sizeof opened) == 0;
}

// Turns the open call that is just starting into a dup, and afterwards restores the caller's registers.
static void redirect_open(struct remote *remote, uint64_t deadline)
{
    struct tracee *tracee = remote->tracee;
    struct cpu_registers original = tracee->registers;
    cpu_set_syscall(&tracee->registers,
                    &(struct syscall){SYS_fcntl, {(uint64_t)remote->redirect.fd, F_DUPFD_CLOEXEC}});
    cpu_set_registers(tracee->tid, &tracee->registers);
    tracee_resume(tracee, true);
    if (tracing_wait(remote->tracing, tracee, deadline) != STOP_SYSCALL_EXIT)
        return;
    CPU_SYSCALL_RESULT(&original) = CPU_SYSCALL_RESULT(&tracee->registers);
    cpu_set_registers(tracee->tid, &original);
}

// Runs the thread from these registers until the stub sends `signal`. If that is 0, runs it until the stub's
// own system call has returned.
static bool run(struct remote *remote, const struct cpu_registers *start, int signal, struct error *error)
{
    struct tracee *tracee = remote->tracee;
    uint64_t deadline = monotonic_us() + CALL_TIMEOUT_US;
    remote->lost = remote->lost || !cpu_set_registers(tracee->tid, start);
    while (!remote->lost) {
        tracee_resume(tracee, !signal);
        enum tracee_stop stop = tracing_wait(remote->tracing, tracee, deadline);
        if (stop == STOP_SYSCALL_EXIT && CPU_SP(&tracee->registers) == remote->frame)
            return true;
        if (stop == STOP_SIGNAL && tracee->signal == signal &&
            stub_has_signalled(&tracee->registers, tracee->stub->address)) {
            tracee->signal = 0;
            return true;
        }
        if (stop == STOP_CLONED)
            remote->clone = tracee_clone_id(tracee);
        if (stop == STOP_SYSCALL_ENTRY && opens_redirected_path(remote))
            redirect_open(remote, deadline);
        if (stop == STOP_SIGNAL && is_own_fault(tracee)) {
            error_set(error, "our call into it was ended by signal %d, and undone", tracee->signal);
            tracee->signal = 0;
            return false;
        }
        remote->lost = !tracee_is_stopped(tracee) || monotonic_us() >= deadline;
    }
    if (tracee->stop == STOP_GONE || !target_is_alive(remote->target))
        return fail(error, TARGET_ENDED_OR_EXECED);
    // Restoring the thread now could leave the loader's locks held.
    return fail(
        error,
        "our call into its thread %d has not returned in %s, and may be waiting for a lock; that thread "
        "goes on by itself afterwards",
        tracee->tid, human_duration(CALL_TIMEOUT_US).text);
}

static bool run_syscall(struct remote *remote, enum stub_entry entry, const struct syscall *syscall,
                        long *result, struct error *error)
{
    struct cpu_registers registers = remote->saved_registers;
    stub_prepare_syscall(&registers, remote->tracee->stub->address, entry, remote->frame, syscall);
    if (!run(remote, &registers, 0, error))
        return false;
    *result = (long)CPU_SYSCALL_RESULT(&remote->tracee->registers);
    return true;
}

bool remote_syscall(struct remote *remote, long number, const uint64_t arguments[6], long *result,
                    struct error *error)
{
    struct syscall syscall = {number};
    memcpy(syscall.arguments, arguments, sizeof syscall.arguments);
    return run_syscall(remote, remote->is_copy ? STUB_CLONE : STUB_SYSCALL, &syscall, result, error);
}

static bool write_cleanup(const struct remote *remote)
{
    return target_write(remote->target, remote->frame, &remote->cleanup, sizeof remote->cleanup);
}

bool remote_map_scratch(struct remote *remote, struct error *error)
{
    const struct syscall map = {SYS_mmap,
                                {0, SCRATCH_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1UL}};
    long result;
    if (remote->scratch)
        return true;
    remote->cleanup.mapping_size = SCRATCH_SIZE;
    write_cleanup(remote);
    if (!run_syscall(remote, STUB_MMAP, &map, &result, error))
        return false;
    if (result < 0)
        return fail(error, "it cannot map memory for our calls: %s; check its limits and security policy",
                    strerror((int)-result));
    remote->scratch = remote->cleanup.mapping = (uint64_t)result;
    return write_cleanup(remote) || fail(error, TARGET_ENDED);
}

bool remote_call(struct remote *remote, uint64_t function, uint64_t first, uint64_t second, long *result,
                 struct error *error)
{
    return remote_call_with(remote, function, (uint64_t[STUB_CALL_ARGUMENTS]){first, second}, result, error);
}

bool remote_call_with(struct remote *remote, uint64_t function, const uint64_t arguments[STUB_CALL_ARGUMENTS],
                      long *result, struct error *error)
{
    if (!remote_map_scratch(remote, error))
        return false;
    struct cpu_registers registers = remote->saved_registers;
    struct stub_call call = {remote->scratch + STACK_SIZE, remote->errno_location, function,
                             .signal = remote->redirect.path ? 0 : remote->end_signal};
    memcpy(call.arguments, arguments, sizeof call.arguments);
    stub_prepare_call(&registers, remote->tracee->stub->address, remote->frame, &call);
    if (!run(remote, &registers, call.signal, error))
        return false;
    *result = stub_call_result(&remote->tracee->registers);
    return true;
}

bool remote_call_locked(struct remote *remote, const struct stub_locked_call *call, long *result,
                        struct error *error)
{
    return remote_map_scratch(remote, error) &&
           (target_write(remote->target, remote->scratch + LOCKED_CALL_AT, call, sizeof *call) ||
            fail(error, TARGET_ENDED)) &&
           remote_call(remote, stub_locked_call_function(remote->tracee->stub->address),
                       remote->scratch + LOCKED_CALL_AT, 0, result, error);
}

void remote_move(struct remote *remote, uint64_t pc)
{
    CPU_PC(&remote->saved_registers) = pc;
    target_write(remote->target, stub_saved_pc_address(&remote->saved_registers), &pc, sizeof pc);
}

bool remote_set_aside(struct remote *remote, uint64_t address)
{
    const uint64_t zero = 0;
    if (!target_read(remote->target, address, &remote->cleanup.value, sizeof remote->cleanup.value))
        return false;
    remote->cleanup.word = address;
    return write_cleanup(remote) && target_write(remote->target, address, &zero, sizeof zero);
}

uint64_t remote_put_string(struct remote *remote, const char *text, struct error *error)
{
    if (!remote_map_scratch(remote, error))
        return 0;
    target_write(remote->target, remote->scratch + DATA_AT, text, strnlen(text, PATH_MAX - 2) + 1);
    return remote->scratch + DATA_AT;
}

static bool save_thread(struct remote *remote, struct error *error)
{
    pid_t tid = remote->tracee->tid;
    struct stack_frame frame;
    if (!remote->tracee->stub->address)
        return fail(error,
                    "it has no room for our code, or the kernel does not let us write it; use memattach run");
    if (!cpu_get_extended_state(tid, &remote->saved_state) ||
        ptrace(PTRACE_GETSIGMASK, tid, sizeof remote->saved_signal_mask, &remote->saved_signal_mask) != 0)
        return fail(error, "the state of its thread %d cannot be read", tid);
    stub_build_frame(&frame, &remote->saved_registers, &remote->saved_state, remote->saved_signal_mask);
    remote->frame = frame.address;
    return target_write_stack(remote->target, tid, frame.address, frame.bytes, frame.size) ||
           fail(error, "the stack of its thread %d is full; try again", tid);
}

// Chooses a signal that the program ignores, so that it does no harm if the tracer dies before suppressing
// it. Returns 0 if there is none.
static int choose_end_signal(const struct remote *remote)
{
    static const int ignored[] = {SIGURG, SIGWINCH};
    pid_t tid = remote->tracee->tid;
    AUTO_FREE char *status = proc_read(tid, "status", NULL);
    for (size_t i = 0; i < LENGTH(ignored) && !confinement_has_own_filters(confinement_in(status)); i++) {
        if (!proc_status_has_signal(status, "SigCgt", ignored[i]) &&
            !(remote->saved_signal_mask & signal_bit(ignored[i])))
            return ignored[i];
    }
    return 0;
}

bool remote_init(struct remote *remote, struct tracing *tracing, struct tracee *tracee, struct error *error)
{
    const struct modules *modules = tracing->modules;
    *remote =
        (struct remote){tracing, tracing->target, tracee,
                        module_symbol(modules, modules->libc, "__errno_location").address, tracee->registers};
    if (!save_thread(remote, error))
        return false;
    // The registers are set before the signal mask. From then on the thread would restore the frame, which
    // includes the mask.
    struct cpu_registers going_back = remote->saved_registers;
    remote->end_signal = choose_end_signal(remote);
    uint64_t blocked = remote->saved_signal_mask |
                       ~(fault_signals() | (remote->end_signal ? signal_bit(remote->end_signal) : 0));
    stub_prepare_syscall(&going_back, tracee->stub->address, STUB_CLEANUP, remote->frame,
                         &(struct syscall){0});
    tracee->is_borrowed = true;
    remote->lost = !cpu_set_registers(tracee->tid, &going_back) ||
                   ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof blocked, &blocked) != 0;
    return true;
}

bool remote_fork(struct remote *remote, struct remote *copy, struct tracee *copys_thread, long *result,
                 struct error *error)
{
    enum { TRIES = 4 };
    bool ran = tracee_set_options(remote->tracee, PTRACE_O_TRACECLONE) || fail(error, TARGET_ENDED);
    remote->clone = 0;
    *result = -ERESTARTNOINTR;
    for (int try = 0; try < TRIES && ran && *result == -ERESTARTNOINTR; try++)
        ran = run_syscall(remote, STUB_CLONE, &(struct syscall){SYS_clone, {CLONE_FILES}}, result, error);
    tracee_set_options(remote->tracee, 0);
    *copys_thread = (struct tracee){remote->tracee->stub, remote->clone, .is_seized = true, .is_wanted = true,
                                    .is_borrowed = true};
    *copy = (struct remote){remote->tracing,        remote->target,
                            copys_thread,           .saved_registers = remote->saved_registers,
                            .frame = remote->frame, .is_copy = true};
    if (!ran || *result < 0)
        return ran;
    return (remote->clone &&
            tracing_wait(remote->tracing, copys_thread, monotonic_us() + CALL_TIMEOUT_US) > STOP_GONE &&
            tracee_set_options(copys_thread, PTRACE_O_EXITKILL)) ||
           fail(error, "its copy was killed at once");
}

bool remote_deinit(struct remote *remote)
{
    struct tracee *tracee = remote->tracee;
    struct error ignored;
    long result;
    if (remote->scratch)
        run_syscall(remote, STUB_CLEANUP, &(struct syscall){0}, &result, &ignored);
    // The kernel restarts the thread's own system call only after this kind of stop.
    if (!remote->lost && tracing_halt(remote->tracing, tracee, monotonic_us() + CALL_TIMEOUT_US)) {
        cpu_set_extended_state(tracee->tid, &remote->saved_state);
        ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof remote->saved_signal_mask, &remote->saved_signal_mask);
        tracee->registers = remote->saved_registers;
        cpu_set_registers(tracee->tid, &tracee->registers);
        tracee->is_borrowed = false;
    } else {
        stub_keep(tracee->stub);
    }
    return !tracee->is_borrowed;
}
