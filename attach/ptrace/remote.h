// Borrows a stopped thread to make system calls and function calls in the program.
//
// Before any register changes, a frame with the thread's whole state goes on its stack, and every routine
// that it runs for us ends by restoring that frame. Normally the tracer takes over just before that. If the
// tracer dies instead, the thread finishes the call and restores itself.
#pragma once

#include "attach/ptrace/tracing.h"
#include "stub_code.h"

struct remote {
    struct tracing *tracing;
    const struct target *target;
    struct tracee *tracee;
    uint64_t errno_location; // the address of __errno_location
    struct cpu_registers saved_registers;
    struct cpu_extended_state saved_state;
    uint64_t saved_signal_mask, frame;
    uint64_t scratch; // a stack and room for arguments; mapped when first needed
    struct stub_cleanup cleanup;
    int end_signal; // announces a function's return, which saves two stops for each system call
    // While `path` is not 0, opening the name stored at that address returns a duplicate of `fd`.
    struct {
        uint64_t path;
        int fd;
    } redirect;
    pid_t clone; // the last process that the thread cloned for us
    bool is_copy;
    bool lost; // the thread is gone, or still inside a call
};

// Takes over the stopped `tracee`.
bool remote_init(struct remote *remote, struct tracing *tracing, struct tracee *tracee, struct error *error);
// Restores the thread, and leaves it stopped. Returns false if the thread is lost.
bool remote_deinit(struct remote *remote);

// Maps the scratch memory. The functions below do this themselves when they need it.
bool remote_map_scratch(struct remote *remote, struct error *error);

// `result` is a negative errno if the system call itself fails.
bool remote_syscall(struct remote *remote, long number, const uint64_t arguments[6], long *result,
                    struct error *error);
bool remote_call(struct remote *remote, uint64_t function, uint64_t first, uint64_t second, long *result,
                 struct error *error);
bool remote_call_with(struct remote *remote, uint64_t function, const uint64_t arguments[STUB_CALL_ARGUMENTS],
                      long *result, struct error *error);
// `result` is STUB_NOT_LOCKED if another thread holds the mutex.
bool remote_call_locked(struct remote *remote, const struct stub_locked_call *call, long *result,
                        struct error *error);

// Makes a copy-on-write copy of the program, which shares its descriptors and sends no SIGCHLD. `result` is
// the copy's id as the program sees it. `copy` can make system calls, and must be killed instead of released.
// If the tracer dies first, the copy exits without running any of the program's code.
bool remote_fork(struct remote *remote, struct remote *copy, struct tracee *copys_thread, long *result,
                 struct error *error);

// Makes the thread resume at another pc, even if the tracer dies. The thread must not have been in a system
// call.
void remote_move(struct remote *remote, uint64_t pc);

// Zeroes a word until the thread is restored, which puts the value back even if the tracer dies. Only one
// word can be set aside.
bool remote_set_aside(struct remote *remote, uint64_t address);

// Copies a string into the program, replacing the previous one. Returns its address, or 0 on failure.
uint64_t remote_put_string(struct remote *remote, const char *text, struct error *error);
