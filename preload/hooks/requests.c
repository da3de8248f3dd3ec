#include "preload/hooks/requests.h"

#include "preload/base/patching.h"
#include "preload/base/recording.h"
#include "preload/base/thread_table.h"

#include <string.h>
#include <sys/time.h>
#include <sys/un.h>

enum { SILENCE_US = 900000, SLOW_SILENCE_S = 10, LONGEST_WAIT_US = 60000000 };

// Anyone may bind an abstract name once it is free, and the answer contains code. So the peer's user is
// checked here, or else its proof with the first answer.
long request_connect(const char *address, enum request_kind kind)
{
    // A program that has not started yet can wait, but a running one must not be held up for long. During a
    // scan memattach hangs up when it finishes or dies, so that timeout matters only if it was stopped.
    const struct timeval timeout = kind == REQUEST_START  ? (struct timeval){10, 0}
                                   : kind == REQUEST_SCAN ? (struct timeval){600, 0}
                                                          : (struct timeval){0, SILENCE_US};
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    uid_t owner = 0;
    bool needs_proof = *address == '=';
    for (const char *digit = address; *digit >= '0' && *digit <= '9'; digit++)
        owner = owner * 10 + (uid_t)(*digit - '0');
    address = strchrnul(address, ':');
    if (!*address++)
        return -1;
    size_t length = (size_t)(strchrnul(address, ':') - address);
    memcpy(name.sun_path + 1, address, length);

    long fd = SYSCALL(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;
    SYSCALL(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    SYSCALL(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (SYSCALL(connect, fd, &name, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0 &&
        SYSCALL(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        (needs_proof || peer.uid == owner))
        return fd;
    SYSCALL(close, fd);
    return -1;
}

// The vDSO is avoided, since a request may come from a thread that has given up the processor's counter.
static uint64_t now_us(void)
{
    struct timespec now = {0};
    SYSCALL(clock_gettime, CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static bool send_message(long fd, const void *bytes, size_t size)
{
    return SYSCALL(sendto, fd, bytes, size, MSG_NOSIGNAL) == (long)size;
}

static long request_receive(long fd, struct msghdr *message)
{
    // Each signal starts the timeout again.
    enum { FEW_INTERRUPTIONS = 3 };
    uint64_t start_us = now_us();
    long size = -EINTR;
    for (int i = 0; size == -EINTR && (i <= FEW_INTERRUPTIONS || now_us() - start_us < SILENCE_US); i++)
        size = SYSCALL(recvmsg, fd, message, MSG_CMSG_CLOEXEC);
    return size;
}

static bool receive_exactly(long fd, void *bytes, size_t size)
{
    struct iovec content = {bytes, size};
    return request_receive(fd, &(struct msghdr){.msg_iov = &content, .msg_iovlen = 1}) == (long)size;
}

bool request_receive_with_fds(long fd, void *bytes, size_t size, int fds[2])
{
    struct {
        size_t size;
        int level, type, fds[2];
    } rights = {.fds = {-1, -1}};
    _Static_assert(sizeof rights == CMSG_LEN(2 * sizeof(int)), "a control message with two descriptors");
    struct iovec content = {bytes, size};
    struct msghdr message = {
        .msg_iov = &content, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
    bool is_whole = request_receive(fd, &message) == (long)size;
    memcpy(fds, rights.fds, sizeof rights.fds);
    return is_whole;
}

static bool send_request(long fd, const char *address, struct library_request *request)
{
    request->interface = (uintptr_t)&library_interface;
    memcpy(request->hooks, library_interface.hooks, sizeof request->hooks);
    stpcpy(request->address, strchrnul(address, ':'));
    return send_message(fd, request, sizeof *request);
}

long request_send(const char *address, struct library_request *request)
{
    long fd = request_connect(address, request->kind);
    if (fd < 0 || send_request(fd, address, request))
        return fd;
    SYSCALL(close, fd);
    return -1;
}

static bool receive_turn(long fd, struct request_turn *turn)
{
    const struct timeval patient = {SLOW_SILENCE_S, 0};
    for (uint64_t start_us = now_us();
         now_us() - start_us < LONGEST_WAIT_US && receive_exactly(fd, turn, sizeof *turn);) {
        if (turn->is_slow)
            SYSCALL(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &patient, sizeof patient);
        if (turn->has_come)
            return true;
    }
    return false;
}

bool request_await_turn(long fd, const char *address)
{
    struct request_turn turn;
    return receive_turn(fd, &turn) &&
           (*address != '=' || memcmp(address + 1, turn.proof, sizeof turn.proof - 1) == 0);
}

long request_exec(const char *address, int program, const char *path, char library[LIBRARY_PATH_SIZE],
                  int *copy)
{
    struct library_request request = {REQUEST_EXEC, .subject = (uint64_t)program};
    int fds[2] = {-1, -1};
    memcpy(request.path, path, strnlen(path, sizeof request.path - 1));
    long fd = request_send(address, &request);
    if (fd < 0)
        return -1;
    if (!request_await_turn(fd, address) || !request_receive_with_fds(fd, library, LIBRARY_PATH_SIZE, fds)) {
        request_finish(fd, -EPROTO);
        return -1;
    }
    *copy = fds[0];
    return fd;
}

void request_scan(const char *address)
{
    long fd = request_send(address,
                           &(struct library_request){REQUEST_SCAN, .subject = (uint64_t)thread_kernel_id()});
    if (fd < 0)
        return;
    if (request_await_turn(fd, address))
        receive_exactly(fd, &(char){0}, 1);
    SYSCALL(close, fd);
}

bool request_move(long fd, char address[HANDSHAKE_ADDRESS_SIZE])
{
    struct library_request request = {REQUEST_MOVED, .subject = (uint64_t)thread_kernel_id()};
    char answer[HANDSHAKE_ADDRESS_SIZE];
    bool has_changed = send_request(fd, address, &request) && request_await_turn(fd, address) &&
                       receive_exactly(fd, answer, sizeof answer) &&
                       strncmp(answer, address, sizeof answer) != 0;
    if (has_changed)
        memcpy(address, answer, sizeof answer);
    return has_changed;
}

int request_receive_plan(long fd)
{
    struct patch_plan *plan = &library_interface.plan;
    return receive_exactly(fd, plan, sizeof *plan) ? patching_map_pages(&library_interface) : -EPROTO;
}

void request_finish(long fd, int32_t result)
{
    if (send_message(fd, &result, sizeof result) && result != -EPROTO)
        receive_turn(fd, &(struct request_turn){0});
    SYSCALL(close, fd);
}

void request_hooks(const char *address, uint64_t module, enum hook_occasion occasion)
{
    struct patch_plan *plan = &library_interface.plan;
    uint32_t known = plan->patch_count;
    long fd = request_send(address, &(struct library_request){REQUEST_HOOKS, .subject = module});
    if (fd < 0)
        return;
    plan->page_count = library_interface.mapped_page_count;
    int32_t result = request_await_turn(fd, address) && send_message(fd, plan, sizeof *plan)
                         ? request_receive_plan(fd)
                         : -EPROTO;
    if (result == 0)
        result = occasion == HOOK_AGAIN ? patching_apply_again(plan, known) : patching_apply(plan);
    request_finish(fd, result);
}
