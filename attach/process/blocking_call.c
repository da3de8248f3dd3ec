#include "attach/process/blocking_call.h"

#include "attach/process/filters.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <linux/videodev2.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>

// Some headers lack these calls. They have the same numbers on every architecture.
enum {
    SYS_IO_URING_ENTER = 426,
    SYS_CLONE3 = 435,
    SYS_OPENAT2 = 437,
    SYS_EPOLL_PWAIT2 = 441,
    SYS_FUTEX_WAITV = 449,
    SYS_FUTEX_WAIT = 455
};

// No read or write moves more bytes than this.
#define LARGEST_TRANSFER ((uint64_t)(INT_MAX & -getpagesize()))

#define CALL(name, ...) \
    { \
        SYS_##name, #name, __VA_ARGS__ \
    }

static const struct call_signature signatures[] = {
    CALL(read, TRANSFER_BUFFER, 1, 2, .direction = READS),
    CALL(pread64, TRANSFER_BUFFER, 1, 2, .direction = READS, .has_offset = true),
    CALL(readv, TRANSFER_IOVECS, 1, 2, .direction = READS),
    CALL(preadv, TRANSFER_IOVECS, 1, 2, .direction = READS, .has_offset = true),
    CALL(preadv2, TRANSFER_IOVECS, 1, 2, .direction = READS, .has_offset = true),
    CALL(recvfrom, TRANSFER_BUFFER, 1, 2, .direction = READS, 3, .is_applications = true),
    CALL(recvmsg, TRANSFER_MSGHDR, 1, .direction = READS, 2, .is_applications = true),
    CALL(recvmmsg, TRANSFER_MMSGHDRS, 1, 2, .direction = READS, 3),
    CALL(accept, .direction = READS, .is_applications = true),
    CALL(accept4, .direction = READS, .is_applications = true),
    CALL(write, TRANSFER_BUFFER, 1, 2, .direction = WRITES, .is_applications = true),
    CALL(pwrite64, TRANSFER_BUFFER, 1, 2, .direction = WRITES, .has_offset = true),
    CALL(writev, TRANSFER_IOVECS, 1, 2, .direction = WRITES, .is_applications = true),
    CALL(pwritev, TRANSFER_IOVECS, 1, 2, .direction = WRITES, .has_offset = true),
    CALL(pwritev2, TRANSFER_IOVECS, 1, 2, .direction = WRITES, .has_offset = true),
    CALL(sendto, TRANSFER_BUFFER, 1, 2, .direction = WRITES, 3, .is_applications = true),
    CALL(sendmsg, TRANSFER_MSGHDR, 1, .direction = WRITES, 2, .is_applications = true),
    CALL(sendmmsg, TRANSFER_MMSGHDRS, 1, 2, .direction = WRITES, 3),
    CALL(connect, .direction = WRITES),
    CALL(sendfile, TRANSFER_FILES, 0, 3, .direction = WRITES),
    CALL(splice, TRANSFER_FILES, 0, 4, .direction = WRITES),
    CALL(copy_file_range, TRANSFER_FILES, 0, 4, .direction = WRITES),
    CALL(getrandom, TRANSFER_BUFFER, 0, 1),
    CALL(io_getevents, TRANSFER_AIO_EVENTS, 3, 2, TIMEOUT_TIMESPEC, 4),
    CALL(io_pgetevents, TRANSFER_AIO_EVENTS, 3, 2, TIMEOUT_TIMESPEC, 4),
    {SYS_IO_URING_ENTER, "io_uring_enter", TRANSFER_IO_URING, 0, 1, TIMEOUT_IO_URING, 4},
    CALL(epoll_pwait, .timeout = TIMEOUT_MILLISECONDS, 3, .is_applications = true),
    {SYS_EPOLL_PWAIT2, "epoll_pwait2", .timeout = TIMEOUT_TIMESPEC, 3},
    CALL(rt_sigtimedwait, .timeout = TIMEOUT_TIMESPEC, 2),
    CALL(semtimedop, .timeout = TIMEOUT_TIMESPEC, 3),
    CALL(pselect6, .timeout = TIMEOUT_UPDATED_TIMESPEC, 4, .is_applications = true),
    CALL(ppoll, .timeout = TIMEOUT_UPDATED_TIMESPEC, 2, .is_applications = true),
    CALL(nanosleep, .timeout = TIMEOUT_TIMESPEC, 0, .uses_restart_syscall = true),
    CALL(clock_nanosleep, .timeout = TIMEOUT_TIMESPEC, 2, .uses_restart_syscall = true),
    CALL(futex, .timeout = TIMEOUT_TIMESPEC, 3, .uses_restart_syscall = true),
    // These calls have no timeout, or an absolute one.
    {SYS_FUTEX_WAITV, "futex_waitv"},
    {SYS_FUTEX_WAIT, "futex_wait"},
    CALL(restart_syscall),
    CALL(rt_sigsuspend),
    CALL(wait4, .is_applications = true),
    CALL(waitid),
    CALL(flock),
    CALL(fcntl),
    CALL(openat),
    {SYS_OPENAT2, "openat2"},
    CALL(tee),
    CALL(vmsplice),
    CALL(semop),
    CALL(msgrcv),
    CALL(msgsnd),
    CALL(mq_timedreceive),
    CALL(mq_timedsend),
    // A driver may react to a signal in any way, and a lingering close gives up.
    CALL(ioctl, .behaviour = IS_UNPREDICTABLE),
    CALL(close, .behaviour = IS_UNPREDICTABLE),
    // These are treated like calls that are not listed. They are here because they may take long enough to be
    // named in a refusal.
    CALL(clone, .behaviour = IGNORES_SIGNALS),
    {SYS_CLONE3, "clone3", .behaviour = IGNORES_SIGNALS},
    CALL(fsync, .behaviour = IGNORES_SIGNALS),
    CALL(fdatasync, .behaviour = IGNORES_SIGNALS),
#include "older_calls.h"
};

const struct call_signature *call_signature_of(long number)
{
    for (size_t i = 0; i < LENGTH(signatures); i++) {
        if (signatures[i].number == number)
            return &signatures[i];
    }
    return NULL;
}

size_t blocking_call_iovecs(const struct blocking_call *call, const struct target *target, uint64_t *array)
{
    const uint64_t *arguments = call->syscall.arguments;
    struct msghdr message = {.msg_iov = (void *)arguments[1], .msg_iovlen = (uint32_t)arguments[2]};
    if (call->signature->transfer == TRANSFER_MSGHDR &&
        !target_read(target, arguments[1], &message, sizeof message))
        return 0;
    *array = (uintptr_t)message.msg_iov;
    return message.msg_iovlen <= IOV_MAX ? message.msg_iovlen : 0;
}

static uint64_t requested_count(const struct blocking_call *call, const struct target *target)
{
    const struct call_signature *signature = call->signature;
    uint64_t total = 0, array = 0;
    if (signature->transfer == TRANSFER_IOVECS || signature->transfer == TRANSFER_MSGHDR) {
        struct iovec parts[IOV_MAX];
        size_t count = blocking_call_iovecs(call, target, &array);
        count = target_read(target, array, parts, count * sizeof *parts) ? count : 0;
        for (size_t i = 0; i < count; i++)
            total += MINIMUM(parts[i].iov_len, LARGEST_TRANSFER);
    } else if (signature->transfer == TRANSFER_MMSGHDRS) {
        total = MINIMUM((uint32_t)call->syscall.arguments[signature->count_at], IOV_MAX);
    } else if (signature->transfer != TRANSFER_NONE) {
        total = call->syscall.arguments[signature->count_at];
    }
    return MINIMUM(total, LARGEST_TRANSFER);
}

static uint64_t timespec_us(const struct target *target, uint64_t address)
{
    struct timespec time;
    if (!address || !target_read(target, address, &time, sizeof time))
        return 0;
    return MINIMUM((uint64_t)time.tv_sec, UINT32_MAX) * 1000000 + ((uint64_t)time.tv_nsec + 999) / 1000;
}

static bool has_relative_timeout(const struct syscall *syscall)
{
    if (syscall->number == SYS_futex)
        return ((int)syscall->arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT;
    return syscall->number != SYS_clock_nanosleep || !(syscall->arguments[1] & TIMER_ABSTIME);
}

static void examine_timeout(struct blocking_call *call, const struct target *target, pid_t tid)
{
    const struct call_signature *signature = call->signature;
    uint64_t argument = call->syscall.arguments[signature->timeout_at];
    call->timeout = signature->timeout;
    if (call->timeout == TIMEOUT_MILLISECONDS)
        call->timeout_us = (uint64_t)MAXIMUM((int)argument, 0) * 1000;
    else if (call->timeout == TIMEOUT_TIMESPEC && has_relative_timeout(&call->syscall))
        call->timeout_us = timespec_us(target, argument);
    // A filter may forbid restart_syscall, and can be read only once the thread is stopped.
    if (call->timeout_us &&
        (!signature->uses_restart_syscall || confinement_has_own_filters(confinement_of(tid))))
        call->effect = EFFECT_LOSES_DEADLINE;
}

static void examine_io_uring(struct blocking_call *call, const struct target *target)
{
    enum { GETEVENTS = 1, SQ_WAIT = 4, EXT_ARG = 8, ABS_TIMER = 32, EXT_ARG_REG = 64 };
    const uint64_t *arguments = call->syscall.arguments;
    struct io_uring_timeout extra = {0};
    uint32_t flags = (uint32_t)arguments[3];
    if (flags & EXT_ARG)
        target_read(target, arguments[4], &extra, sizeof extra);
    call->effect = EFFECT_UNKNOWN;
    if (!(flags & GETEVENTS) || flags & (SQ_WAIT | EXT_ARG_REG) || extra.least_wait_us)
        return;
    call->effect = EFFECT_CUTS_SHORT;
    call->wanted = (uint32_t)arguments[2];
    call->timeout_us = flags & ABS_TIMER ? 0 : timespec_us(target, extra.timespec);
}

static uint64_t bytes_awaited(const struct blocking_call *call, const struct open_file *file, uint64_t flags,
                              uint64_t count)
{
    enum transfer_form form = call->signature->transfer;
    if (form == TRANSFER_MMSGHDRS)
        return flags & MSG_WAITFORONE && call->signature->direction == READS ? 1 : count;
    if (call->signature->direction == WRITES) {
        bool is_atomic = file->kind == FILE_PIPE && (count <= PIPE_BUF || form == TRANSFER_FILES);
        return is_atomic || file->kind == FILE_MESSAGES ? 1 : count;
    }
    bool may_await_all = file->kind == FILE_STREAM_SOCKET || file->kind == FILE_UNREAD_SOCKET;
    return file->kind == FILE_ENDLESS || (flags & MSG_WAITALL && may_await_all)
               ? count
               : MINIMUM(file->least_read, count);
}

// On a stream, one message of a batch may be left half done, which the returned count of messages cannot
// express.
static bool can_finish_batch(const struct blocking_call *call, const struct target *target,
                             const struct open_file *file, uint64_t flags)
{
    struct msghdr message;
    if (call->reads)
        return !(flags & MSG_WAITALL) && file->least_read <= 1;
    for (uint64_t i = 0; i < call->wanted; i++) {
        if (!target_read(target, call->syscall.arguments[1] + i * sizeof(struct mmsghdr), &message,
                         sizeof message) ||
            message.msg_iovlen > MOST_COPIED_IOVECS)
            return false;
    }
    return true;
}

static enum stop_effect effect_on_file(const struct blocking_call *call, const struct target *target,
                                       const struct open_file *file, uint64_t flags)
{
    // The timeout of an unread socket can be learnt only from a stopped thread, and by then these calls have
    // lost their deadline.
    if (file->kind == FILE_UNKNOWN ||
        (file->kind == FILE_UNREAD_SOCKET && (call->wanted > 1 || call->syscall.number == SYS_connect)))
        return EFFECT_UNKNOWN;
    if (call->signature->transfer == TRANSFER_MMSGHDRS && file->kind != FILE_MESSAGES)
        return can_finish_batch(call, target, file, flags) && !call->timeout_us ? EFFECT_CUTS_SHORT
                                                                                : EFFECT_UNKNOWN;
    if (!call->timeout_us) {
        bool is_certain = file->kind != FILE_UNREAD_SOCKET && file->kind != FILE_DEVICE;
        return call->wanted <= 1 && is_certain ? EFFECT_NONE : EFFECT_CUTS_SHORT;
    }
    // Nothing shows when such a call began, because each part of the transfer wakes the thread.
    if (call->wanted > 1)
        return EFFECT_UNKNOWN;
    return call->can_poll ? EFFECT_LOSES_DEADLINE : EFFECT_RESTARTS_TIMER;
}

// poll cannot wait for a unix socket to connect, because it reports an unconnected one as ready at once.
static bool can_poll(const struct blocking_call *call, const struct target *target)
{
    sa_family_t family = AF_UNSPEC;
    if (call->syscall.number == SYS_connect)
        return target_read(target, call->syscall.arguments[1], &family, sizeof family) &&
               (family == AF_INET || family == AF_INET6);
    enum file_kind kind = call->file.kind;
    return kind == FILE_STREAM_SOCKET || kind == FILE_MESSAGES || kind == FILE_UNREAD_SOCKET;
}

// Control messages end a receive, so the remainder must be a single call with a copy of the iovecs.
static void examine_control_buffer(struct blocking_call *call, const struct target *target)
{
    struct msghdr message;
    if (!target_read(target, call->syscall.arguments[1], &message, sizeof message) || !message.msg_control)
        return;
    call->takes_control_messages = true;
    call->control_size = message.msg_controllen;
    if (message.msg_iovlen > MOST_COPIED_IOVECS) {
        call->effect = EFFECT_UNKNOWN;
        call->stops_before_control_messages = true;
    }
}

static void examine_file_call(struct blocking_call *call, const struct target *target, pid_t tid,
                              const struct open_file *known)
{
    const struct call_signature *signature = call->signature;
    const uint64_t *arguments = call->syscall.arguments;
    long number = call->syscall.number;
    uint64_t flags = signature->flags_at ? arguments[signature->flags_at] : 0;
    call->file_at = number == SYS_splice || number == SYS_copy_file_range ? 2 : 0;
    call->reads = signature->direction == READS;
    struct open_file file = open_file_examine(target, tid, (int)arguments[call->file_at]);
    // A splice into a pipe waits for its source.
    if (number == SYS_splice && file.kind == FILE_PIPE) {
        file = open_file_examine(target, tid, (int)arguments[0]);
        call->file_at = 0;
        call->reads = true;
    }
    file = call->file = file.kind == FILE_UNREAD_SOCKET && known ? *known : file;
    if (file.kind == FILE_ON_DISK && (signature->transfer != TRANSFER_FILES || call->reads)) {
        call->ignores_signals = true;
        call->effect = EFFECT_UNKNOWN;
        return;
    }
    bool asks_not_to_wait = flags & MSG_DONTWAIT ||
                            ((number == SYS_preadv2 || number == SYS_pwritev2) && arguments[5] & RWF_NOWAIT);
    if ((file.is_nonblocking || asks_not_to_wait) && file.kind != FILE_ENDLESS && file.kind != FILE_ON_DISK)
        return;
    call->wanted = number == SYS_splice && call->reads
                       ? 1
                       : bytes_awaited(call, &file, flags, requested_count(call, target));
    call->timeout_us = call->reads ? file.read_timeout_us : file.write_timeout_us;
    call->timeout = TIMEOUT_OF_FILE;
    call->can_poll = can_poll(call, target);
    call->effect = effect_on_file(call, target, &file, flags);
    if (call->wanted > 1 && number == SYS_recvmsg)
        examine_control_buffer(call, target);
    // A terminal's timer may end its read after any byte.
    if (file.kind == FILE_TERMINAL && call->timeout_us)
        call->wanted = MINIMUM(call->wanted, 1);
}

// These requests wait with no timeout, and have changed nothing when a signal ends them.
static bool is_restartable_ioctl(const struct syscall *syscall)
{
    switch (syscall->number == SYS_ioctl ? (uint32_t)syscall->arguments[1] : 0) {
    case TCSBRK: // this is tcdrain, unless its argument is 0
        return syscall->arguments[2] != 0;
    case TCSETSW:
    case TCSETSF:
    case SECCOMP_IOCTL_NOTIF_RECV:
    case VIDIOC_DQBUF:
    case VIDIOC_DQEVENT:
    case KVM_RUN:
        return true;
    default:
        return false;
    }
}

struct blocking_call blocking_call_examine(const struct target *target, pid_t tid,
                                           const struct syscall *syscall, const struct open_file *known)
{
    struct blocking_call call = {*syscall, call_signature_of(syscall->number)};
    if (is_restartable_ioctl(syscall))
        return call;
    if (!call.signature || call.signature->behaviour != IS_UNDERSTOOD) {
        call.effect = EFFECT_UNKNOWN;
        call.ignores_signals = !call.signature || call.signature->behaviour == IGNORES_SIGNALS;
        return call;
    }
    examine_timeout(&call, target, tid);
    if (call.signature->direction != ON_NO_FILE) {
        examine_file_call(&call, target, tid, known);
    } else if (call.signature->transfer == TRANSFER_IO_URING) {
        examine_io_uring(&call, target);
    } else if (call.signature->transfer == TRANSFER_AIO_EVENTS) {
        call.wanted = syscall->arguments[1];
        if (call.wanted > 1)
            call.effect = call.timeout_us ? EFFECT_UNKNOWN : EFFECT_CUTS_SHORT;
    } else if (syscall->number == SYS_getrandom) {
        call.wanted = requested_count(&call, target);
        call.effect = EFFECT_CUTS_SHORT;
    }
    return call;
}

bool blocking_call_is_retimed_in_place(const struct blocking_call *call, const struct modules *modules,
                                       uint64_t pc)
{
    const struct module *module = modules_containing(modules, pc);
    return call->timeout == TIMEOUT_MILLISECONDS && call->timeout_us &&
           !call->signature->uses_restart_syscall && module && module->role == ROLE_LIBC;
}
