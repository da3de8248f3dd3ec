#include "cpu.h"

#include "machine.h"
#include "share/linux/proc.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <ucontext.h>

const struct cpu_code cpu_signal_return = {"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05", 9};
const size_t cpu_signal_frame_pc_offset = sizeof(uint64_t) + offsetof(ucontext_t, uc_mcontext.gregs[REG_RIP]);

bool cpu_get_registers(pid_t tid, struct cpu_registers *registers)
{
    return ptrace(PTRACE_GETREGS, tid, NULL, &registers->user) == 0;
}

bool cpu_set_registers(pid_t tid, const struct cpu_registers *registers)
{
    return ptrace(PTRACE_SETREGS, tid, NULL, &registers->user) == 0;
}

struct syscall cpu_syscall(const struct cpu_registers *registers)
{
    const struct user_regs_struct *user = &registers->user;
    // The syscall instruction leaves the pc in rcx. Without that test, a thread at the entry of a signal
    // handler would seem to be in its previous call, which orig_rax still names.
    return (struct syscall){user->rcx == user->rip ? (long)user->orig_rax : -1,
                            {user->rdi, user->rsi, user->rdx, user->r10, user->r8, user->r9}};
}

void cpu_set_syscall(struct cpu_registers *registers, const struct syscall *syscall)
{
    struct user_regs_struct *user = &registers->user;
    user->orig_rax = (uint64_t)syscall->number;
    user->rdi = syscall->arguments[0];
    user->rsi = syscall->arguments[1];
    user->rdx = syscall->arguments[2];
    user->r10 = syscall->arguments[3];
    user->r8 = syscall->arguments[4];
    user->r9 = syscall->arguments[5];
}

uint64_t cpu_opened_path(const struct syscall *syscall)
{
    return syscall->number == SYS_open     ? syscall->arguments[0]
           : syscall->number == SYS_openat ? syscall->arguments[1]
                                           : 0;
}

bool cpu_dwarf_register(const struct cpu_registers *registers, int number, uint64_t *value)
{
    const struct user_regs_struct *user = &registers->user;
    const uint64_t values[] = {user->rax, user->rdx, user->rcx, user->rbx, user->rsi, user->rdi,
                               user->rbp, user->rsp, user->r8,  user->r9,  user->r10, user->r11,
                               user->r12, user->r13, user->r14, user->r15, user->rip};
    if (number < 0 || (size_t)number >= LENGTH(values))
        return false;
    *value = values[number];
    return true;
}

bool cpu_has_shadow_stack(const char *status)
{
    return strncmp(proc_status_field(status, "x86_Thread_features"), "shstk", strlen("shstk")) == 0;
}

bool cpu_get_extended_state(pid_t tid, struct cpu_extended_state *state)
{
    struct iovec buffer = {state->bytes, sizeof state->bytes};
    bool got = ptrace(PTRACE_GETREGSET, tid, NT_X86_XSTATE, &buffer) == 0;
    // Some virtual machines offer no XSAVE by default.
    if (!got && errno == ENODEV) {
        state->size = sizeof(struct user_fpregs_struct);
        return ptrace(PTRACE_GETFPREGS, tid, NULL, state->bytes) == 0;
    }
    state->size = buffer.iov_len;
    return got && state->size >= sizeof(struct _xstate) - sizeof(struct _ymmh_state);
}

bool cpu_set_extended_state(pid_t tid, const struct cpu_extended_state *state)
{
    if (state->size == sizeof(struct user_fpregs_struct))
        return ptrace(PTRACE_SETFPREGS, tid, NULL, state->bytes) == 0;
    return ptrace(PTRACE_SETREGSET, tid, NT_X86_XSTATE, &(struct iovec){(void *)state->bytes, state->size}) ==
           0;
}
