// What memattach needs of the processor: a stopped thread's registers.
#pragma once

#include <linux/audit.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

enum { CPU_AUDIT_ARCH = AUDIT_ARCH_X86_64 };

struct cpu_registers {
    struct user_regs_struct user;
};

bool cpu_get_registers(pid_t tid, struct cpu_registers *registers);
bool cpu_set_registers(pid_t tid, const struct cpu_registers *registers);

#define CPU_PC(registers) ((registers)->user.rip)
#define CPU_SP(registers) ((registers)->user.rsp)
#define CPU_THREAD_POINTER(registers) ((registers)->user.fs_base)
// All ones outside a system call.
#define CPU_SYSCALL_NUMBER(registers) ((registers)->user.orig_rax)
#define CPU_SYSCALL_RESULT(registers) ((registers)->user.rax)

struct syscall {
    long number;
    uint64_t arguments[6];
};

// The number is negative unless the thread is inside a system call, or on its way back from one.
struct syscall cpu_syscall(const struct cpu_registers *registers);
void cpu_set_syscall(struct cpu_registers *registers, const struct syscall *syscall);

// The kernel's own results, which a stopped thread shows for a call that will start again.
enum { ERESTARTSYS = 512, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 516 };

static inline bool is_restart_code(long result)
{
    return result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK;
}

// By DWARF's numbers, as libunwind asks for them.
bool cpu_dwarf_register(const struct cpu_registers *registers, int number, uint64_t *value);

// From the text of /proc/PID/status. A shadow stack would reject the stub's return, and the call that a
// thunk imitates.
bool cpu_has_shadow_stack(const char *status);

// Floating-point and vector registers.
struct cpu_extended_state {
    size_t size;
    uint8_t bytes[16384];
};

bool cpu_get_extended_state(pid_t tid, struct cpu_extended_state *state);
bool cpu_set_extended_state(pid_t tid, const struct cpu_extended_state *state);

struct cpu_code {
    const void *bytes;
    size_t size;
};

// libc's signal trampoline, and the distance from the return address that leads there to the
// interrupted pc.
extern const struct cpu_code cpu_signal_return;
extern const size_t cpu_signal_frame_pc_offset;
