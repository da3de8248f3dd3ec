// What memattach needs of the processor: a stopped thread's registers, and how to borrow the thread.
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

uint64_t cpu_syscall_argument(const struct cpu_registers *registers, unsigned index);
void cpu_set_syscall_arguments(struct cpu_registers *registers, const uint64_t arguments[6]);

// From the text of /proc/PID/status. A shadow stack would reject the frame below, and the call that a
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

// Both are found in libc: a system call followed by a return, and the signal trampoline.
extern const struct cpu_code cpu_syscall_and_return, cpu_signal_return;

// What rt_sigreturn needs to put a thread back exactly as it is. It belongs at `address`, below the
// red zone, and starts with the return address that leads there.
struct cpu_return_frame {
    uint64_t address;
    size_t size;
    uint8_t bytes[sizeof(struct cpu_extended_state) + 1024];
};

void cpu_build_return_frame(struct cpu_return_frame *frame, const struct cpu_registers *registers,
                            const struct cpu_extended_state *state, uint64_t signal_mask,
                            uint64_t signal_return);

// A frame below the one at `above`, through which a thread makes the exit call at `gadget`.
void cpu_build_exit_frame(struct cpu_return_frame *frame, const struct cpu_registers *registers,
                          uint64_t above, uint64_t gadget, uint64_t signal_return);

// A sleep that was stopped before goes on as restart_syscall, which fails after a sigreturn. This finds
// the call that it stands for in the code before the pc; restart_syscall itself if it is not there.
long cpu_restarted_syscall(const uint8_t *code, size_t size);

// In a signal frame, the distance from its return address to the interrupted pc.
extern const size_t cpu_signal_frame_pc_offset;

// Makes the thread run the system call at `gadget`, and then return through the frame.
void cpu_prepare_syscall(struct cpu_registers *registers, uint64_t gadget, uint64_t frame, long number,
                         const uint64_t arguments[6]);
// Where the pc is when that call ends.
uint64_t cpu_pc_after_syscall(uint64_t gadget);

// Calls a function on another stack, keeping errno. Then it makes a getpid at the gadget, whose
// first argument is the function's result.
struct cpu_code cpu_call_stub(void);

struct cpu_call {
    uint64_t stub, stack_top, errno_location, function, arguments[2];
};

void cpu_prepare_call(struct cpu_registers *registers, uint64_t gadget, uint64_t frame,
                      const struct cpu_call *call);

// A function in the stub, at this offset, whose argument points to the struct below. It makes that call
// with the mutex held, or returns CPU_NOT_LOCKED. All is one call, so the mutex is freed if memattach dies.
size_t cpu_locked_call_offset(void);

enum { CPU_NOT_LOCKED = -1 };

struct cpu_locked_call {
    uint64_t mutex, try_lock, unlock, function, arguments[2];
};
