#include "share/protocol/control.h"

#include "share/util/memory.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

const char *program_limit_text(uint64_t limit)
{
    static const char *const texts[] = {[LIMIT_ADDRESS_SPACE] = "address space (RLIMIT_AS, ulimit -v)",
                                        [LIMIT_DATA] = "data (RLIMIT_DATA, ulimit -d)",
                                        [LIMIT_LOCKED_MEMORY] = "locked memory (RLIMIT_MEMLOCK, ulimit -l)"};
    return limit < LENGTH(texts) ? texts[limit] : "a resource";
}

static const char *sandbox_loss_text(uint64_t loss)
{
    switch (loss) {
    case LOSS_OF_ALL_CALLS:
        return "the program entered strict seccomp mode, which leaves the tracking library no system call";
    case LOSS_OF_MAPPING:
        return "the program's seccomp filter forbids mmap or mremap, which a new thread's buffers take";
    case LOSS_OF_PROBING:
        return "the program's seccomp filter forbids rt_sigprocmask and futex, and reading stacks safely "
               "takes "
               "one of them";
    case LOSS_OF_CLOCK:
        return "the program's sandbox forbids reading the clock";
    default:
        return "the program's sandbox forbids what the tracking library needs";
    }
}

char *end_reason_text(uint64_t reason, uint64_t detail)
{
    switch (reason) {
    case END_DETACHED:
        return must_strdup("memattach was told to detach");
    case END_DURATION:
        return must_strdup("its duration was over");
    case END_EXITED:
        return detail ? must_asprintf("the program exited with status %d", (int)(detail - 1))
                      : must_strdup("the program ended");
    case END_SIGNALLED:
        return must_asprintf("the program was ended by signal %d (%s)", (int)detail, strsignal((int)detail));
    case END_EXEC:
        return must_strdup("the program replaced itself with another (exec)");
    case END_MEMATTACH_GONE:
        return must_strdup("memattach was killed");
    case END_READER_STALLED:
        return must_strdup("the reader stalled, and the program was not kept waiting for it");
    case END_LIBRARY_FAILED:
        return must_strdup(
            "the tracking library ran out of memory, or met more than 16384 threads or 4096 modules");
    case END_BAD_EVENTS:
        return must_strdup("the program overwrote its event buffers or wrote into the pipe");
    case END_READER_LIMIT:
        return must_strdup("the reader reached its limit of memory, of distinct stacks or of modules");
    case END_WRITE_FAILED:
        return must_asprintf("the trace could not be written (%s)", strerror((int)detail));
    case END_SNAPSHOT_PARTIAL:
        return must_strdup("only part of the heap could be examined");
    case END_SNAPSHOT:
        return must_strdup("the whole heap had been examined");
    case END_NEAR_LIMIT:
        return must_asprintf(
            "the program came near its limit on %s, and was given the tracking library's memory",
            program_limit_text(detail));
    case END_SANDBOXED:
        return must_strdup(sandbox_loss_text(detail));
    default:
        return must_strdup("of a reason that this version does not know");
    }
}

bool end_reason_is_failure(uint64_t reason)
{
    return reason >= END_MEMATTACH_GONE && reason <= END_NEAR_LIMIT && reason != END_SNAPSHOT;
}

union fd_space {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(IMAGE_FD_COUNT * sizeof(int))];
};

bool send_with_fds(int socket, const void *bytes, size_t size, const int *fds, size_t fd_count)
{
    union fd_space space = {0};
    struct iovec content = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &content, .msg_iovlen = 1};
    if (fd_count) {
        message.msg_control = &space;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        space.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(space.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) == (ssize_t)size;
}

void control_send(int socket, const struct control_message *message)
{
    struct pollfd room = {socket, POLLOUT, 0};
    if ((message->kind != CONTROL_STATUS && message->kind != CONTROL_NOTE) || poll(&room, 1, 0) > 0)
        send_with_fds(socket, message, sizeof *message, NULL, 0);
}

void control_send_text(int socket, enum control_kind kind, const char *text)
{
    struct control_message message = {kind};
    snprintf(message.command, sizeof message.command, "%s", text);
    control_send(socket, &message);
}

bool control_receive(int socket, struct control_message *message, int *fds)
{
    union fd_space space = {0};
    struct iovec content = {message, sizeof *message};
    struct msghdr header = {.msg_iov = &content, .msg_iovlen = 1};
    if (fds) {
        header.msg_control = &space;
        header.msg_controllen = sizeof space;
        memset(fds, -1, IMAGE_FD_COUNT * sizeof(int));
    }
    ssize_t size;
    // A peer that closed with messages unread is reported first, ahead of those that it sent.
    do
        size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size != sizeof *message)
        return false;
    if (fds && CMSG_FIRSTHDR(&header) && space.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, space.bytes + CMSG_LEN(0), space.header.cmsg_len - CMSG_LEN(0));
    return true;
}
