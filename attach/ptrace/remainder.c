#include "attach/ptrace/remainder.h"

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
    uint64_t address, deadline_us;
    struct syscall rest; // the last step
};

// Returns where the bytes will lie in the program.
static uint64_t add_data(struct builder *builder, const void *bytes, size_t size)
{
    size_t offset = builder->remainder->body_size;
    memcpy((uint8_t *)builder->remainder->body + offset, bytes, size);
    builder->remainder->body_size += ROUND_UP(size, sizeof(uint64_t));
    return builder->address + stub_remainder_body_at + offset;
}

static void push_step(struct remainder *remainder, struct stub_step step)
{
    remainder->steps[remainder->step_count++] = step;
}

static uint64_t time_left_us(uint64_t deadline_us)
{
    uint64_t now = monotonic_us();
    return deadline_us - MINIMUM(now, deadline_us);
}

uint64_t remainder_milliseconds(uint64_t deadline_us)
{
    return MINIMUM((time_left_us(deadline_us) + 999) / 1000, INT_MAX);
}

// A socket's wait is spent in poll. That can be given the time that is left. And it leaves an error where the
// program's next call finds it, as the call would have done once it had moved something.
static void add_wait(struct builder *builder, int64_t done)
{
    struct remainder *remainder = builder->remainder;
    const struct blocking_call *call = builder->call;
    if (!call->can_poll || (!done && !builder->deadline_us) ||
        (done && (call->syscall.number == SYS_recvmmsg || (call->reads && call->file.least_read > 1))))
        return;
    remainder->head.file =
        (struct pollfd){(int)call->syscall.arguments[call->file_at], call->reads ? POLLIN : POLLOUT};
    remainder->head.last_events = done ? POLLERR | (call->reads ? 0 : POLLHUP) : 0;
    struct syscall poll = {
        SYS_poll,
        {builder->address + stub_remainder_at + offsetof(struct stub_remainder, file), 1,
         builder->deadline_us ? remainder_milliseconds(builder->deadline_us) : UINT64_MAX}};
    push_step(remainder, (struct stub_step){poll, 1, done,
                                            call->syscall.number == SYS_connect ? -EINPROGRESS : -EAGAIN});
}

static void add_step(struct builder *builder, struct stub_step step)
{
    const struct remainder *remainder = builder->remainder;
    size_t count = remainder->step_count;
    add_wait(builder, count ? remainder->steps[count - 1].done_if_expected : remainder->head.done);
    push_step(builder->remainder, step);
}

// The address and the control messages went with the first byte.
static struct syscall with_iovecs(struct builder *builder, uint64_t array, size_t count)
{
    struct syscall syscall = builder->rest;
    struct msghdr message = {.msg_iov = (struct iovec *)array, .msg_iovlen = count};
    if (builder->call->signature->transfer == TRANSFER_MSGHDR) {
        syscall.arguments[1] = add_data(builder, &message, sizeof message);
    } else {
        syscall.arguments[1] = array;
        syscall.arguments[2] = count;
    }
    return syscall;
}

static void advance_offset(struct builder *builder, uint64_t bytes)
{
    uint64_t *offset = &builder->rest.arguments[3];
    if (builder->call->signature->has_offset && *offset != UINT64_MAX)
        *offset += bytes;
}

// First the rest of the part that is half done, then the later parts from the program's own array.
static bool skip_iovecs(struct builder *builder, uint64_t done)
{
    struct iovec parts[IOV_MAX];
    uint64_t array = 0, skipped = done, wanted = builder->call->wanted - done;
    size_t count = blocking_call_iovecs(builder->call, builder->target, &array), index = 0;
    if (!target_read(builder->target, array, parts, count * sizeof *parts))
        return false;
    for (; index < count && skipped >= parts[index].iov_len; index++)
        skipped -= parts[index].iov_len;
    if (index == count)
        return false;
    struct iovec part = {(char *)parts[index].iov_base + skipped,
                         MINIMUM(parts[index].iov_len - skipped, wanted)};
    struct syscall first = with_iovecs(builder, add_data(builder, &part, sizeof part), 1);
    if (part.iov_len == wanted) {
        builder->rest = first;
        return true;
    }
    add_step(builder, (struct stub_step){first, (int64_t)part.iov_len, (int64_t)(done + part.iov_len),
                                         .moves_data = true});
    advance_offset(builder, part.iov_len);
    builder->rest = with_iovecs(builder, array + (index + 1) * sizeof part, count - index - 1);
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
    const uint64_t *arguments = builder->rest.arguments;
    struct half_message rest;
    if (!read_half_message(&rest, builder->call, builder->target, done))
        return;
    struct msghdr message = {
        .msg_iov = (struct iovec *)add_data(builder, rest.parts, rest.count * sizeof *rest.parts),
        .msg_iovlen = rest.count};
    struct syscall send = {SYS_sendmsg,
                           {arguments[0], add_data(builder, &message, sizeof message), arguments[3]}};
    add_step(builder, (struct stub_step){send, (int64_t)rest.bytes, (int64_t)done,
                                         .message_length = rest.length_address});
}

// A recvmmsg that was cut leaves that in the socket, as the error of the next call.
static void take_pending_error(struct builder *builder, uint64_t done)
{
    if (builder->deadline_us && !time_left_us(builder->deadline_us))
        builder->rest.arguments[builder->call->signature->flags_at] |= MSG_DONTWAIT;
    add_step(builder, (struct stub_step){builder->rest, builder->call->timeout_us ? -EINTR : -ERESTARTSYS,
                                         (int64_t)done, .moves_data = true});
}

static bool skip_data(struct builder *builder, uint64_t done)
{
    static const size_t item_sizes[] = {[TRANSFER_BUFFER] = 1,
                                        [TRANSFER_MMSGHDRS] = sizeof(struct mmsghdr),
                                        [TRANSFER_AIO_EVENTS] = sizeof(struct io_event),
                                        [TRANSFER_IO_URING] = 0};
    const struct call_signature *signature = builder->call->signature;
    uint64_t *arguments = builder->rest.arguments;
    // A peek has consumed nothing, and starts over.
    if (signature->direction == READS && signature->flags_at && arguments[signature->flags_at] & MSG_PEEK)
        return true;
    builder->remainder->head.done = (int64_t)done;
    advance_offset(builder, done);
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
    if (signature->number == SYS_recvmmsg)
        take_pending_error(builder, done);
    return true;
}

static bool set_timeout(struct builder *builder)
{
    const struct blocking_call *call = builder->call;
    uint64_t *argument = &builder->rest.arguments[call->signature->timeout_at],
             left_us = time_left_us(builder->deadline_us);
    struct timespec left = {(time_t)(left_us / 1000000), (long)(left_us % 1000000) * 1000};
    struct io_uring_timeout extra;
    if (call->timeout == TIMEOUT_MILLISECONDS) {
        *argument = remainder_milliseconds(builder->deadline_us);
    } else if (call->timeout == TIMEOUT_TIMESPEC) {
        *argument = add_data(builder, &left, sizeof left);
    } else if (call->timeout == TIMEOUT_IO_URING) {
        if (!target_read(builder->target, *argument, &extra, sizeof extra))
            return false;
        extra.timespec = add_data(builder, &left, sizeof left);
        *argument = add_data(builder, &extra, sizeof extra);
    }
    return true;
}

static bool build(struct builder builder, uint64_t done)
{
    struct remainder *remainder = builder.remainder;
    *remainder = (struct remainder){.head.deadline_us = builder.deadline_us};
    if ((done && !skip_data(&builder, done)) || (builder.deadline_us && !set_timeout(&builder)))
        return false;
    add_step(&builder, (struct stub_step){builder.rest, INT64_MIN, .moves_data = true});
    remainder->head.step =
        add_data(&builder, remainder->steps, remainder->step_count * sizeof *remainder->steps);
    return true;
}

// The stack may have little room, so the frame is no larger than it must be. Its place depends on its size.
bool remainder_init(struct remainder *remainder, const struct blocking_call *call,
                    const struct target *target, const struct cpu_registers *program, uint64_t done,
                    uint64_t deadline_us)
{
    struct builder builder = {remainder, call, target, 0, deadline_us, call->syscall};
    if (!build(builder, done))
        return false;
    size_t size = remainder->body_size;
    builder.address = stub_remainder_address(program, size);
    return build(builder, done) && remainder->body_size == size;
}
