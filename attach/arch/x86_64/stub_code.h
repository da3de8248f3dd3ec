// The few routines that memattach runs inside a program, and the frames that they take from the stack.
// Each ends by giving the thread back to the program, so none depends on memattach staying alive.
#pragma once

#include "cpu.h"

#include <poll.h>

// Position-independent. Below, `stub` is where it lies in the program.
struct cpu_code stub_code(void);

// What to write below a thread's red zone.
struct stack_frame {
    uint64_t address;
    size_t size;
    uint8_t bytes[sizeof(struct cpu_extended_state) + 512];
};

// Borrowing a thread.

// The start of a borrowed thread's frame, which says what to undo before the thread goes back.
struct stub_cleanup {
    uint64_t word, value; // unless the first is 0, the word there gets the value
    uint64_t mapping, mapping_size; // likewise, these are unmapped
};

// Room in that frame for data.
enum { STUB_SPARE_AT = 64, STUB_SPARE_SIZE = 64 };

// Holds the thread's whole state. rt_sigreturn could restore that too, but makes a sleep fail with EINTR.
void stub_build_frame(struct stack_frame *frame, const struct cpu_registers *registers,
                      const struct cpu_extended_state *state, uint64_t signal_mask);
// Where in that frame the pc is, for a thread with these registers.
uint64_t stub_saved_pc_address(const struct cpu_registers *registers);

// The thread stands at `frame` whenever one of these makes its system call.
enum stub_entry {
    STUB_SYSCALL,
    STUB_MMAP, // stores its result in the stub_cleanup
    STUB_CLONE, // where the result is 0, the thread exits
    STUB_CLEANUP, // its call is the munmap
};

void stub_prepare_syscall(struct cpu_registers *registers, uint64_t stub, enum stub_entry entry,
                          uint64_t frame, const struct syscall *syscall);

// Calls a function on another stack, keeping errno. Then it makes a getpid, and sends itself the signal
// unless that is 0.
struct stub_call {
    uint64_t stack_top, errno_location, function, arguments[2];
    int signal;
};

void stub_prepare_call(struct cpu_registers *registers, uint64_t stub, uint64_t frame,
                       const struct stub_call *call);
bool stub_has_signalled(const struct cpu_registers *registers, uint64_t stub);
long stub_call_result(const struct cpu_registers *registers);

// A function whose argument points to the struct below. It makes that call with the mutex held, or returns
// STUB_NOT_LOCKED.
uint64_t stub_locked_call_function(uint64_t stub);

// Neither an address nor a negative errno.
enum { STUB_NOT_LOCKED = 1 };

struct stub_locked_call {
    uint64_t mutex, try_lock, unlock, function, arguments[2];
};

// Finishing a system call that a stop has cut.

// The thread makes these calls in turn, for as long as each gives what is expected. The program then gets
// `done` plus what the latest gave, or that call's error if `done` is 0.
struct stub_step {
    struct syscall syscall;
    int64_t expected, done_if_expected;
    int64_t if_zero; // in place of a result of 0
    // Unless 0, the call's bytes are added to the 32 bits there, and not to the result.
    uint64_t message_length;
    bool moves_data; // for memattach
};

// Places in libc, or all 0. A step is made at `syscall`, and returns to the return of `pop_and_return`, and
// from there to the stub. An unwinder looks one byte earlier, at the pop. So it skips the stub's address, and
// finds `signal_return` and a signal frame with the program's registers.
struct stub_path {
    uint64_t syscall, pop_and_return, signal_return;
};

extern const struct cpu_code stub_syscall_and_return, stub_pop_and_return;

struct stub_remainder {
    int64_t done;
    uint64_t step; // the address of the present one
    struct pollfd file;
    uint64_t last_events; // if a poll of the file finds one of these, no further step is made
    // For memattach, should it stop the thread again.
    uint64_t deadline_us, settings[4];
};

// Offsets in a frame: of the steps and their data, which come last, and of the remainder.
extern const size_t stub_remainder_body_at, stub_remainder_at;

// Where the frame will lie, for a thread with these registers.
uint64_t stub_remainder_address(const struct cpu_registers *program, size_t body_size);

// Turns the program's registers into those of a thread that was interrupted in the first step. So the kernel
// still fails that with EINTR if a handler runs.
void stub_prepare_remainder(struct cpu_registers *registers, struct stack_frame *frame, uint64_t stub,
                            const struct stub_path *path, const struct stub_remainder *remainder,
                            const void *body, size_t body_size);

// For a thread in a system call: `stack` is what lies at its stack pointer, of stub_remainder_body_at bytes.
// If the call is a step, turns its registers back into the program's, but for the call's result.
bool stub_read_remainder(struct cpu_registers *registers, uint64_t stub, const uint8_t *stack,
                         struct stub_remainder *remainder);

// Delaying a function.

// A hook for a function of at most two arguments, with a stub_delay behind it. Until that time it makes
// other threads than the exempt one sleep.
struct cpu_code stub_delay_code(void);

struct stub_delay {
    uint64_t until; // on machine_counter
    uint64_t exempt; // a thread pointer
};

// About a second.
static const uint64_t STUB_LONGEST_DELAY = (uint64_t)1 << 31;
