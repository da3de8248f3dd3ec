// Borrows a stopped thread to make system calls and function calls in the program.
//
// Before any register changes, a frame with the thread's whole state goes on its stack, and all that we
// make it run ends by restoring that. We normally step in just before. If the tracer dies instead, the
// thread finishes the call and restores itself.
#pragma once

#include "attach/ptrace/tracing.h"
#include "stub_code.h"

struct remote {
    struct tracing *tracing;
    const struct target *target;
    struct tracee *tracee;
    uint64_t errno_location; // the function
    struct cpu_registers saved_registers;
    struct cpu_extended_state saved_state;
    uint64_t saved_signal_mask, frame;
    uint64_t scratch; // a stack and two pages of data; mapped when first needed
    struct stub_cleanup cleanup;
    int end_signal; // tells of a function's return, which spares the thread two stops for each system call
    // While `path` is not 0, opening the name that is stored there gives a copy of `fd`.
    struct {
        uint64_t path;
        int fd;
    } redirect;
    pid_t clone; // the last process that it made for us
    bool is_copy;
    bool lost; // the thread is gone, or still inside a call
};

// Takes over the stopped `tracee`, and releases it if it fails.
bool remote_init(struct remote *remote, struct tracing *tracing, struct tracee *tracee, struct error *error);
// Puts the thread back as it was, and releases it.
void remote_deinit(struct remote *remote);
// The first half of that. False if the thread is lost.
bool remote_restore(struct remote *remote);

// The calls below do this by themselves.
bool remote_map_scratch(struct remote *remote, struct error *error);

// `result` is a negative errno where the call itself fails.
bool remote_syscall(struct remote *remote, long number, const uint64_t arguments[6], long *result,
                    struct error *error);
bool remote_call(struct remote *remote, uint64_t function, uint64_t first, uint64_t second, long *result,
                 struct error *error);
// `result` is STUB_NOT_LOCKED if another thread has the mutex.
bool remote_call_locked(struct remote *remote, const struct stub_locked_call *call, long *result,
                        struct error *error);

// Makes a copy-on-write copy of the program, which shares its descriptors and sends no SIGCHLD.
// `result` is its id as the program sees it. `copy` can make system calls, and is not to be released:
// kill it. Should the tracer die first, it exits without running any of the program's code.
bool remote_fork(struct remote *remote, struct remote *copy, struct tracee *copys_thread, long *result,
                 struct error *error);

// Makes the thread go on elsewhere, also if the tracer dies. Not for one that was in a system call.
void remote_move(struct remote *remote, uint64_t pc);

// Zeroes a word until the thread is put back, also if the tracer dies. For one word only.
bool remote_set_aside(struct remote *remote, uint64_t address);

// Of STUB_SPARE_SIZE bytes for a system call's arguments.
uint64_t remote_spare_address(const struct remote *remote);

// Copies a string to the one place there is for it, and returns that address; 0 on failure.
uint64_t remote_put_string(struct remote *remote, const char *text, struct error *error);
