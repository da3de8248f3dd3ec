// Blocks in a call that moves bytes. Beyond those of state.h, the words are:
//   pipe, unix, tcp, datagram, pty  what the bytes go through
//   half                            some bytes have moved when the call blocks
//   waitall, lowat                  what makes a receive from a stream socket wait for the rest
#include "sockets.h"

#include <fcntl.h>
#include <pty.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

enum { RECEIVED = 48, SENT = 512 << 10, FIRST_PART = 10, SECOND_PART = 20 };
// Neither occurs in the pattern.
enum { FILLER = 0xfe, END_MARK = 0xff };

static int ours, theirs, flags, staging[2];
static size_t size, arrived;
static unsigned char pattern[SENT], buffer[2 * RECEIVED], *data;
static struct iovec parts[3], original_parts[3];
static struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
static struct mmsghdr messages[2] = {{.msg_hdr = {.msg_iov = parts, .msg_iovlen = 1}},
                                     {.msg_hdr = {.msg_iov = parts + 1, .msg_iovlen = 2}}};
static struct {
    long count;
    uint32_t checksum;
    sem_t complete;
} * drained;

static uint32_t add_to_checksum(uint32_t sum, const unsigned char *bytes, long count)
{
    for (long i = 0; i < count; i++)
        sum = sum * 31 + bytes[i] + 1;
    return sum;
}

static void open_terminal(void)
{
    struct termios settings;
    CHECK(openpty(&theirs, &ours, NULL, NULL, NULL) == 0 && tcgetattr(ours, &settings) == 0);
    cfmakeraw(&settings);
    // With a VMIN, the timer starts only at the first byte.
    settings.c_cc[VMIN] = timeout_ms < 0 || has("half") ? RECEIVED : 0;
    settings.c_cc[VTIME] = timeout_ms < 0 ? 0 : timeout_ms / 100;
    CHECK(tcsetattr(ours, TCSANOW, &settings) == 0);
}

static void open_channel(bool sending)
{
    int ends[2];
    if (has("pty")) {
        open_terminal();
    } else if (has("pipe") || has("datagram")) {
        CHECK((has("pipe") ? pipe(ends) : socketpair(AF_UNIX, SOCK_DGRAM, 0, ends)) == 0);
        ours = ends[sending];
        theirs = ends[!sending];
    } else {
        struct listener listener = start_listening();
        ours = connect_to(&listener);
        theirs = accept(listener.fd, NULL, NULL);
    }
    if (!has("pty"))
        set_socket_timeout(ours, sending ? SO_SNDTIMEO : SO_RCVTIMEO);
}

static void prepare_transfer(bool sending)
{
    open_channel(sending);
    for (size_t i = 0; i < SENT; i++)
        pattern[i] = (i + i / 251) % 251;
    data = sending ? pattern : buffer;
    size = sending ? SENT : RECEIVED;
    parts[0] = (struct iovec){data, FIRST_PART};
    parts[1] = (struct iovec){data + FIRST_PART, SECOND_PART};
    parts[2] = (struct iovec){data + FIRST_PART + SECOND_PART, size - FIRST_PART - SECOND_PART};
    memcpy(original_parts, parts, sizeof parts);
}

static void check_arguments(void)
{
    CHECK(memcmp(parts, original_parts, sizeof parts) == 0);
    CHECK(message.msg_iov == parts && message.msg_iovlen == 3);
    CHECK(messages[1].msg_hdr.msg_iov == parts + 1 && messages[1].msg_hdr.msg_iovlen == 2);
}

static void supply(size_t count)
{
    CHECK(write(theirs, pattern + arrived, count) == (ssize_t)count);
    arrived += count;
}

static void prepare_receive(void)
{
    prepare_transfer(false);
    CHECK(pipe(staging) == 0);
    flags = has("waitall") ? MSG_WAITALL : 0;
    CHECK(!has("lowat") || setsockopt(ours, SOL_SOCKET, SO_RCVLOWAT, &(int){RECEIVED}, sizeof(int)) == 0);
    if (has("half"))
        supply(has("datagram") ? FIRST_PART : FIRST_PART + SECOND_PART / 2);
}

// More than is missing, since TCP wakes a reader only for a whole SO_RCVLOWAT of unread bytes.
static void supply_the_rest(void)
{
    if (has("datagram") && !arrived)
        supply(FIRST_PART);
    supply(RECEIVED);
}

static long conclude_receive(long result)
{
    int error = errno, pending = 0;
    check_arguments();
    if (has("splice") && result > 0)
        CHECK(read(staging[0], buffer, result) == result);
    // An interrupted recvmmsg leaves its error for the next call.
    getsockopt(ours, SOL_SOCKET, SO_ERROR, &pending, &(socklen_t){sizeof pending});
    snprintf(details, sizeof details, "checksum %x, messages of %u and %u, pending error %d",
             add_to_checksum(0, buffer, sizeof buffer), messages[0].msg_len, messages[1].msg_len, pending);
    errno = error;
    return result;
}

static void fill_channel(void)
{
    unsigned char filler[4096];
    memset(filler, FILLER, sizeof filler);
    CHECK(fcntl(ours, F_SETFL, O_NONBLOCK) == 0);
    while (write(ours, filler, sizeof filler) > 0)
        ;
    CHECK(errno == EAGAIN && fcntl(ours, F_SETFL, 0) == 0);
}

static void prepare_send(void)
{
    prepare_transfer(true);
    drained = shared_memory(sizeof *drained);
    CHECK(sem_init(&drained->complete, 1, 0) == 0);
    if (has("sendfile")) {
        staging[0] = memfd_create("source", 0);
        CHECK(pwrite(staging[0], pattern, SENT, 0) == SENT);
    } else if (has("splice_out")) {
        CHECK(pipe(staging) == 0 && fcntl(staging[1], F_SETPIPE_SZ, SENT) >= SENT);
        CHECK(write(staging[1], pattern, SENT) == SENT);
    }
    if (!has("half"))
        fill_channel();
}

static void drain(void)
{
    for (unsigned char bytes[4096];;) {
        ssize_t count = read(theirs, bytes, sizeof bytes);
        CHECK(count > 0);
        for (ssize_t i = 0; i < count; i++) {
            if (bytes[i] == END_MARK) {
                CHECK(sem_post(&drained->complete) == 0);
                return;
            }
            if (bytes[i] != FILLER) {
                drained->checksum = add_to_checksum(drained->checksum, bytes + i, 1);
                drained->count++;
            }
        }
    }
}

static long conclude_send(long result)
{
    int error = errno;
    check_arguments();
    while (write(ours, &(unsigned char){END_MARK}, 1) != 1)
        CHECK(errno == EAGAIN);
    CHECK(sem_wait(&drained->complete) == 0);
    long claimed = result < 0        ? 0
                   : has("sendmmsg") ? (long)messages[0].msg_len + messages[1].msg_len
                                     : result;
    bool same = drained->count == claimed && drained->checksum == add_to_checksum(0, pattern, claimed);
    snprintf(details, sizeof details, "the peer got %s", same ? "what was sent" : "other bytes");
    errno = error;
    // How much TCP and terminals buffer varies from run to run, even whether they are quite full.
    if ((has("tcp") || has("pty")) && claimed < SENT && (result > 0 || error == EAGAIN))
        return errno = 0;
    return result;
}

static long in_read(void)
{
    return CALL(read, ours, data, size);
}

static long in_readv(void)
{
    return CALL(readv, ours, parts, 3);
}

static long in_preadv2(void)
{
    return CALL(preadv2, ours, parts, 3, -1, 0);
}

static long in_recv(void)
{
    return CALL_AS(recv(ours, data, size, flags), SYS_recvfrom, ours, data, size, flags);
}

static long in_recvmsg(void)
{
    return CALL(recvmsg, ours, &message, flags);
}

static long in_recvmmsg(void)
{
    return CALL(recvmmsg, ours, messages, 2, 0, NULL);
}

static long in_splice(void)
{
    return CALL(splice, ours, NULL, staging[1], NULL, size, 0);
}

static long in_write(void)
{
    return CALL(write, ours, data, size);
}

static long in_writev(void)
{
    return CALL(writev, ours, parts, 3);
}

static long in_pwritev2(void)
{
    return CALL(pwritev2, ours, parts, 3, -1, 0);
}

static long in_send(void)
{
    return CALL_AS(send(ours, data, size, 0), SYS_sendto, ours, data, size);
}

static long in_sendmsg(void)
{
    return CALL(sendmsg, ours, &message, 0);
}

static long in_sendmmsg(void)
{
    return CALL(sendmmsg, ours, messages, 2, 0);
}

static long in_sendfile(void)
{
    off_t offset = 0;
    long result = CALL(sendfile, ours, staging[0], &offset, size);
    CHECK(offset == (result < 0 ? 0 : result));
    return result;
}

static long in_splice_out(void)
{
    return CALL(splice, staging[0], NULL, ours, NULL, size, 0);
}

#define RECEIVE(call) #call, prepare_receive, in_##call, supply_the_rest, conclude_receive
#define SEND(call) #call, prepare_send, in_##call, drain, conclude_send

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {RECEIVE(read)},     {RECEIVE(readv)},  {RECEIVE(preadv2)}, {RECEIVE(recv)},  {RECEIVE(recvmsg)},
        {RECEIVE(recvmmsg)}, {RECEIVE(splice)}, {SEND(write)},      {SEND(writev)},   {SEND(pwritev2)},
        {SEND(send)},        {SEND(sendmsg)},   {SEND(sendmmsg)},   {SEND(sendfile)}, {SEND(splice_out)},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
