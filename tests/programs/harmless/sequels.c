// States in which what matters is what comes after the call: the next call's error, a descriptor that came
// with the last bytes, the cleanup of a cancelled thread.
#include "sockets.h"

#include <sys/epoll.h>

static char bytes[1 << 20];
static int ours, theirs;

static void connect_and_send_half(void)
{
    struct listener listener = start_listening();
    ours = connect_to(&listener);
    theirs = accept(listener.fd, NULL, NULL);
    CHECK(write(theirs, "ab", 2) == 2);
}

// Dissolving the connection resets it, though the program has this end open too.
static void reset(void)
{
    CHECK(connect(theirs, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)) == 0);
}

static long in_write(void)
{
    return CALL(write, ours, bytes, sizeof bytes) > 0;
}

static long write_again(long result)
{
    return result > 0 ? write(ours, bytes, 1) : result;
}

static long in_recv(void)
{
    return CALL(recvfrom, ours, bytes, 4, MSG_WAITALL, NULL, NULL);
}

static long recv_again(long result)
{
    return result == 2 ? recv(ours, bytes, 4, 0) : result;
}

static union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} control;
static struct msghdr message = {NULL, 0, &(struct iovec){bytes, 4}, 1, &control, sizeof control, 0};

static long in_recvmsg(void)
{
    if (!has("half"))
        CHECK(read(ours, bytes, 2) == 2);
    message.msg_iov->iov_len = has("half") ? 4 : 2;
    return CALL(recvmsg, ours, &message, MSG_WAITALL);
}

static void send_descriptor(void)
{
    control.header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    message.msg_iov->iov_len = 2;
    CHECK(sendmsg(theirs, &message, 0) == 2);
}

static long count_control_bytes(long result)
{
    snprintf(details, sizeof details, "%zu control bytes of type %d, flags %x", message.msg_controllen,
             control.header.cmsg_type, message.msg_flags);
    return result;
}

enum { DESCRIPTORS = 3, PATTERN = 251 };

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(DESCRIPTORS * sizeof(int))];
};

static void fill_with_pattern(void)
{
    connect_and_send_half();
    set_socket_timeout(ours, SO_RCVTIMEO);
    CHECK(read(ours, bytes, 2) == 2);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)(i % PATTERN);
}

// With "descriptors", a message's last byte carries some. The call may then end early, but must lose none.
static bool receive_message(void)
{
    static char got[sizeof bytes];
    struct iovec parts[16] = {0};
    union rights rights;
    size_t count = has("many") ? COUNT(parts) : 4, share = sizeof got / (count / 2);
    for (size_t i = 0; i < count; i += 2)
        parts[i] = (struct iovec){got + i / 2 * share, share};
    memset(got, 0, sizeof got);
    struct msghdr header = {NULL, 0, parts, count, &rights, sizeof rights, 0};
    size_t done = CALL(recvmsg, ours, &header, MSG_WAITALL);
    while (has("descriptors") && done < sizeof got && !header.msg_flags) {
        parts[0] = (struct iovec){got + done, sizeof got - done};
        header = (struct msghdr){NULL, 0, parts, 1, &rights, sizeof rights, 0};
        done += CALL(recvmsg, ours, &header, 0);
    }
    bool is_right = done == sizeof got && !header.msg_flags && memcmp(got, bytes, sizeof got) == 0 &&
                    header.msg_controllen == has("descriptors") * sizeof rights;
    for (int i = 0; is_right && header.msg_controllen && i < DESCRIPTORS; i++)
        is_right = close(((int *)CMSG_DATA(&rights.header))[i]) == 0;
    return is_right;
}

static long receive_messages(void)
{
    long wrong = 0;
    while (!shared->released)
        wrong += !receive_message();
    return wrong;
}

static void send_message(void)
{
    union rights rights = {.bytes = {0}};
    rights.header = (struct cmsghdr){CMSG_LEN(DESCRIPTORS * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    struct iovec part = {bytes + sizeof bytes - 1, 1};
    struct msghdr last = {NULL, 0, &part, 1, &rights, has("descriptors") * sizeof rights, 0};
    CHECK(write(theirs, bytes, sizeof bytes - 1) == sizeof bytes - 1 && sendmsg(theirs, &last, 0) == 1);
}

static void send_forever(void)
{
    for (;;)
        send_message();
}

static atomic_int waiter, cleanups;

// Since glibc 2.41, a call that has moved data returns, and close() would be where the thread is cancelled.
static void clean_up(const int *fd)
{
    cleanups += syscall(SYS_close, *fd) == 0;
}

static void *wait_until_cancelled(void *unused)
{
    __attribute__((cleanup(clean_up))) int fd = epoll_create1(0);
    waiter = 1;
    if (has("recv"))
        recv(ours, bytes, 4, MSG_WAITALL);
    else
        epoll_wait(fd, &(struct epoll_event){0}, 1, 3600000);
    return unused;
}

static long cancel_when_released(void)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, wait_until_cancelled, NULL) == 0);
    // This thread has a child, so the other is stopped whenever this one is.
    while (!shared->released || !waiter)
        usleep(1000);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, NULL) == 0);
    return 1 - cleanups;
}

// MSG_WAITALL must not join two of them.
static long exchange_datagrams(void)
{
    int ends[2];
    long wrong = 0;
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    while (!shared->released && !wrong) {
        CHECK(send(ends[0], bytes, 8, 0) == 8 && send(ends[0], bytes, 8, 0) == 8);
        wrong = recv(ends[1], bytes, 16, MSG_WAITALL) != 8 || recv(ends[1], bytes, 8, 0) != 8;
    }
    return wrong;
}

int main(int argc, char **argv)
{
    static const struct state states[] = {
        {"write_then_reset", connect_and_send_half, in_write, reset, write_again},
        {"recv_then_reset", connect_and_send_half, in_recv, reset, recv_again},
        {"recvmsg_descriptor", connect_and_send_half, in_recvmsg, send_descriptor, count_control_bytes},
        {"recvmsg_loop", fill_with_pattern, receive_messages, send_forever, .meanwhile = send_message},
        {"cancelled_wait", connect_and_send_half, cancel_when_released},
        {"datagrams", NULL, exchange_datagrams},
    };
    CHECK(argc > 1);
    return enter_state(argv, states, COUNT(states));
}
