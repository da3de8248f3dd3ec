// The system calls in which a thread can wait, and what a ptrace stop does to each. To a thread in the
// kernel, a stop looks like a signal: see signal(7), "Interruption of system calls".
#pragma once

#include "attach/process/modules.h"
#include "attach/process/open_file.h"
#include "cpu.h"

enum stop_effect {
    EFFECT_NONE, // the call goes on waiting as before
    EFFECT_LOSES_DEADLINE, // it would start again, but can be given the time that is left
    EFFECT_CUTS_SHORT, // it may return what it has so far, but the rest can be issued
    EFFECT_RESTARTS_TIMER, // harmless only just after it began
    EFFECT_UNKNOWN,
};

// A sendmmsg on a stream can be finished if no message has more iovecs than this.
enum { MOST_PARTS_OF_BATCHED_MESSAGE = 6 };

// How a call names the data that it moves.
enum transfer_form {
    TRANSFER_NONE,
    TRANSFER_BUFFER,
    TRANSFER_IOVECS,
    TRANSFER_MSGHDR,
    TRANSFER_MMSGHDRS,
    TRANSFER_FILES, // a count alone; the kernel advances the offsets
    TRANSFER_AIO_EVENTS,
    TRANSFER_IO_URING,
};

enum timeout_form {
    TIMEOUT_NONE,
    TIMEOUT_MILLISECONDS,
    TIMEOUT_TIMESPEC,
    TIMEOUT_IO_URING, // a struct io_uring_timeout
    TIMEOUT_OF_FILE,
    // When a stop comes, the kernel writes back what is left of these.
    TIMEOUT_UPDATED_TIMESPEC,
    TIMEOUT_UPDATED_TIMEVAL,
};

// The kernel's io_uring_getevents_arg, which older headers lack.
struct io_uring_timeout {
    uint64_t signal_mask;
    uint32_t signal_mask_size, least_wait_us;
    uint64_t timespec;
};

// Where a call has what. Arguments are counted from 0.
struct call_signature {
    long number;
    const char *name;
    enum transfer_form transfer;
    unsigned data_at, count_at;
    enum timeout_form timeout;
    unsigned timeout_at;
    enum { ON_NO_FILE, READS, WRITES } direction;
    unsigned flags_at; // of MSG_ flags, unless 0
    bool has_offset; // as its fourth argument
    bool uses_restart_syscall; // by which it keeps its deadline
    enum { IS_UNDERSTOOD, IS_UNPREDICTABLE, IGNORES_SIGNALS } behaviour;
};

struct blocking_call {
    struct syscall syscall;
    const struct call_signature *signature; // NULL for a call that is not listed
    enum stop_effect effect;
    bool ignores_signals; // as calls on a local disk do
    unsigned file_at; // which argument is the descriptor that it waits for
    bool reads;
    bool can_poll; // poll tells when it can go on, and can wait in its place
    struct open_file file;
    uint64_t wanted; // unless it fails, it waits until it has moved this many bytes or items
    enum timeout_form timeout;
    uint64_t timeout_us; // 0 for none
};

// Reads the arguments that lie in the program's memory, and the state of the file. `known` stands in for a
// socket whose settings cannot be read, unless it is NULL.
struct blocking_call blocking_call_examine(const struct target *target, pid_t tid,
                                           const struct syscall *syscall, const struct open_file *known);

// NULL for a call that is not listed.
const struct call_signature *call_signature_of(long number);

// For a vectored call: its array and their number, or 0.
size_t blocking_call_iovecs(const struct blocking_call *call, const struct target *target, uint64_t *array);

// Whether the call, made at `pc`, needs no more than another timeout in its register. libc's wrappers are
// done with that register.
bool blocking_call_is_retimed_in_place(const struct blocking_call *call, const struct modules *modules,
                                       uint64_t pc);
