// Describes the system calls in which a thread can block, and what a ptrace stop does to each. To a thread in
// the kernel, a stop looks like a signal; see "Interruption of system calls" in signal(7).
#pragma once

#include "attach/process/modules.h"
#include "attach/process/open_file.h"
#include "cpu.h"

enum stop_effect {
    EFFECT_NONE, // the call goes on waiting as before
    EFFECT_LOSES_DEADLINE, // the call would start again, but can be given the time that is left
    EFFECT_CUTS_SHORT, // the call may return what it has so far, but the rest can be issued
    EFFECT_RESTARTS_TIMER, // a stop is harmless only just after the call began
    EFFECT_UNKNOWN,
};

// A remainder can finish a message of a sendmmsg, or take the control messages of a recvmsg, if it has at
// most this many iovecs.
enum { MOST_COPIED_IOVECS = 6 };

// The transfer form says how a call's arguments describe the data that it moves.
enum transfer_form {
    TRANSFER_NONE,
    TRANSFER_BUFFER,
    TRANSFER_IOVECS,
    TRANSFER_MSGHDR,
    TRANSFER_MMSGHDRS,
    TRANSFER_FILES, // only a count; the kernel advances the offsets
    TRANSFER_AIO_EVENTS,
    TRANSFER_IO_URING,
};

enum timeout_form {
    TIMEOUT_NONE,
    TIMEOUT_MILLISECONDS,
    TIMEOUT_TIMESPEC,
    TIMEOUT_IO_URING, // a struct io_uring_timeout
    TIMEOUT_OF_FILE,
    // At a stop, the kernel writes the remaining time back into these two.
    TIMEOUT_UPDATED_TIMESPEC,
    TIMEOUT_UPDATED_TIMEVAL,
};

// This is the kernel's io_uring_getevents_arg, which older headers lack.
struct io_uring_timeout {
    uint64_t signal_mask;
    uint32_t signal_mask_size, least_wait_us;
    uint64_t timespec;
};

// A signature says which argument of a call holds what. Arguments are counted from 0.
struct call_signature {
    long number;
    const char *name;
    enum transfer_form transfer;
    unsigned data_at, count_at;
    enum timeout_form timeout;
    unsigned timeout_at;
    enum { ON_NO_FILE, READS, WRITES } direction;
    unsigned flags_at; // the argument with the MSG_ flags, or 0 if there is none
    bool has_offset; // the fourth argument is a file offset
    bool uses_restart_syscall; // the kernel keeps the deadline through restart_syscall
    bool is_applications; // neither malloc nor the loader makes this call
    enum { IS_UNDERSTOOD, IS_UNPREDICTABLE, IGNORES_SIGNALS } behaviour;
};

struct blocking_call {
    struct syscall syscall;
    const struct call_signature *signature; // NULL for a call that is not listed
    enum stop_effect effect;
    bool ignores_signals; // as calls on a local disk do
    unsigned file_at; // the argument that holds the descriptor that the call waits for
    bool reads;
    bool can_poll; // poll can wait in the call's place
    struct open_file file;
    bool takes_control_messages;
    uint64_t control_size; // the size of their buffer, which a returning recvmsg overwrites in the msghdr
    bool stops_before_control_messages; // a remainder cannot take them, so it peeks for them
    uint64_t wanted; // the call waits until it has moved this many bytes or items, unless it fails
    enum timeout_form timeout;
    uint64_t timeout_us; // 0 for none
};

// Reads the arguments that lie in the program's memory, and the state of the file. Unless `known` is NULL, it
// is used for a socket whose settings cannot be read.
struct blocking_call blocking_call_examine(const struct target *target, pid_t tid,
                                           const struct syscall *syscall, const struct open_file *known);

// Returns NULL for a call that is not listed.
const struct call_signature *call_signature_of(long number);

// Returns the number of iovecs of a vectored call, or 0, and stores the address of their array.
size_t blocking_call_iovecs(const struct blocking_call *call, const struct target *target, uint64_t *array);

// Returns true if the call made at `pc` needs only a new timeout in its argument register. That is safe in
// libc's wrappers, which do not use the register afterwards.
bool blocking_call_is_retimed_in_place(const struct blocking_call *call, const struct modules *modules,
                                       uint64_t pc);
