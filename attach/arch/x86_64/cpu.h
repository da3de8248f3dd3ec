// Reads and writes the registers of a stopped thread, and hides their layout from the rest of memattach.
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
// The number is all ones outside a system call.
#define CPU_SYSCALL_NUMBER(registers) ((registers)->user.orig_rax)
#define CPU_SYSCALL_RESULT(registers) ((registers)->user.rax)

struct syscall {
    long number;
    uint64_t arguments[6];
};

// Returns the thread's system call. Its number is negative unless the thread is inside a call or returning
// from one.
struct syscall cpu_syscall(const struct cpu_registers *registers);
void cpu_set_syscall(struct cpu_registers *registers, const struct syscall *syscall);

// Returns the address of the path if the call is one that a loader uses to open a file, and otherwise 0.
uint64_t cpu_opened_path(const struct syscall *syscall);

// A stopped thread shows one of these kernel-internal errors when its system call is going to be restarted.
enum { ERESTARTSYS = 512, ERESTARTNOINTR, ERESTARTNOHAND, ERESTART_RESTARTBLOCK = 516 };

static inline bool is_restart_code(long result)
{
    return result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK;
}

// Reads a register by its DWARF number, for libunwind.
bool cpu_dwarf_register(const struct cpu_registers *registers, int number, uint64_t *value);

// Changes the registers to those after a return from a function that has no frame.
static inline void cpu_return_from_leaf(struct cpu_registers *registers, uint64_t top_of_stack)
{
    CPU_PC(registers) = top_of_stack;
    CPU_SP(registers) += sizeof top_of_stack;
}

// Checks the text of /proc/PID/status for a shadow stack, which would reject the stub's return and the call
// that a thunk imitates.
bool cpu_has_shadow_stack(const char *status);

// The extended state holds the floating-point and vector registers.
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

// These are the code of libc's signal trampoline, and the offset in a signal frame from the return address to
// the interrupted pc.
extern const struct cpu_code cpu_signal_return;
extern const size_t cpu_signal_frame_pc_offset;
