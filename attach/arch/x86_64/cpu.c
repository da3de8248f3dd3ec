#include "cpu.h"

#include "machine.h"
#include "share/util/proc.h"

#include <cpuid.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <ucontext.h>

enum {
    FLAG_TRAP = 0x100,
    FLAG_DIRECTION = 0x400,
    SYSCALL_SIZE = 2,
    // The kernel's -ERESTARTSYS to -ERESTART_RESTARTBLOCK.
    FIRST_RESTART_CODE = -516,
    LAST_RESTART_CODE = -512,
};

// The XSAVE area.
enum {
    SOFTWARE_BYTES_AT = 464,
    FEATURES_AT = 512,
    SMALLEST_AREA = 576,
    X87_AND_SSE = 3,
    AREA_ALIGNMENT = 64
};

const struct cpu_code cpu_syscall_and_return = {"\x0f\x05\xc3", 3};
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

uint64_t cpu_syscall_argument(const struct cpu_registers *registers, unsigned index)
{
    const struct user_regs_struct *user = &registers->user;
    return (uint64_t[]){user->rdi, user->rsi, user->rdx, user->r10, user->r8, user->r9}[index];
}

void cpu_set_syscall_arguments(struct cpu_registers *registers, const uint64_t arguments[6])
{
    struct user_regs_struct *user = &registers->user;
    user->rdi = arguments[0];
    user->rsi = arguments[1];
    user->rdx = arguments[2];
    user->r10 = arguments[3];
    user->r8 = arguments[4];
    user->r9 = arguments[5];
}

bool cpu_has_shadow_stack(const char *status)
{
    return strncmp(proc_status_field(status, "x86_Thread_features"), "shstk", strlen("shstk")) == 0;
}

bool cpu_get_extended_state(pid_t tid, struct cpu_extended_state *state)
{
    struct iovec buffer = {state->bytes, sizeof state->bytes};
    bool got = ptrace(PTRACE_GETREGSET, tid, NT_X86_XSTATE, &buffer) == 0;
    state->size = buffer.iov_len;
    return got && state->size >= SMALLEST_AREA;
}

bool cpu_set_extended_state(pid_t tid, const struct cpu_extended_state *state)
{
    return ptrace(PTRACE_SETREGSET, tid, NT_X86_XSTATE, &(struct iovec){(void *)state->bytes, state->size}) ==
           0;
}

// ptrace's size counts AMX tiles, which sigreturn rejects for a thread that may not use them.
static uint32_t area_size(uint64_t features)
{
    uint32_t size = SMALLEST_AREA;
    for (unsigned feature = 2; feature < 63; feature++) {
        unsigned length = 0, offset = 0, unused;
        if (features >> feature & 1)
            __cpuid_count(0xd, feature, length, offset, unused, unused);
        size = MAXIMUM(size, offset + length);
    }
    return size;
}

static void fill_context(mcontext_t *context, const struct user_regs_struct *user)
{
    const uint64_t values[NGREG] = {
        [REG_R8] = user->r8,
        [REG_R9] = user->r9,
        [REG_R10] = user->r10,
        [REG_R11] = user->r11,
        [REG_R12] = user->r12,
        [REG_R13] = user->r13,
        [REG_R14] = user->r14,
        [REG_R15] = user->r15,
        [REG_RDI] = user->rdi,
        [REG_RSI] = user->rsi,
        [REG_RBP] = user->rbp,
        [REG_RBX] = user->rbx,
        [REG_RDX] = user->rdx,
        [REG_RAX] = user->rax,
        [REG_RCX] = user->rcx,
        [REG_RSP] = user->rsp,
        [REG_RIP] = user->rip,
        [REG_EFL] = user->eflags,
        [REG_CSGSFS] = user->cs | user->ss << 48,
    };
    memcpy(context->gregs, values, sizeof values);
    // sigreturn restarts nothing, so the frame holds the system call rewound.
    if ((int64_t)user->orig_rax >= 0 && (int64_t)user->rax >= FIRST_RESTART_CODE &&
        (int64_t)user->rax <= LAST_RESTART_CODE) {
        context->gregs[REG_RAX] = (greg_t)user->orig_rax;
        context->gregs[REG_RIP] -= SYSCALL_SIZE;
    }
}

// The kernel's frame: a return address, its shorter ucontext, and a siginfo.
enum {
    CONTEXT_SIZE = offsetof(ucontext_t, uc_sigmask) + 8,
    HEAD_SIZE = 8 + CONTEXT_SIZE + sizeof(siginfo_t)
};

// The head lies below `area`, and the frame reaches up to `end`. Without an area between them, the
// vector registers are reset.
static void start_frame(struct cpu_return_frame *frame, uint64_t area, uint64_t end,
                        const struct cpu_registers *registers, uint64_t signal_mask, uint64_t signal_return)
{
    frame->address = ROUND_DOWN(area - HEAD_SIZE, 16) - 8;
    frame->size = end - frame->address;
    memset(frame->bytes, 0, frame->size);

    // Invalid flags make sigreturn leave the alternate signal stack alone.
    ucontext_t context = {.uc_stack.ss_flags = SS_ONSTACK | SS_DISABLE,
                          .uc_mcontext.fpregs = area < end ? (fpregset_t)area : NULL};
    fill_context(&context.uc_mcontext, &registers->user);
    memcpy(&context.uc_sigmask, &signal_mask, sizeof signal_mask);
    memcpy(frame->bytes, &signal_return, sizeof signal_return);
    memcpy(frame->bytes + sizeof signal_return, &context, CONTEXT_SIZE);
}

void cpu_build_exit_frame(struct cpu_return_frame *frame, const struct cpu_registers *registers,
                          uint64_t above, uint64_t gadget, uint64_t signal_return)
{
    struct cpu_registers exiting = *registers;
    cpu_prepare_syscall(&exiting, gadget, above, SYS_exit, (uint64_t[6]){0});
    start_frame(frame, above, above, &exiting, UINT64_MAX, signal_return);
}

void cpu_build_return_frame(struct cpu_return_frame *frame, const struct cpu_registers *registers,
                            const struct cpu_extended_state *state, uint64_t signal_mask,
                            uint64_t signal_return)
{
    const uint32_t end_mark = FP_XSTATE_MAGIC2;
    uint64_t features;
    memcpy(&features, state->bytes + FEATURES_AT, sizeof features);
    uint32_t size = MINIMUM(area_size(features), (uint32_t)state->size);
    uint64_t area = ROUND_DOWN(CPU_SP(registers) - MACHINE_RED_ZONE - size - sizeof end_mark, AREA_ALIGNMENT);
    start_frame(frame, area, area + size + sizeof end_mark, registers, signal_mask, signal_return);

    // Without both marks, the kernel silently restores the x87 and SSE parts alone.
    struct _fpx_sw_bytes description = {FP_XSTATE_MAGIC1, size + sizeof end_mark, features | X87_AND_SSE,
                                        size};
    uint8_t *saved = frame->bytes + (area - frame->address);
    memcpy(saved, state->bytes, size);
    memcpy(saved + SOFTWARE_BYTES_AT, &description, sizeof description);
    memcpy(saved + size, &end_mark, sizeof end_mark);
}

long cpu_restarted_syscall(const uint8_t *code, size_t size)
{
    enum { MOVE_TO_EAX = 0xb8, MOVE_SIZE = 5 };
    for (; size >= MOVE_SIZE; size--) {
        uint32_t number;
        memcpy(&number, code + size - sizeof number, sizeof number);
        if (code[size - MOVE_SIZE] == MOVE_TO_EAX &&
            (number == SYS_nanosleep || number == SYS_clock_nanosleep || number == SYS_poll ||
             number == SYS_futex))
            return number;
    }
    return SYS_restart_syscall;
}

static void prepare_jump(struct user_regs_struct *user, uint64_t pc, uint64_t frame)
{
    user->rip = pc;
    user->rsp = frame;
    user->orig_rax = UINT64_MAX;
    user->eflags &= ~(uint64_t)(FLAG_TRAP | FLAG_DIRECTION);
}

void cpu_prepare_syscall(struct cpu_registers *registers, uint64_t gadget, uint64_t frame, long number,
                         const uint64_t arguments[6])
{
    prepare_jump(&registers->user, gadget, frame);
    registers->user.rax = (uint64_t)number;
    cpu_set_syscall_arguments(registers, arguments);
}

uint64_t cpu_pc_after_syscall(uint64_t gadget)
{
    return gadget + SYSCALL_SIZE;
}

_Static_assert(SYS_getpid == 39 && CPU_NOT_LOCKED == -1 && offsetof(struct cpu_locked_call, arguments) == 32,
               "the stub spells them out");
__asm__(".pushsection .rodata\n"
        "call_stub_start:\n"
        "    mov %rsp, %rbx\n"
        "    mov %r14, %rsp\n"
        "    push %rdi\n"
        "    push %rsi\n"
        "    call *%r13\n"
        "    mov %rax, %r13\n"
        "    mov (%r13), %ebp\n"
        "    pop %rsi\n"
        "    pop %rdi\n"
        "    call *%r12\n"
        "    mov %ebp, (%r13)\n"
        "    mov %rax, %rdi\n"
        "    mov %rbx, %rsp\n"
        "    mov $39, %eax\n"
        "    jmp *%r15\n"
        "call_stub_locked:\n"
        "    push %rbx\n"
        "    push %rbp\n"
        "    push %rax\n" // aligns the stack
        "    mov %rdi, %rbx\n"
        "    mov $-1, %rbp\n"
        "    mov (%rbx), %rdi\n"
        "    call *8(%rbx)\n"
        "    test %eax, %eax\n"
        "    jnz 1f\n"
        "    mov 32(%rbx), %rdi\n"
        "    mov 40(%rbx), %rsi\n"
        "    call *24(%rbx)\n"
        "    mov %rax, %rbp\n"
        "    mov (%rbx), %rdi\n"
        "    call *16(%rbx)\n"
        "1:  mov %rbp, %rax\n"
        "    pop %rcx\n"
        "    pop %rbp\n"
        "    pop %rbx\n"
        "    ret\n"
        "call_stub_end:\n"
        ".popsection\n");

extern const char call_stub_start[] __attribute__((visibility("hidden")));
extern const char call_stub_locked[] __attribute__((visibility("hidden")));
extern const char call_stub_end[] __attribute__((visibility("hidden")));

struct cpu_code cpu_call_stub(void)
{
    return (struct cpu_code){call_stub_start, (uintptr_t)call_stub_end - (uintptr_t)call_stub_start};
}

size_t cpu_locked_call_offset(void)
{
    return (uintptr_t)call_stub_locked - (uintptr_t)call_stub_start;
}

void cpu_prepare_call(struct cpu_registers *registers, uint64_t gadget, uint64_t frame,
                      const struct cpu_call *call)
{
    struct user_regs_struct *user = &registers->user;
    prepare_jump(user, call->stub, frame);
    user->rdi = call->arguments[0];
    user->rsi = call->arguments[1];
    user->r12 = call->function;
    user->r13 = call->errno_location;
    user->r14 = call->stack_top;
    user->r15 = gadget;
}
