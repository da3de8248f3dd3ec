#include "preload/join.h"

#include "preload/interface.h"
#include "preload/patching.h"
#include "preload/session.h"
#include "preload/system.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

// The first program has not started yet and is waited for. A later one must not be held up for long.
static const struct timeval start_patience = {10, 0}, running_patience = {0, 900000};

// Anyone may take an abstract name once it is free, and the answer is code: check who gives it.
static long connect_to(const char *address, const struct timeval *patience)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    uid_t owner = 0;
    for (; *address >= '0' && *address <= '9'; address++)
        owner = owner * 10 + (uid_t)(*address - '0');
    if (*address++ != ':')
        return -1;
    size_t length = (size_t)(strchrnul(address, ':') - address);
    memcpy(name.sun_path + 1, address, length);

    long fd = SYSCALL(socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    struct ucred peer = {.uid = (uid_t)-1};
    socklen_t size = sizeof peer;
    SYSCALL(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, patience, sizeof *patience);
    SYSCALL(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, patience, sizeof *patience);
    if (SYSCALL(connect, fd, &name, offsetof(struct sockaddr_un, sun_path) + 1 + length) == 0 &&
        SYSCALL(getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == owner)
        return fd;
    SYSCALL(close, fd);
    return -1;
}

static bool send_message(long fd, const void *bytes, size_t size)
{
    return SYSCALL(sendto, fd, bytes, size, MSG_NOSIGNAL) == (long)size;
}

static long receive(long fd, struct msghdr *message)
{
    enum { MAX_INTERRUPTIONS = 3 };
    long size = -EINTR;
    for (int i = 0; i <= MAX_INTERRUPTIONS && size == -EINTR; i++)
        size = SYSCALL(recvmsg, fd, message, MSG_CMSG_CLOEXEC);
    return size;
}

static bool receive_exactly(long fd, void *bytes, size_t size)
{
    struct iovec content = {bytes, size};
    return receive(fd, &(struct msghdr){.msg_iov = &content, .msg_iovlen = 1}) == (long)size;
}

// Receives the settings with the shared memory and the pipe, and makes a session of them.
static int receive_session(long fd)
{
    struct session_settings *settings = &library_interface.request.settings;
    struct {
        size_t size;
        int level, type, memory_fd, pipe_fd;
    } rights = {.memory_fd = -1, .pipe_fd = -1};
    _Static_assert(sizeof rights == CMSG_LEN(2 * sizeof(int)), "a control message with two descriptors");
    struct iovec content = {settings, sizeof *settings};
    struct msghdr message = {
        .msg_iov = &content, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};

    int result = -EPROTO;
    if (receive(fd, &message) == sizeof *settings && rights.pipe_fd >= 0)
        result = session_create(settings, rights.memory_fd, rights.pipe_fd, rights.pipe_fd);
    else if (rights.pipe_fd >= 0)
        SYSCALL(close, rights.pipe_fd);
    if (rights.memory_fd >= 0)
        SYSCALL(close, rights.memory_fd);
    return result;
}

// Before the session is made, whose mappings could take the pages that the plan has chosen.
static int receive_plan(long fd)
{
    struct patch_plan *plan = &library_interface.plan;
    return receive_exactly(fd, plan, sizeof *plan) ? patching_map_pages(&library_interface) : -EPROTO;
}

static struct join_request request_of_kind(const char *address, enum join_kind kind)
{
    struct join_request request = {.kind = kind, .interface = (uintptr_t)&library_interface};
    memcpy(request.hooks, library_interface.hooks, sizeof request.hooks);
    stpcpy(request.address, address);
    return request;
}

static void report_and_close(long fd, int32_t result)
{
    char none;
    if (send_message(fd, &result, sizeof result) && result != -EPROTO)
        receive_exactly(fd, &none, sizeof none);
    SYSCALL(close, fd);
}

void join_recording(const char *address, enum join_kind kind)
{
    struct join_request request = request_of_kind(address, kind);
    long fd = connect_to(address, kind == JOIN_START ? &start_patience : &running_patience);
    if (fd < 0)
        return;
    int32_t result = send_message(fd, &request, sizeof request) ? 0 : -EPROTO;
    if (result == 0 && kind == JOIN_START)
        result = receive_plan(fd);
    if (result == 0)
        result = receive_session(fd);
    if (result == 0 && kind == JOIN_START)
        result = patching_apply(&library_interface.plan);
    if (result == 0)
        result = session_begin();
    if (result == 0)
        session_start_runtimes(kind == JOIN_START ? BEGIN_AT_START : BEGIN_IN_CHILD);
    else
        session_destroy();
    report_and_close(fd, result);
}

bool join_ask_exec(const char *address, int directory, const char *path)
{
    struct join_request request = request_of_kind(address, JOIN_ASK_EXEC);
    size_t length = strnlen(path, sizeof request.path);
    long fd = length < sizeof request.path ? connect_to(address, &running_patience) : -1;
    if (fd < 0)
        return false;
    request.directory = directory;
    memcpy(request.path, path, length);
    char allowed = 0;
    bool answered =
        send_message(fd, &request, sizeof request) && receive_exactly(fd, &allowed, sizeof allowed);
    SYSCALL(close, fd);
    return answered && allowed;
}

void join_ask_hooks(const char *address, uint64_t module)
{
    struct patch_plan *plan = &library_interface.plan;
    struct join_request request = request_of_kind(address, JOIN_ASK_HOOKS);
    long fd = connect_to(address, &running_patience);
    if (fd < 0)
        return;
    request.subject = module;
    plan->page_count = library_interface.mapped_page_count;
    int32_t result = send_message(fd, &request, sizeof request) && send_message(fd, plan, sizeof *plan)
                         ? receive_plan(fd)
                         : -EPROTO;
    report_and_close(fd, result ? result : patching_apply(plan));
}

void join_ask_scan(const char *address)
{
    // memattach hangs up when it is done or dies; this bounds only one that was stopped.
    static const struct timeval scan_patience = {600, 0};
    struct join_request request = request_of_kind(address, JOIN_ASK_SCAN);
    long fd = connect_to(address, &scan_patience);
    char none;
    if (fd < 0)
        return;
    request.subject = (uint64_t)system_thread_id();
    if (send_message(fd, &request, sizeof request))
        receive_exactly(fd, &none, sizeof none);
    SYSCALL(close, fd);
}
