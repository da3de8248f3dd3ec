#include "stub_code.h"

#include "machine.h"
#include "share/util/compiler.h"

#include <cpuid.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { FLAG_TRAP = 0x100, FLAG_DIRECTION = 0x400, SYSCALL_SIZE = 2 };

// These describe the XSAVE area.
enum { FEATURES_AT = 512, SMALLEST_AREA = 576, AREA_ALIGNMENT = 64, UP_TO_AVX_512 = 0xff };

// A borrowed thread's frame consists of this head, the XSAVE area and the registers, which end at the red
// zone.
struct frame_head {
    struct stub_cleanup cleanup;
    uint64_t area, features, registers;
};

struct frame_registers {
    uint64_t signal_mask, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax, flags, pc;
};

struct remainder_frame {
    uint64_t returns[2]; // popped on the way back from each step
    uint64_t signal_return;
    uint8_t context[offsetof(ucontext_t, uc_mcontext.gregs[REG_EFL])];
    uint64_t syscall, pop_and_return;
    struct stub_remainder remainder;
    struct syscall original;
    uint64_t flags, pc, sp;
};

_Static_assert(SYS_poll == 7 && SYS_munmap == 11 && SYS_rt_sigprocmask == 14 && SYS_getpid == 39 &&
                   SYS_exit == 60 && SYS_gettid == 186 && SYS_tgkill == 234 && STUB_NOT_LOCKED == 1 &&
                   MACHINE_RED_ZONE == 128 && offsetof(struct stub_locked_call, arguments) == 32 &&
                   offsetof(struct frame_head, area) == 32,
               "the code spells them out");
_Static_assert(offsetof(struct stub_step, expected) == 56 && sizeof(struct stub_step) == 104 &&
                   offsetof(struct stub_step, kind) == 97 && STEP_PEEK == 2 && MSG_CTRUNC == 8 &&
                   offsetof(struct msghdr, msg_iov) == 16 && offsetof(struct msghdr, msg_controllen) == 40 &&
                   offsetof(struct msghdr, msg_flags) == 48 &&
                   offsetof(struct stub_remainder, file.revents) == 22 &&
                   offsetof(struct remainder_frame, syscall) == 200 &&
                   offsetof(struct remainder_frame, remainder) == 216 &&
                   offsetof(struct remainder_frame, original.arguments) == 304,
               "the code spells them out");
__asm__(".pushsection .rodata\n"
        "stub_start:\n"
        "stub_call:\n"
        "    mov %rsp, %rbx\n"
        "    mov %r14, %rsp\n"
        "    push %rdi\n"
        "    push %rsi\n"
        "    push %rdx\n"
        "    push %rcx\n"
        "    push %r8\n"
        "    push %r9\n"
        "    call *%r13\n"
        "    mov %rax, %r13\n"
        "    mov (%r13), %ebp\n"
        "    pop %r9\n"
        "    pop %r8\n"
        "    pop %rcx\n"
        "    pop %rdx\n"
        "    pop %rsi\n"
        "    pop %rdi\n"
        "    call *%r12\n"
        "    mov %ebp, (%r13)\n"
        "    mov %rax, %r12\n"
        "    mov %rbx, %rsp\n"
        "    mov $39, %eax\n"
        "    syscall\n"
        "    mov %r15d, %edx\n"
        "    test %edx, %edx\n"
        "    jz stub_cleanup\n"
        "    mov %eax, %edi\n"
        "    mov $186, %eax\n"
        "    syscall\n"
        "    mov %eax, %esi\n"
        "    mov $234, %eax\n"
        "stub_syscall:\n"
        "    syscall\n"
        "    jmp stub_cleanup\n"
        "stub_clone:\n"
        "    syscall\n"
        "    test %rax, %rax\n"
        "    jnz stub_cleanup\n"
        "    xor %edi, %edi\n"
        "    mov $60, %al\n"
        "    syscall\n"
        "stub_mmap:\n"
        "    syscall\n"
        "    test %rax, %rax\n"
        "    js stub_cleanup\n"
        "    mov %rax, 16(%rsp)\n"
        "stub_cleanup:\n"
        "    mov (%rsp), %rcx\n"
        "    jrcxz 1f\n"
        "    push 8(%rsp)\n"
        "    pop (%rcx)\n"
        "1:  mov 16(%rsp), %rdi\n"
        "    test %rdi, %rdi\n"
        "    jz 1f\n"
        "    mov 24(%rsp), %esi\n"
        "    mov $11, %eax\n"
        "    syscall\n"
        "1:  mov 32(%rsp), %rcx\n"
        "    mov 40(%rsp), %eax\n"
        "    xor %edx, %edx\n"
        "    test %eax, %eax\n"
        "    jnz 1f\n"
        "    fxrstor64 (%rcx)\n"
        "    jmp 2f\n"
        "1:  xrstor64 (%rcx)\n"
        "2:  mov 48(%rsp), %rsp\n"
        "    mov %rsp, %rsi\n"
        "    lea 2(%rdx), %edi\n" // SIG_SETMASK
        "    lea 8(%rdx), %r10d\n"
        "    lea 14(%rdx), %eax\n"
        "    syscall\n"
        "    .irp name, rax, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax\n"
        "    pop %\\name\n"
        "    .endr\n"
        "    popfq\n"
        "    ret $128\n"

        "stub_locked:\n"
        "    push %rbx\n"
        "    push %rbp\n"
        "    push %rax\n" // aligns the stack
        "    mov %rdi, %rbx\n"
        "    mov $1, %ebp\n"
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

        "1:  mov 64(%r11), %rax\n"
        "    mov %rax, 200(%rsp)\n"
        "    xor %eax, %eax\n"
        "    mov 222(%rsp), %cx\n"
        "    test %cx, 224(%rsp)\n"
        "    jnz 3f\n"
        "stub_next_step:\n"
        "    add $104, %r11\n"
        "    mov %r11, 208(%rsp)\n"
        "    mov (%r11), %rax\n"
        "    mov 8(%r11), %rdi\n"
        "    mov 16(%r11), %rsi\n"
        "    mov 24(%r11), %rdx\n"
        "    mov 32(%r11), %r10\n"
        "    mov 40(%r11), %r8\n"
        "    mov 48(%r11), %r9\n"
        "    lea stub_after_step(%rip), %rcx\n"
        "    push %rcx\n"
        "    push 200(%rsp)\n"
        "    jmp *200(%rsp)\n"
        "stub_step:\n"
        "    syscall\n"
        "    ret\n"
        "stub_after_step:\n"
        "    mov 208(%rsp), %r11\n"
        "    test %rax, %rax\n"
        "    jle 2f\n"
        "    cmpb $1, 97(%r11)\n"
        "    je stub_next_step\n"
        "    ja stub_after_peek_or_consume\n"
        "2:  mov 80(%r11), %rcx\n"
        "    jrcxz 2f\n"
        "    test %rax, %rax\n"
        "    js 3f\n"
        "    add %eax, (%rcx)\n"
        "2:  cmp 56(%r11), %rax\n"
        "    je 1b\n"
        "    test %rcx, %rcx\n"
        "    cmovnz 72(%r11), %rax\n"
        "    test %rax, %rax\n"
        "    cmovz 72(%r11), %rax\n"
        "3:  mov 88(%r11), %rcx\n"
        "    jrcxz 3f\n"
        "    test %rax, %rax\n"
        "    jle 3f\n"
        "    mov 40(%rsi), %rdx\n"
        "    mov %rdx, 40(%rcx)\n"
        "    mov 48(%rsi), %edx\n"
        "    mov %edx, 48(%rcx)\n"
        "3:\n"
        "stub_return_sum:\n"
        "    mov 200(%rsp), %rcx\n"
        "    jrcxz 4f\n"
        "    add %rcx, %rax\n"
        "    cmp %rcx, %rax\n"
        "    cmovl %rcx, %rax\n"
        "4:  add $288, %rsp\n"
        "    .irp name, rdi, rsi, rdx, r10, r8, r9\n"
        "    pop %\\name\n"
        "    .endr\n"
        // As after any system call, r11 has the flags and rcx the pc.
        "    mov (%rsp), %r11\n"
        "    popfq\n"
        "    pop %rcx\n"
        "    pop %rsp\n"
        "    jmp *%rcx\n"

        "stub_after_peek_or_consume:\n"
        "    cmpb $2, 97(%r11)\n"
        "    ja 1f\n"
        "    testb $8, 48(%rsi)\n"
        "    jnz 3f\n"
        "    mov 16(%rsi), %rcx\n"
        "    mov (%rcx), %rcx\n"
        "    mov %rcx, 120(%r11)\n" // the next step's buffer and length
        "    mov %rax, 128(%r11)\n"
        "    jmp stub_next_step\n"
        "1:  add %rax, 200(%rsp)\n"
        "    mov 200(%rsp), %rcx\n"
        "    cmp 64(%r11), %rcx\n"
        "    jge 3f\n"
        "    sub $312, %r11\n"
        "    mov 224(%r11), %rcx\n" // the peek's msghdr, and then its cursor
        "    mov 16(%rcx), %rcx\n"
        "    add %rax, (%rcx)\n"
        "    sub %rax, 8(%rcx)\n"
        "2:  cmpq $0, 8(%rcx)\n"
        "    jne stub_next_step\n"
        "    mov 16(%rcx), %rsi\n"
        "    mov %rcx, %rdi\n"
        "    movsq\n"
        "    movsq\n"
        "    mov %rsi, (%rdi)\n"
        "    jmp 2b\n"
        "3:  xor %eax, %eax\n"
        "    jmp stub_return_sum\n"
        "stub_end:\n"

        "stub_delay_start:\n"
        "    mov %fs:0, %rax\n"
        "    cmp stub_delay_end+8(%rip), %rax\n"
        "    je 1f\n"
        "    rdtsc\n"
        "    shl $32, %rdx\n"
        "    or %rdx, %rax\n"
        "    cmp stub_delay_end(%rip), %rax\n"
        "    jae 1f\n"
        "    push %rdi\n"
        "    push %rsi\n"
        "    xor %edi, %edi\n"
        "    xor %esi, %esi\n"
        "    lea 1(%rsi), %edx\n"
        "    lea 7(%rsi), %eax\n" // poll(NULL, 0, 1)
        "    syscall\n"
        "    pop %rsi\n"
        "    pop %rdi\n"
        "    jmp stub_delay_start\n"
        "1:  jmp *%r8\n"
        "stub_delay_end:\n"
        ".popsection\n");

#define LABEL(name) extern const char name##_label[] __asm__(#name) __attribute__((visibility("hidden")))
LABEL(stub_start);
LABEL(stub_call);
LABEL(stub_syscall);
LABEL(stub_clone);
LABEL(stub_mmap);
LABEL(stub_cleanup);
LABEL(stub_locked);
LABEL(stub_step);
LABEL(stub_after_step);
LABEL(stub_end);
LABEL(stub_delay_start);
LABEL(stub_delay_end);

const size_t stub_remainder_body_at = sizeof(struct remainder_frame);
const struct cpu_code stub_syscall_and_return = {"\x0f\x05\xc3", 3}, stub_pop_and_return = {"\x5b\xc3", 2};

static uint64_t address_of(uint64_t stub, const char *label)
{
    return stub + ((uintptr_t)label - (uintptr_t)stub_start_label);
}

struct cpu_code stub_code(void)
{
    return (struct cpu_code){stub_start_label, address_of(0, stub_end_label)};
}

struct cpu_code stub_delay_code(void)
{
    return (struct cpu_code){stub_delay_start_label,
                             (uintptr_t)stub_delay_end_label - (uintptr_t)stub_delay_start_label};
}

// Returns the size of the XSAVE area for these features. The size that ptrace reports includes AMX tiles,
// which few threads use. The answers of cpuid are cached, because it is slow in a virtual machine.
static uint32_t area_size(uint64_t features)
{
    static uint32_t ends[64];
    uint32_t size = SMALLEST_AREA;
    for (unsigned feature = 2; feature < 63; feature++) {
        unsigned length = 0, offset = 0, unused;
        if (features >> feature & 1 && !ends[feature]) {
            __cpuid_count(0xd, feature, length, offset, unused, unused);
            ends[feature] = offset + length;
        }
        size = MAXIMUM(size, features >> feature & 1 ? ends[feature] : 0);
    }
    return size;
}

uint64_t stub_saved_pc_address(const struct cpu_registers *registers)
{
    return CPU_SP(registers) - MACHINE_RED_ZONE - sizeof(uint64_t);
}

void stub_build_frame(struct stack_frame *frame, const struct cpu_registers *registers,
                      const struct cpu_extended_state *state, uint64_t signal_mask)
{
    const struct user_regs_struct *user = &registers->user;
    struct frame_registers saved = {signal_mask, user->r15, user->r14, user->r13, user->r12,    user->r11,
                                    user->r10,   user->r9,  user->r8,  user->rdi, user->rsi,    user->rbp,
                                    user->rbx,   user->rdx, user->rcx, user->rax, user->eflags, user->rip};
    // The kernel will not restart the call when the stub restores this frame, so the frame holds the call
    // already rewound.
    if (cpu_syscall(registers).number >= 0 && is_restart_code((long)user->rax)) {
        saved.rax = (long)user->rax == -ERESTART_RESTARTBLOCK ? SYS_restart_syscall : user->orig_rax;
        saved.pc -= SYSCALL_SIZE;
    }
    struct frame_head head = {.registers = user->rsp - MACHINE_RED_ZONE - sizeof saved};
    // Without XSAVE the area ends before the features, and the stub takes 0 to mean that.
    bool has_xsave = state->size > FEATURES_AT;
    if (has_xsave)
        memcpy(&head.features, state->bytes + FEATURES_AT, sizeof head.features);
    uint32_t size = MINIMUM(area_size(head.features), (uint32_t)state->size);
    head.area = ROUND_DOWN(head.registers - size, AREA_ALIGNMENT);
    // Registers in their initial state are left out of the area, but xrstor must reset them too.
    head.features |= has_xsave ? UP_TO_AVX_512 : 0;
    frame->address = head.area - STUB_SPARE_AT - STUB_SPARE_SIZE;
    frame->size = head.registers + sizeof saved - frame->address;
    memset(frame->bytes, 0, frame->size);
    memcpy(frame->bytes, &head, sizeof head);
    memcpy(frame->bytes + (head.area - frame->address), state->bytes, size);
    memcpy(frame->bytes + frame->size - sizeof saved, &saved, sizeof saved);
}

static void prepare_jump(struct user_regs_struct *user, uint64_t pc, uint64_t frame)
{
    user->rip = pc;
    user->rsp = frame;
    user->orig_rax = UINT64_MAX;
    user->eflags &= ~(uint64_t)(FLAG_TRAP | FLAG_DIRECTION);
}

void stub_prepare_syscall(struct cpu_registers *registers, uint64_t stub, enum stub_entry entry,
                          uint64_t frame, const struct syscall *syscall)
{
    static const char *const labels[] = {[STUB_SYSCALL] = stub_syscall_label,
                                         [STUB_MMAP] = stub_mmap_label,
                                         [STUB_CLONE] = stub_clone_label,
                                         [STUB_CLEANUP] = stub_cleanup_label};
    cpu_set_syscall(registers, syscall);
    registers->user.rax = (uint64_t)syscall->number;
    prepare_jump(&registers->user, address_of(stub, labels[entry]), frame);
}

void stub_prepare_call(struct cpu_registers *registers, uint64_t stub, uint64_t frame,
                       const struct stub_call *call)
{
    struct user_regs_struct *user = &registers->user;
    prepare_jump(user, address_of(stub, stub_call_label), frame);
    user->rdi = call->arguments[0];
    user->rsi = call->arguments[1];
    user->rdx = call->arguments[2];
    user->rcx = call->arguments[3];
    user->r8 = call->arguments[4];
    user->r9 = call->arguments[5];
    user->r12 = call->function;
    user->r13 = call->errno_location;
    user->r14 = call->stack_top;
    user->r15 = (uint64_t)call->signal;
}

bool stub_has_signalled(const struct cpu_registers *registers, uint64_t stub)
{
    return CPU_PC(registers) == address_of(stub, stub_syscall_label) + SYSCALL_SIZE;
}

long stub_call_result(const struct cpu_registers *registers)
{
    return (long)registers->user.r12;
}

uint64_t stub_locked_call_function(uint64_t stub)
{
    return address_of(stub, stub_locked_label);
}

uint64_t stub_remainder_address(const struct cpu_registers *program, size_t body_size)
{
    return ROUND_DOWN(CPU_SP(program) - MACHINE_RED_ZONE - sizeof(struct remainder_frame) - body_size, 16);
}

struct syscall stub_poll_call(uint64_t frame, uint64_t timeout_ms)
{
    return (struct syscall){SYS_poll,
                            {frame + offsetof(struct remainder_frame, remainder.file), 1, timeout_ms}};
}

static void fill_context(struct remainder_frame *frame, const struct user_regs_struct *user)
{
    const uint64_t values[] = {user->r8,  user->r9,  user->r10, user->r11, user->r12, user->r13,
                               user->r14, user->r15, user->rdi, user->rsi, user->rbp, user->rbx,
                               user->rdx, user->rax, user->rcx, user->rsp, user->rip};
    _Static_assert(sizeof values == REG_EFL * sizeof(greg_t), "those of a signal frame, in its order");
    memcpy(frame->context + offsetof(ucontext_t, uc_mcontext.gregs), values, sizeof values);
}

void stub_prepare_remainder(struct cpu_registers *registers, struct stack_frame *frame, uint64_t stub,
                            const struct stub_path *path, const struct stub_remainder *remainder,
                            const void *body, size_t body_size)
{
    struct user_regs_struct *user = &registers->user;
    uint64_t own = address_of(stub, stub_step_label);
    struct stub_path places = path->syscall ? *path : (struct stub_path){own, own + SYSCALL_SIZE};
    struct remainder_frame head = {{places.pop_and_return, address_of(stub, stub_after_step_label)},
                                   places.signal_return,
                                   .syscall = places.syscall,
                                   places.pop_and_return,
                                   *remainder,
                                   cpu_syscall(registers),
                                   user->eflags,
                                   user->rip,
                                   user->rsp};
    struct stub_step first;
    fill_context(&head, user);
    frame->address = stub_remainder_address(registers, body_size);
    frame->size = sizeof head + body_size;
    memcpy(frame->bytes, &head, sizeof head);
    memcpy(frame->bytes + sizeof head, body, body_size);
    memcpy(&first, frame->bytes + (remainder->step - frame->address), sizeof first);
    cpu_set_syscall(registers, &first.syscall);
    user->rip = user->rcx = places.syscall + SYSCALL_SIZE;
    user->rsp = frame->address;
    user->rax = (uint64_t)-ERESTARTNOHAND;
}

bool stub_read_remainder(struct cpu_registers *registers, uint64_t stub, const uint8_t *stack,
                         struct stub_remainder *remainder)
{
    struct remainder_frame frame;
    memcpy(&frame, stack, sizeof frame);
    if (frame.returns[0] != frame.pop_and_return ||
        frame.returns[1] != address_of(stub, stub_after_step_label) ||
        frame.syscall + SYSCALL_SIZE != CPU_PC(registers))
        return false;
    *remainder = frame.remainder;
    cpu_set_syscall(registers, &frame.original);
    registers->user.rip = registers->user.rcx = frame.pc;
    registers->user.rsp = frame.sp;
    return true;
}
