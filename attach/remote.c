#include "attach/remote.h"

#include "share/util/units.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

enum {
    STACK_SIZE = 256 << 10,
    DATA_AT = STACK_SIZE,
    LOCKED_CALL_AT = DATA_AT + MACHINE_PAGE_SIZE,
    STUB_AT = LOCKED_CALL_AT + MACHINE_PAGE_SIZE,
    SCRATCH_SIZE = STUB_AT + MACHINE_PAGE_SIZE,
    CALL_PATIENCE_US = 10000000,
};

static uint64_t signal_bit(int signal)
{
    return (uint64_t)1 << (signal - 1);
}

// These stay unblocked: a fault whose signal is blocked resets the program's handler.
static uint64_t fault_signals(void)
{
    return signal_bit(SIGSEGV) | signal_bit(SIGBUS) | signal_bit(SIGILL) | signal_bit(SIGFPE) |
           signal_bit(SIGTRAP) | signal_bit(SIGSYS);
}

bool libc_entries_find(struct libc_entries *entries, struct modules *modules, struct error *error)
{
    const struct module *libc = modules->libc;
    if (!libc || !modules->loader)
        return fail(error, "it has not loaded glibc, which the tracking library needs");
    *entries = (struct libc_entries){
        module_find_code(modules, libc, cpu_syscall_and_return.bytes, cpu_syscall_and_return.size),
        module_find_code(modules, libc, cpu_signal_return.bytes, cpu_signal_return.size),
        module_symbol(modules, libc, "__errno_location").address,
    };
    return (entries->syscall_and_return && entries->signal_return && entries->errno_location) ||
           fail(error, "its libc lacks the code by which a thread restores itself; use memattach run");
}

static bool is_own_fault(const struct tracee *tracee)
{
    siginfo_t info;
    return signal_bit(tracee->signal) & fault_signals() &&
           ptrace(PTRACE_GETSIGINFO, tracee->tid, NULL, &info) == 0 && info.si_code > 0;
}

static bool opens_redirected_path(const struct remote *remote)
{
    const struct cpu_registers *registers = &remote->tracee.registers;
    long number = (long)CPU_SYSCALL_NUMBER(registers);
    char opened[64] = "", wanted[sizeof opened] = "";
    if (!remote->redirect.path || (number != SYS_open && number != SYS_openat))
        return false;
    target_read(remote->target, cpu_syscall_argument(registers, number == SYS_openat), opened, sizeof opened);
    target_read(remote->target, remote->redirect.path, wanted, sizeof wanted);
    return strncmp(opened, wanted, sizeof opened) == 0;
}

// Turns the open that is just starting into a dup, and afterwards gives the caller its registers back.
static void redirect_open(struct remote *remote, uint64_t deadline)
{
    struct tracee *tracee = &remote->tracee;
    struct cpu_registers original = tracee->registers;
    CPU_SYSCALL_NUMBER(&tracee->registers) = SYS_fcntl;
    cpu_set_syscall_arguments(&tracee->registers,
                              (uint64_t[6]){(uint64_t)remote->redirect.fd, F_DUPFD_CLOEXEC});
    cpu_set_registers(tracee->tid, &tracee->registers);
    tracee_resume(tracee, true);
    if (tracee_wait(tracee, deadline) != STOP_SYSCALL_EXIT)
        return;
    CPU_SYSCALL_RESULT(&original) = CPU_SYSCALL_RESULT(&tracee->registers);
    cpu_set_registers(tracee->tid, &original);
}

// Runs the thread from these registers until its system call at the gadget has returned.
static bool run(struct remote *remote, const struct cpu_registers *start, struct error *error)
{
    struct tracee *tracee = &remote->tracee;
    uint64_t deadline = monotonic_us() + CALL_PATIENCE_US;
    remote->lost = remote->lost || !cpu_set_registers(tracee->tid, start);
    while (!remote->lost) {
        tracee_resume(tracee, true);
        enum tracee_stop stop = tracee_wait(tracee, deadline);
        if (stop == STOP_SYSCALL_EXIT && CPU_SP(&tracee->registers) == remote->frame &&
            CPU_PC(&tracee->registers) == cpu_pc_after_syscall(remote->libc.syscall_and_return))
            return true;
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
        return fail(error, "it ended, or called exec, meanwhile");
    // Rewinding now could leave the loader's locks held.
    return fail(
        error,
        "our call into its thread %d has not returned in %s, and may be waiting for a lock; that thread "
        "goes on by itself afterwards",
        tracee->tid, human_duration(CALL_PATIENCE_US).text);
}

bool remote_syscall(struct remote *remote, long number, const uint64_t arguments[6], long *result,
                    struct error *error)
{
    struct cpu_registers registers = remote->saved_registers;
    cpu_prepare_syscall(&registers, remote->libc.syscall_and_return, remote->frame, number, arguments);
    if (!run(remote, &registers, error))
        return false;
    *result = (long)CPU_SYSCALL_RESULT(&remote->tracee.registers);
    return true;
}

bool remote_call(struct remote *remote, uint64_t function, uint64_t first, uint64_t second, long *result,
                 struct error *error)
{
    struct cpu_registers registers = remote->saved_registers;
    struct cpu_call call = {remote->scratch + STUB_AT,
                            remote->scratch + STACK_SIZE,
                            remote->libc.errno_location,
                            function,
                            {first, second}};
    cpu_prepare_call(&registers, remote->libc.syscall_and_return, remote->frame, &call);
    if (!run(remote, &registers, error))
        return false;
    *result = (long)cpu_syscall_argument(&remote->tracee.registers, 0);
    return true;
}

bool remote_call_locked(struct remote *remote, const struct cpu_locked_call *call, long *result,
                        struct error *error)
{
    uint64_t place = remote->scratch + LOCKED_CALL_AT;
    return (target_write(remote->target, place, call, sizeof *call) || fail(error, "it ended meanwhile")) &&
           remote_call(remote, remote->scratch + STUB_AT + cpu_locked_call_offset(), place, 0, result, error);
}

void remote_move(struct remote *remote, uint64_t pc)
{
    CPU_PC(&remote->saved_registers) = pc;
    target_write(remote->target, remote->frame + cpu_signal_frame_pc_offset, &pc, sizeof pc);
}

uint64_t remote_put_string(struct remote *remote, const char *text)
{
    target_write(remote->target, remote->scratch + DATA_AT, text, strnlen(text, MACHINE_PAGE_SIZE - 2) + 1);
    return remote->scratch + DATA_AT;
}

// Never writable and executable, and no mprotect: service managers forbid both.
static bool map_scratch(struct remote *remote, struct error *error)
{
    const uint64_t flags = MAP_PRIVATE | MAP_ANONYMOUS;
    struct cpu_code stub = cpu_call_stub();
    long result;
    if (!remote_syscall(remote, SYS_mmap,
                        (uint64_t[]){0, SCRATCH_SIZE, PROT_READ | PROT_WRITE, flags, -1UL, 0}, &result,
                        error))
        return false;
    if (result > 0) {
        remote->scratch = (uint64_t)result;
        uint64_t page = remote->scratch + STUB_AT;
        if (!remote_syscall(
                remote, SYS_mmap,
                (uint64_t[]){page, MACHINE_PAGE_SIZE, PROT_READ | PROT_EXEC, flags | MAP_FIXED, -1UL, 0},
                &result, error))
            return false;
    }
    if (result < 0)
        return fail(error, "it cannot map memory for our code: %s; check its limits and security policy",
                    strerror((int)-result));
    return target_write(remote->target, remote->scratch + STUB_AT, stub.bytes, stub.size) ||
           fail(error, "the kernel does not let us write code into it; use memattach run");
}

// process_vm_writev stops at a guard page, unlike /proc/PID/mem, but does not grow the main stack.
static bool write_frame(const struct remote *remote, const struct cpu_return_frame *frame)
{
    pid_t tid = remote->tracee.tid;
    struct iovec from = {(void *)frame->bytes, frame->size}, to = {(void *)frame->address, frame->size};
    return process_vm_writev(tid, &from, 1, &to, 1, 0) == (ssize_t)frame->size ||
           (tid == remote->target->pid &&
            target_write(remote->target, frame->address, frame->bytes, frame->size));
}

static bool save_thread(struct remote *remote, struct error *error)
{
    pid_t tid = remote->tracee.tid;
    AUTO_FREE struct cpu_return_frame *frame = must_calloc(1, sizeof *frame);
    if (!cpu_get_extended_state(tid, &remote->saved_state) ||
        ptrace(PTRACE_GETSIGMASK, tid, sizeof remote->saved_signal_mask, &remote->saved_signal_mask) != 0)
        return fail(error, "the state of its thread %d cannot be read", tid);
    struct cpu_registers resumed = remote->saved_registers;
    uint8_t code[32];
    if (CPU_SYSCALL_NUMBER(&resumed) == SYS_restart_syscall &&
        target_read(remote->target, CPU_PC(&resumed) - sizeof code, code, sizeof code))
        CPU_SYSCALL_NUMBER(&resumed) = (uint64_t)cpu_restarted_syscall(code, sizeof code);
    cpu_build_return_frame(frame, &resumed, &remote->saved_state, remote->saved_signal_mask,
                           remote->libc.signal_return);
    remote->frame = frame->address;
    return write_frame(remote, frame) || fail(error, "the stack of its thread %d is full; try again", tid);
}

bool remote_init_for_syscalls(struct remote *remote, const struct tracee *tracee, const struct target *target,
                              const struct libc_entries *libc, struct error *error)
{
    *remote = (struct remote){target, *libc, *tracee, tracee->registers};
    if (!save_thread(remote, error)) {
        tracee_release(&remote->tracee);
        return false;
    }
    // The registers first: from here on the frame is used, and brings the signal mask back too.
    struct cpu_registers harmless = remote->saved_registers;
    uint64_t blocked = remote->saved_signal_mask | ~fault_signals();
    cpu_prepare_syscall(&harmless, libc->syscall_and_return, remote->frame, SYS_getpid, (uint64_t[6]){0});
    remote->lost = !cpu_set_registers(tracee->tid, &harmless) ||
                   ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof blocked, &blocked) != 0;
    return true;
}

bool remote_init(struct remote *remote, const struct tracee *tracee, const struct target *target,
                 const struct libc_entries *libc, struct error *error)
{
    if (!remote_init_for_syscalls(remote, tracee, target, libc, error))
        return false;
    if (map_scratch(remote, error))
        return true;
    remote_deinit(remote);
    return false;
}

bool remote_fork(struct remote *remote, struct remote *copy, long *result, struct error *error)
{
    enum { TRIES = 4, SIGNAL_CAME = -513 }; // the kernel's ERESTARTNOINTR
    AUTO_FREE struct cpu_return_frame *last = must_calloc(1, sizeof *last);
    cpu_build_exit_frame(last, &remote->saved_registers, remote->frame, remote->libc.syscall_and_return,
                         remote->libc.signal_return);
    *copy = (struct remote){remote->target, remote->libc, .saved_registers = remote->saved_registers,
                            .frame = last->address};
    if (!write_frame(remote, last) || !tracee_catch_clones(&remote->tracee, true))
        return fail(error, "the stack of its thread %d is full", remote->tracee.tid);
    bool ran = true;
    remote->clone = 0;
    *result = SIGNAL_CAME;
    for (int try = 0; try < TRIES && ran && *result == SIGNAL_CAME; try++)
        ran = remote_syscall(remote, SYS_clone, (uint64_t[6]){CLONE_FILES, last->address}, result, error);
    tracee_catch_clones(&remote->tracee, false);
    copy->tracee.tid = remote->clone;
    if (!ran || *result < 0)
        return ran;
    return (remote->clone && tracee_wait(&copy->tracee, monotonic_us() + CALL_PATIENCE_US) > STOP_GONE &&
            tracee_die_with_us(&copy->tracee)) ||
           fail(error, "its copy was killed at once");
}

void remote_deinit(struct remote *remote)
{
    struct tracee *tracee = &remote->tracee;
    struct error ignored;
    long result;
    if (remote->scratch)
        remote_syscall(remote, SYS_munmap, (uint64_t[6]){remote->scratch, SCRATCH_SIZE}, &result, &ignored);
    // Only from this kind of stop does the kernel go on to restart the thread's own system call.
    if (!remote->lost && tracee_halt(tracee, monotonic_us() + CALL_PATIENCE_US)) {
        cpu_set_extended_state(tracee->tid, &remote->saved_state);
        ptrace(PTRACE_SETSIGMASK, tracee->tid, sizeof remote->saved_signal_mask, &remote->saved_signal_mask);
        cpu_set_registers(tracee->tid, &remote->saved_registers);
    }
    tracee_release(tracee);
}
