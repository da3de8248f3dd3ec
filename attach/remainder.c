#include "attach/remainder.h"

#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>

struct builder {
    struct remainder *remainder;
    const struct blocking_call *call;
    const struct target *target;
    uint64_t address;
    size_t used;
};

// Returns where the bytes will lie in the program.
static uint64_t add_data(struct builder *builder, const void *bytes, size_t size)
{
    size_t offset = builder->used;
    memcpy((uint8_t *)builder->remainder->stub.data + offset, bytes, size);
    builder->used += ROUND_UP(size, sizeof(uint64_t));
    return builder->address + offsetof(struct stub_remainder, data) + offset;
}

// The address and the control messages went with the first byte.
static void set_iovecs(struct builder *builder, struct syscall *syscall, uint64_t array, size_t count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)array, .msg_iovlen = count};
    if (builder->call->signature->transfer == TRANSFER_MSGHDR) {
        syscall->arguments[1] = add_data(builder, &message, sizeof message);
    } else {
        syscall->arguments[1] = array;
        syscall->arguments[2] = count;
    }
}

// First the rest of the part that is half done, then the later parts from the program's own array.
static bool skip_iovecs(struct builder *builder, uint64_t done)
{
    struct remainder *remainder = builder->remainder;
    struct iovec parts[IOV_MAX];
    uint64_t array = 0, skipped = done, wanted = builder->call->wanted - done;
    size_t count = blocking_call_iovecs(builder->call, builder->target, &array), index = 0;
    if (!target_read(builder->target, array, parts, count * sizeof *parts))
        return false;
    for (; index < count && skipped >= parts[index].iov_len; index++)
        skipped -= parts[index].iov_len;
    if (index == count)
        return false;
    struct iovec rest = {(char *)parts[index].iov_base + skipped,
                         MINIMUM(parts[index].iov_len - skipped, wanted)};
    if (rest.iov_len == wanted) {
        set_iovecs(builder, &remainder->stub.last, add_data(builder, &rest, sizeof rest), 1);
        return true;
    }
    remainder->first = remainder->stub.last;
    set_iovecs(builder, &remainder->first, add_data(builder, &rest, sizeof rest), 1);
    set_iovecs(builder, &remainder->stub.last, array + (index + 1) * sizeof rest, count - index - 1);
    remainder->stub.first_moves_data = true;
    remainder->stub.expected = (int64_t)rest.iov_len;
    remainder->stub.done_if_expected = (int64_t)(done + rest.iov_len);
    return true;
}

struct half_message {
    uint64_t length_address, bytes;
    size_t count;
    struct iovec parts[MOST_PARTS_OF_BATCHED_MESSAGE];
};

static bool read_half_message(struct half_message *rest, const struct blocking_call *call,
                              const struct target *target, uint64_t done)
{
    struct mmsghdr message;
    struct iovec parts[LENGTH(rest->parts)];
    uint64_t address = call->syscall.arguments[1] + (done - 1) * sizeof message;
    *rest = (struct half_message){address + offsetof(struct mmsghdr, msg_len)};
    if (call->syscall.number != SYS_sendmmsg || !call->wanted ||
        !target_read(target, address, &message, sizeof message) ||
        message.msg_hdr.msg_iovlen > LENGTH(parts) ||
        !target_read(target, (uintptr_t)message.msg_hdr.msg_iov, parts,
                     message.msg_hdr.msg_iovlen * sizeof *parts))
        return false;
    for (size_t i = 0, unskipped = message.msg_len; i < message.msg_hdr.msg_iovlen; i++) {
        size_t skipped = MINIMUM(unskipped, parts[i].iov_len);
        rest->parts[rest->count++] =
            (struct iovec){(char *)parts[i].iov_base + skipped, parts[i].iov_len - skipped};
        rest->bytes += parts[i].iov_len - skipped;
        unskipped -= skipped;
    }
    return rest->bytes > 0;
}

bool remainder_has_half_message(const struct blocking_call *call, const struct target *target, uint64_t done)
{
    struct half_message rest;
    return read_half_message(&rest, call, target, done);
}

static void finish_half_message(struct builder *builder, uint64_t done)
{
    struct remainder *remainder = builder->remainder;
    const uint64_t *arguments = remainder->stub.last.arguments;
    struct half_message rest;
    if (!read_half_message(&rest, builder->call, builder->target, done))
        return;
    struct msghdr message = {
        .msg_iov = (struct iovec *)add_data(builder, rest.parts, rest.count * sizeof *rest.parts),
        .msg_iovlen = rest.count};
    remainder->first = (struct syscall){
        SYS_sendmsg, {arguments[0], add_data(builder, &message, sizeof message), arguments[3]}};
    remainder->stub.expected = (int64_t)rest.bytes;
    remainder->stub.done_if_expected = (int64_t)done;
    remainder->stub.message_length = rest.length_address;
}

static bool skip_data(struct builder *builder, uint64_t done)
{
    static const size_t item_sizes[] = {[TRANSFER_BUFFER] = 1,
                                        [TRANSFER_MMSGHDRS] = sizeof(struct mmsghdr),
                                        [TRANSFER_AIO_EVENTS] = sizeof(struct io_event),
                                        [TRANSFER_IO_URING] = 0};
    const struct call_signature *signature = builder->call->signature;
    uint64_t *arguments = builder->remainder->stub.last.arguments;
    // A peek has consumed nothing, and starts over.
    if (signature->direction == READS && signature->flags_at && arguments[signature->flags_at] & MSG_PEEK)
        return true;
    builder->remainder->stub.done = (int64_t)done;
    // The first part has connected, and the program expects one notice of a zero-copy send.
    if (signature->direction == WRITES && signature->flags_at)
        arguments[signature->flags_at] =
            (arguments[signature->flags_at] | MSG_NOSIGNAL) & ~(uint64_t)(MSG_FASTOPEN | MSG_ZEROCOPY);
    if (signature->transfer == TRANSFER_IOVECS || signature->transfer == TRANSFER_MSGHDR)
        return skip_iovecs(builder, done);
    finish_half_message(builder, done);
    arguments[signature->data_at] += done * item_sizes[signature->transfer];
    if (signature->transfer == TRANSFER_AIO_EVENTS)
        arguments[1] -= done;
    if (signature->transfer == TRANSFER_AIO_EVENTS || signature->transfer == TRANSFER_IO_URING)
        arguments[signature->count_at] -= done;
    else
        arguments[signature->count_at] = builder->call->wanted - done;
    // Having moved something, it would not have waited for its pipe to fill again.
    if (signature->number == SYS_splice)
        arguments[5] |= SPLICE_F_NONBLOCK;
    return true;
}

static uint64_t milliseconds(uint64_t microseconds)
{
    return MINIMUM((microseconds + 999) / 1000, INT_MAX);
}

bool remainder_can_poll(const struct blocking_call *call)
{
    return call->file.kind != FILE_TERMINAL && call->syscall.number != SYS_connect;
}

static void wait_in_poll(struct builder *builder, uint64_t left_us)
{
    struct remainder *remainder = builder->remainder;
    const struct syscall *syscall = &builder->call->syscall;
    struct pollfd file = {(int)syscall->arguments[builder->call->file_at],
                          builder->call->reads ? POLLIN : POLLOUT};
    remainder->first =
        (struct syscall){SYS_poll, {add_data(builder, &file, sizeof file), 1, milliseconds(left_us)}};
    remainder->stub.expected = 1;
    remainder->stub.if_zero = -EAGAIN;
}

static bool set_timeout(struct builder *builder, uint64_t left_us)
{
    const struct blocking_call *call = builder->call;
    uint64_t *argument = &builder->remainder->stub.last.arguments[call->signature->timeout_at];
    struct timespec left = {(time_t)(left_us / 1000000), (long)(left_us % 1000000) * 1000};
    struct io_uring_timeout extra;
    if (call->timeout == TIMEOUT_MILLISECONDS) {
        *argument = milliseconds(left_us);
    } else if (call->timeout == TIMEOUT_TIMESPEC) {
        *argument = add_data(builder, &left, sizeof left);
    } else if (call->timeout == TIMEOUT_IO_URING) {
        if (!target_read(builder->target, *argument, &extra, sizeof extra))
            return false;
        extra.timespec = add_data(builder, &left, sizeof left);
        *argument = add_data(builder, &extra, sizeof extra);
    } else if (!builder->remainder->stub.done && remainder_can_poll(call)) {
        wait_in_poll(builder, left_us);
    }
    return true;
}

// A recvmmsg that was cut leaves that in the socket, as the error of the next call.
static void take_pending_error(struct builder *builder, bool has_timed_out)
{
    struct remainder *remainder = builder->remainder;
    remainder->stub.last.arguments[builder->call->signature->flags_at] |= has_timed_out ? MSG_DONTWAIT : 0;
    remainder->first = remainder->stub.last;
    remainder->stub.expected = builder->call->timeout_us ? -EINTR : -ERESTARTSYS;
    remainder->stub.done_if_expected = remainder->stub.done;
    remainder->stub.first_moves_data = true;
}

bool remainder_init(struct remainder *remainder, const struct blocking_call *call,
                    const struct target *target, uint64_t address, uint64_t done, uint64_t deadline_us)
{
    struct builder builder = {remainder, call, target, address};
    uint64_t now = monotonic_us();
    *remainder = (struct remainder){{-1}, {.last = call->syscall, .deadline_us = deadline_us}};
    if (done && !skip_data(&builder, done))
        return false;
    if (done && call->syscall.number == SYS_recvmmsg)
        take_pending_error(&builder, deadline_us && deadline_us <= now);
    return !deadline_us || set_timeout(&builder, deadline_us - MINIMUM(now, deadline_us));
}
