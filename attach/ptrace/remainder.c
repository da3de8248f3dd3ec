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
    struct syscall rest; // the call of the last step
    struct stub_step last; // the rest of that step
};

// Appends the bytes to the body, and returns the address that they will have in the program.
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

static uint64_t add_time_left(struct builder *builder)
{
    uint64_t left_us = time_left_us(builder->deadline_us);
    struct timespec left = {(time_t)(left_us / 1000000), (long)(left_us % 1000000) * 1000};
    return add_data(builder, &left, sizeof left);
}

uint64_t remainder_milliseconds(uint64_t deadline_us)
{
    return MINIMUM((time_left_us(deadline_us) + 999) / 1000, INT_MAX);
}

bool remainder_polls_for_the_rest(const struct blocking_call *call)
{
    return call->can_poll && call->syscall.number != SYS_recvmmsg &&
           !(call->reads && call->file.least_read > 1);
}

// The wait for a socket is done by poll, which can be given the remaining time. poll also leaves a pending
// error for the program's next call, as the original call would have after moving some data.
static void add_wait(struct builder *builder, int64_t done)
{
    struct remainder *remainder = builder->remainder;
    const struct blocking_call *call = builder->call;
    if (done ? !remainder_polls_for_the_rest(call) : !call->can_poll || !builder->deadline_us)
        return;
    remainder->head.file =
        (struct pollfd){(int)call->syscall.arguments[call->file_at], call->reads ? POLLIN : POLLOUT};
    remainder->head.last_events = done ? POLLERR | (call->reads ? 0 : POLLHUP) : 0;
    struct syscall poll = stub_poll_call(
        builder->address, builder->deadline_us ? remainder_milliseconds(builder->deadline_us) : UINT64_MAX);
    push_step(remainder, (struct stub_step){poll, 1, done,
                                            call->syscall.number == SYS_connect ? -EINPROGRESS : -EAGAIN});
}

static void add_step(struct builder *builder, struct stub_step step)
{
    const struct remainder *remainder = builder->remainder;
    size_t count = remainder->step_count;
    if (step.kind == STEP_PLAIN)
        add_wait(builder, count ? remainder->steps[count - 1].done_if_expected : remainder->head.done);
    push_step(builder->remainder, step);
}

// Returns the call with other iovecs. The address and the control messages are left out, because they went
// with the first byte.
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

// Finds what is left of the half-done iovec. Returns how many follow it, or -1 on failure.
static long find_cursor(struct stub_cursor *cursor, const struct builder *builder, uint64_t done)
{
    struct iovec parts[IOV_MAX];
    uint64_t array = 0, skipped = done;
    size_t count = blocking_call_iovecs(builder->call, builder->target, &array), index = 0;
    if (!target_read(builder->target, array, parts, count * sizeof *parts))
        return -1;
    for (; index < count && skipped >= parts[index].iov_len; index++)
        skipped -= parts[index].iov_len;
    if (index == count)
        return -1;
    *cursor = (struct stub_cursor){{(char *)parts[index].iov_base + skipped,
                                    MINIMUM(parts[index].iov_len - skipped, builder->call->wanted - done)},
                                   array + (index + 1) * sizeof *parts};
    return (long)(count - index - 1);
}

// One step moves the rest of the half-done iovec, and the next moves the later ones from the program's own
// array.
static bool skip_iovecs(struct builder *builder, uint64_t done)
{
    struct stub_cursor cursor;
    long later = find_cursor(&cursor, builder, done);
    if (later < 0)
        return false;
    struct iovec part = cursor.part;
    struct syscall first = with_iovecs(builder, add_data(builder, &part, sizeof part), 1);
    if (part.iov_len == builder->call->wanted - done) {
        builder->rest = first;
        return true;
    }
    add_step(builder, (struct stub_step){first, (int64_t)part.iov_len, (int64_t)(done + part.iov_len),
                                         .moves_data = true});
    advance_offset(builder, part.iov_len);
    builder->rest = with_iovecs(builder, cursor.next, (size_t)later);
    return true;
}

// This describes what is left of a message.
struct half_message {
    struct msghdr header; // the program's header; msg_iovlen counts `parts`
    struct iovec parts[MOST_COPIED_IOVECS];
    uint64_t bytes;
};

static bool read_half_message(struct half_message *rest, const struct target *target, uint64_t address,
                              uint64_t done)
{
    struct msghdr *header = &rest->header;
    rest->bytes = 0;
    if (!target_read(target, address, header, sizeof *header) || header->msg_iovlen > LENGTH(rest->parts) ||
        !target_read(target, (uintptr_t)header->msg_iov, rest->parts,
                     header->msg_iovlen * sizeof *rest->parts))
        return false;
    for (struct iovec *part = rest->parts; part < rest->parts + header->msg_iovlen; part++) {
        size_t skipped = MINIMUM(done, part->iov_len);
        *part = (struct iovec){(char *)part->iov_base + skipped, part->iov_len - skipped};
        rest->bytes += part->iov_len;
        done -= skipped;
    }
    return rest->bytes > 0;
}

// Adds a msghdr for the rest of the message to the body, and returns its address.
static uint64_t add_half_message(struct builder *builder, const struct half_message *rest)
{
    size_t count = rest->header.msg_iovlen;
    struct msghdr message = {.msg_iov =
                                 (struct iovec *)add_data(builder, rest->parts, count * sizeof *rest->parts),
                             .msg_iovlen = count};
    if (builder->call->takes_control_messages) {
        message.msg_control = rest->header.msg_control;
        message.msg_controllen = builder->call->control_size;
    }
    return add_data(builder, &message, sizeof message);
}

// Returns the address of the last message's msg_len, or 0 if that message is complete.
static uint64_t read_last_of_batch(struct half_message *rest, const struct blocking_call *call,
                                   const struct target *target, uint64_t done)
{
    uint64_t address = call->syscall.arguments[1] + (done - 1) * sizeof(struct mmsghdr);
    uint64_t length_address = address + offsetof(struct mmsghdr, msg_len);
    uint32_t length;
    bool is_half = call->syscall.number == SYS_sendmmsg && call->wanted &&
                   target_read(target, length_address, &length, sizeof length) &&
                   read_half_message(rest, target, address, length);
    return is_half ? length_address : 0;
}

bool remainder_has_half_message(const struct blocking_call *call, const struct target *target, uint64_t done)
{
    struct half_message rest;
    return read_last_of_batch(&rest, call, target, done) != 0;
}

static void finish_half_message(struct builder *builder, uint64_t done)
{
    const uint64_t *arguments = builder->rest.arguments;
    struct half_message rest;
    uint64_t length_address = read_last_of_batch(&rest, builder->call, builder->target, done);
    if (!length_address)
        return;
    struct syscall send = {SYS_sendmsg, {arguments[0], add_half_message(builder, &rest), arguments[3]}};
    add_step(builder,
             (struct stub_step){send, (int64_t)rest.bytes, (int64_t)done, .message_length = length_address});
}

// The rest is received with the program's control buffer, at its original size.
static bool skip_received_part(struct builder *builder, uint64_t done)
{
    struct half_message rest;
    builder->last.program_header = builder->rest.arguments[1];
    if (!read_half_message(&rest, builder->target, builder->last.program_header, done))
        return false;
    builder->rest.arguments[1] = add_half_message(builder, &rest);
    return true;
}

// Each part of the rest is peeked at first, since a receive that has no room for descriptors closes them. The
// program's header says how much room its last control messages took.
static bool receive_up_to_control_messages(struct builder *builder, uint64_t done)
{
    const uint64_t *arguments = builder->call->syscall.arguments;
    struct stub_cursor cursor;
    struct msghdr header;
    if (arguments[2] & MSG_PEEK || find_cursor(&cursor, builder, done) < 0 ||
        !target_read(builder->target, arguments[1], &header, sizeof header))
        return false;
    header = (struct msghdr){.msg_iov = (struct iovec *)add_data(builder, &cursor, sizeof cursor),
                             .msg_iovlen = 1,
                             .msg_control = header.msg_control,
                             .msg_controllen = header.msg_controllen};
    // The kernel counts ppoll's timeout down, so it holds for all parts together.
    struct pollfd file = {(int)arguments[0], POLLIN};
    struct syscall wait = {SYS_ppoll, {add_data(builder, &file, sizeof file), 1}};
    wait.arguments[2] = builder->deadline_us ? add_time_left(builder) : 0;
    push_step(builder->remainder, (struct stub_step){wait, INT64_MIN, .kind = STEP_WAIT});
    struct syscall peek = {
        SYS_recvmsg, {arguments[0], add_data(builder, &header, sizeof header), MSG_PEEK | MSG_DONTWAIT}};
    push_step(builder->remainder, (struct stub_step){peek, INT64_MIN, .kind = STEP_PEEK});
    builder->rest = (struct syscall){SYS_recvfrom, {arguments[0], 0, 0, MSG_DONTWAIT}};
    builder->last.done_if_expected = (int64_t)builder->call->wanted;
    builder->last.kind = STEP_CONSUME;
    return true;
}

// An interrupted recvmmsg leaves the interruption in the socket as the error of the next call. This step
// consumes that error.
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
    // A peek has consumed nothing, so it starts over.
    if (signature->direction == READS && signature->flags_at && arguments[signature->flags_at] & MSG_PEEK)
        done = 0;
    builder->remainder->head.done = (int64_t)done;
    if (builder->call->stops_before_control_messages)
        return receive_up_to_control_messages(builder, done);
    if (builder->call->takes_control_messages)
        return skip_received_part(builder, done);
    if (!done)
        return true;
    advance_offset(builder, done);
    // The first part has already connected the socket, and the program expects only one notification for a
    // zero-copy send.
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
    // After moving some data, splice would not have waited for its pipe to fill again.
    if (signature->number == SYS_splice)
        arguments[5] |= SPLICE_F_NONBLOCK;
    if (signature->number == SYS_recvmmsg)
        take_pending_error(builder, done);
    return true;
}

static bool set_timeout(struct builder *builder)
{
    const struct blocking_call *call = builder->call;
    uint64_t *argument = &builder->rest.arguments[call->signature->timeout_at];
    struct io_uring_timeout extra;
    if (call->timeout == TIMEOUT_MILLISECONDS) {
        *argument = remainder_milliseconds(builder->deadline_us);
    } else if (call->timeout == TIMEOUT_TIMESPEC) {
        *argument = add_time_left(builder);
    } else if (call->timeout == TIMEOUT_IO_URING) {
        if (!target_read(builder->target, *argument, &extra, sizeof extra))
            return false;
        extra.timespec = add_time_left(builder);
        *argument = add_data(builder, &extra, sizeof extra);
    }
    return true;
}

static bool build(struct builder builder, uint64_t done)
{
    struct remainder *remainder = builder.remainder;
    *remainder = (struct remainder){.head = {.deadline_us = builder.deadline_us, builder.call->control_size}};
    _Static_assert(sizeof builder.call->file <= sizeof remainder->head.settings, "it has room");
    memcpy(remainder->head.settings, &builder.call->file, sizeof builder.call->file);
    if ((done && !skip_data(&builder, done)) || (builder.deadline_us && !set_timeout(&builder)))
        return false;
    builder.last.syscall = builder.rest;
    add_step(&builder, builder.last);
    remainder->head.step =
        add_data(&builder, remainder->steps, remainder->step_count * sizeof *remainder->steps);
    return true;
}

// The stack may have little room, so the frame is as small as possible. Its address depends on its size, so
// it is built twice.
bool remainder_init(struct remainder *remainder, const struct blocking_call *call,
                    const struct target *target, const struct cpu_registers *program, uint64_t done,
                    uint64_t deadline_us)
{
    struct builder builder = {
        remainder, call, target, 0, deadline_us, call->syscall, {.expected = INT64_MIN, .moves_data = true}};
    if (!build(builder, done))
        return false;
    size_t size = remainder->body_size;
    builder.address = stub_remainder_address(program, size);
    return build(builder, done) && remainder->body_size == size;
}
