// The stub is the machine code that memattach runs inside a program. This module provides that code, and
// builds the stack frames that it uses. Each routine ends by returning the thread to the program, so none
// depends on memattach staying alive.
#pragma once

#include "cpu.h"

#include <poll.h>
#include <sys/uio.h>

// Returns the stub, which is position-independent. In the functions below, `stub` is its address in the
// program.
struct cpu_code stub_code(void);

// A stack frame holds bytes that are to be written below a thread's red zone.
struct stack_frame {
    uint64_t address;
    size_t size;
    uint8_t bytes[sizeof(struct cpu_extended_state) + 512];
};

// The first group of routines serves a borrowed thread.

// A borrowed thread's frame starts with this structure, which says what to undo before the thread returns to
// the program.
struct stub_cleanup {
    uint64_t word, value; // `value` is stored at the address `word`, unless that is 0
    uint64_t mapping, mapping_size; // this range is unmapped, unless `mapping` is 0
};

// This part of the frame is free for a system call's arguments.
enum { STUB_SPARE_AT = 64, STUB_SPARE_SIZE = 64 };

// Builds a frame with the thread's whole state, which the stub restores. rt_sigreturn could restore it too,
// but would make a sleep fail with EINTR.
void stub_build_frame(struct stack_frame *frame, const struct cpu_registers *registers,
                      const struct cpu_extended_state *state, uint64_t signal_mask);
// Returns the address of the saved pc in the frame of a thread with these registers.
uint64_t stub_saved_pc_address(const struct cpu_registers *registers);

// Each entry point makes its system call with the stack pointer at `frame`.
enum stub_entry {
    STUB_SYSCALL,
    STUB_MMAP, // stores its result in the stub_cleanup
    STUB_CLONE, // makes the thread exit if the result is 0
    STUB_CLEANUP, // undoes the stub_cleanup; its system call is the munmap
};

void stub_prepare_syscall(struct cpu_registers *registers, uint64_t stub, enum stub_entry entry,
                          uint64_t frame, const struct syscall *syscall);

enum { STUB_CALL_ARGUMENTS = 6 };

// The stub calls `function` on another stack and preserves errno. It then calls getpid, and sends `signal` to
// its own thread unless that is 0.
struct stub_call {
    uint64_t stack_top, errno_location, function, arguments[STUB_CALL_ARGUMENTS];
    int signal;
};

void stub_prepare_call(struct cpu_registers *registers, uint64_t stub, uint64_t frame,
                       const struct stub_call *call);
bool stub_has_signalled(const struct cpu_registers *registers, uint64_t stub);
long stub_call_result(const struct cpu_registers *registers);

// Returns the address of a routine whose argument points to a stub_locked_call. The routine makes that call
// with the mutex held, or returns STUB_NOT_LOCKED if the mutex is taken.
uint64_t stub_locked_call_function(uint64_t stub);

// This value is neither an address nor a negative errno.
enum { STUB_NOT_LOCKED = 1 };

struct stub_locked_call {
    uint64_t mutex, try_lock, unlock, function, arguments[2];
};

// The second group finishes a system call that a stop has interrupted. The work that is left is called the
// remainder.

// The last three kinds come in a row, and repeat until `done` reaches the third's `done_if_expected` or a
// peek finds control messages in the queue that do not fit. They are a ppoll, a recvmsg into a stub_cursor,
// and a recvfrom of the same bytes.
enum stub_step_kind { STEP_PLAIN, STEP_WAIT, STEP_PEEK, STEP_CONSUME };

struct stub_cursor {
    struct iovec part;
    uint64_t next; // the address of the iovec that follows
};

// A remainder is a list of steps. The thread makes their calls in turn, as long as each returns `expected`.
// The program then gets `done` plus the last result, or the last call's error if `done` is 0.
struct stub_step {
    struct syscall syscall;
    int64_t expected, done_if_expected;
    int64_t if_zero; // replaces a result of 0
    // If this address is not 0, the call's byte count is added to the 32-bit word there instead of to the
    // result.
    uint64_t message_length;
    // If this address is not 0, the call is a recvmsg, and its msg_controllen and msg_flags are copied to the
    // msghdr there.
    uint64_t program_header;
    bool moves_data; // only memattach reads this
    uint8_t kind;
};

// These are addresses of code in libc, or all 0. A step makes its call at `syscall`, returns to the ret
// instruction at `pop_and_return`, and from there returns to the stub. An unwinder looks one byte before a
// return address, and so sees the pop. It therefore skips the stub's address, and finds `signal_return` and a
// signal frame with the program's registers.
struct stub_path {
    uint64_t syscall, pop_and_return, signal_return;
};

extern const struct cpu_code stub_syscall_and_return, stub_pop_and_return;

struct stub_remainder {
    int64_t done;
    uint64_t step; // the address of the current step
    struct pollfd file;
    uint64_t last_events; // if a poll of `file` reports one of these, no further step is made
    // memattach reads these if it stops the thread again.
    uint64_t deadline_us, control_size, settings[4];
};

// The steps and their data come last in a frame, at this offset.
extern const size_t stub_remainder_body_at;

// Returns a call that polls the `file` of the remainder whose frame is at that address.
struct syscall stub_poll_call(uint64_t frame, uint64_t timeout_ms);

// Returns the address that the frame will have in a thread with these registers.
uint64_t stub_remainder_address(const struct cpu_registers *program, size_t body_size);

// Builds the frame, and changes the program's registers so that the thread seems to have been interrupted in
// the first step. The kernel therefore still fails that step with EINTR if a signal handler runs.
void stub_prepare_remainder(struct cpu_registers *registers, struct stack_frame *frame, uint64_t stub,
                            const struct stub_path *path, const struct stub_remainder *remainder,
                            const void *body, size_t body_size);

// Tests whether a thread's system call is a step of a remainder. If so, it changes the registers back to the
// program's, except for the call's result. `stack` holds the stub_remainder_body_at bytes at the thread's
// stack pointer.
bool stub_read_remainder(struct cpu_registers *registers, uint64_t stub, const uint8_t *stack,
                         struct stub_remainder *remainder);

// The last routine delays the callers of a function.

// Returns a hook for a function with at most two arguments. A stub_delay must follow the code in memory. The
// hook makes every thread but the exempt one sleep until that time.
struct cpu_code stub_delay_code(void);

struct stub_delay {
    uint64_t until; // a value of machine_counter
    uint64_t exempt; // a thread pointer
};

// This many ticks of machine_counter take about a second.
static const uint64_t STUB_LONGEST_DELAY = (uint64_t)1 << 31;
