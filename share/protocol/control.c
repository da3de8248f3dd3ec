#include "share/protocol/control.h"

#include "share/util/memory.h"
#include "share/util/units.h"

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
    static const char *const texts[] = {
        [LOSS_OF_ALL_CALLS] =
            "the program entered strict seccomp mode, which leaves the tracking library no system call",
        [LOSS_OF_MAPPING] =
            "the program's seccomp filter forbids mmap or mremap, which a new thread's buffers take",
        [LOSS_OF_PROBING] =
            "the program's seccomp filter forbids rt_sigprocmask and futex, and reading stacks "
            "safely takes one of them",
        [LOSS_OF_CLOCK] = "the program's sandbox forbids reading the clock",
    };
    return loss < LENGTH(texts) ? texts[loss]
                                : "the program's sandbox forbids what the tracking library needs";
}

char *end_reason_text(uint64_t reason, uint64_t detail)
{
    static const char *const texts[] = {
        [END_DETACHED] = "memattach was told to detach",
        [END_DURATION] = "its duration was over",
        [END_EXITED] = "the program ended",
        [END_OOM_KILLED] = "the kernel's OOM killer ended the program",
        [END_EXEC] = "the program replaced itself with another (exec)",
        [END_MEMATTACH_GONE] = "memattach was killed",
        [END_READER_STALLED] = "the reader stalled, and the program was not kept waiting for it",
        [END_LIBRARY_FAILED] = "the tracking library ran out of memory, or met more than 16384 threads",
        [END_BAD_EVENTS] = "the program overwrote its event buffers or wrote into the pipe",
        [END_READER_LIMIT] = "the reader reached its limit of memory or of distinct stacks",
        [END_SNAPSHOT_PARTIAL] = "only part of the heap could be examined",
        [END_SNAPSHOT] = "the whole heap had been examined",
    };
    if (reason == END_EXITED && detail)
        return must_asprintf("the program exited with status %d", (int)(detail - 1));
    if (reason == END_SIGNALLED)
        return must_asprintf("the program was ended by signal %d (%s)", (int)detail, strsignal((int)detail));
    if (reason == END_WRITE_FAILED)
        return must_asprintf("the trace could not be written (%s)", strerror((int)detail));
    if (reason == END_NEAR_LIMIT)
        return must_asprintf(
            "the program came near its limit on %s, and was given the tracking library's memory",
            program_limit_text(detail));
    if (reason == END_SANDBOXED)
        return must_strdup(sandbox_loss_text(detail));
    bool is_known = reason < LENGTH(texts) && texts[reason];
    return must_strdup(is_known ? texts[reason] : "of a reason that this version does not know");
}

bool end_reason_is_failure(uint64_t reason)
{
    return reason >= END_MEMATTACH_GONE && reason <= END_NEAR_LIMIT && reason != END_SNAPSHOT;
}

char *gaps_text(uint64_t count, uint64_t duration_us, uint64_t untracked_blocks)
{
    return must_asprintf(
        "%s gap%s of %s%s, in which the reader was stopped or held up and events were dropped; "
        "%s block%s that may have been freed then %s not counted as leaked",
        human_count(count).text, count == 1 ? "" : "s", human_duration(duration_us).text,
        count == 1 ? "" : " in all", human_count(untracked_blocks).text, untracked_blocks == 1 ? "" : "s",
        untracked_blocks == 1 ? "is" : "are");
}

char *missed_text(enum missed_kind kind, uint64_t count)
{
    const char *plural = count == 1 ? "" : "es";
    struct human number = human_count(count);
    switch (kind) {
    case MISSED_UNFOLLOWED_CHILDREN:
        return must_asprintf(
            "%s child process%s ran unrecorded; record with -f (--follow-forks) to include %s", number.text,
            plural, count == 1 ? "it" : "them");
    case MISSED_CHILDREN:
        return must_asprintf("%s child process%s could not be recorded, nor what %s started", number.text,
                             plural, count == 1 ? "it" : "they");
    case MISSED_STARTS:
        return must_asprintf(
            "after %s exec%s, the new program ran unrecorded until memattach had attached to it", number.text,
            count == 1 ? "" : "s");
    case MISSED_GO_CHILDREN:
        return must_strdup("a library in Go may have started children, which cannot be recorded");
    default:
        return must_strdup("after an exec, the new program could not be recorded");
    }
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

bool receive_with_fds(int socket, void *bytes, size_t wanted, int *fds)
{
    union fd_space space = {0};
    struct iovec content = {bytes, wanted};
    struct msghdr header = {.msg_iov = &content, .msg_iovlen = 1};
    if (fds) {
        header.msg_control = &space;
        header.msg_controllen = sizeof space;
        memset(fds, -1, IMAGE_FD_COUNT * sizeof(int));
    }
    ssize_t size;
    // If the peer closed with messages unread, ECONNRESET comes before the messages that it had sent.
    do
        size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size != (ssize_t)wanted)
        return false;
    if (fds && CMSG_FIRSTHDR(&header) && space.header.cmsg_type == SCM_RIGHTS)
        memcpy(fds, space.bytes + CMSG_LEN(0), space.header.cmsg_len - CMSG_LEN(0));
    return true;
}

bool control_receive(int socket, struct control_message *message, int *fds)
{
    return receive_with_fds(socket, message, sizeof *message, fds);
}
