// Borrows a stopped thread to make system calls and function calls in the program.
//
// Before any register changes, a signal frame with the thread's whole state goes on its stack, and
// all that we make it run ends in rt_sigreturn. We normally step in just before that. If memattach
// dies instead, the thread finishes the call and restores itself.
#pragma once

#include "attach/modules.h"
#include "attach/tracee.h"

// Addresses in the program's libc, found before a thread is stopped.
struct libc_entries {
    uint64_t syscall_and_return, signal_return, errno_location;
};

bool libc_entries_find(struct libc_entries *entries, struct modules *modules, struct error *error);

struct remote {
    const struct target *target;
    struct libc_entries libc;
    struct tracee tracee;
    struct cpu_registers saved_registers;
    struct cpu_extended_state saved_state;
    uint64_t saved_signal_mask, frame;
    uint64_t scratch; // a stack, two pages of data and the stub
    // While `path` is not 0, opening the name that is stored there gives a copy of `fd`.
    struct {
        uint64_t path;
        int fd;
    } redirect;
    pid_t clone; // the last process that it made for us
    bool lost; // the thread is gone, or still inside a call
};

// Takes over `tracee`, and releases it if it fails.
bool remote_init(struct remote *remote, const struct tracee *tracee, const struct target *target,
                 const struct libc_entries *libc, struct error *error);
// The same for system calls alone, which need nothing to be mapped in the program.
bool remote_init_for_syscalls(struct remote *remote, const struct tracee *tracee, const struct target *target,
                              const struct libc_entries *libc, struct error *error);
// Puts the thread back as it was, and releases it.
void remote_deinit(struct remote *remote);

// `result` is a negative errno where the call itself fails.
bool remote_syscall(struct remote *remote, long number, const uint64_t arguments[6], long *result,
                    struct error *error);
bool remote_call(struct remote *remote, uint64_t function, uint64_t first, uint64_t second, long *result,
                 struct error *error);
// `result` is CPU_NOT_LOCKED if another thread has the mutex.
bool remote_call_locked(struct remote *remote, const struct cpu_locked_call *call, long *result,
                        struct error *error);

// Makes a copy-on-write copy of the program, which shares its descriptors and sends no SIGCHLD.
// `result` is its id as the program sees it. `copy` can make system calls, and is not to be released:
// kill it. Should memattach die first, it exits without running any of the program's code.
bool remote_fork(struct remote *remote, struct remote *copy, long *result, struct error *error);

// Makes the thread go on elsewhere, also if memattach dies. Not for one that was in a system call.
void remote_move(struct remote *remote, uint64_t pc);

// Copies a string to the one place there is for it, and returns that address.
uint64_t remote_put_string(struct remote *remote, const char *text);
