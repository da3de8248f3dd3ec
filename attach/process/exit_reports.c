#include "attach/process/exit_reports.h"

#include "attach/process/ending.h"
#include "share/util/memory.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { PAYLOAD_AT = NLMSG_HDRLEN + sizeof(struct cn_msg) };
#define EVENT_AT(field) (PAYLOAD_AT + offsetof(struct proc_event, field))

// Passes the exits of main threads, and of other threads unless their status is 0.
static bool filter_exits(int socket)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_AT(what)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(PROC_EVENT_EXIT), 0, 7),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_AT(event_data.exit.exit_code)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_AT(event_data.exit.process_pid)),
        BPF_STMT(BPF_MISC | BPF_TAX, 0),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, EVENT_AT(event_data.exit.process_tgid)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_X, 0, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = {LENGTH(code), code};
    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0;
}

static bool request(int socket, enum proc_cn_mcast_op operation)
{
    char message[PAYLOAD_AT + sizeof operation];
    memcpy(message, &(struct nlmsghdr){sizeof message, NLMSG_DONE}, NLMSG_HDRLEN);
    memcpy(message + NLMSG_HDRLEN, &(struct cn_msg){{CN_IDX_PROC, CN_VAL_PROC}, .len = sizeof operation},
           sizeof(struct cn_msg));
    memcpy(message + PAYLOAD_AT, &operation, sizeof operation);
    return send(socket, message, sizeof message, 0) == sizeof message;
}

static bool kernel_keeps_statuses(void)
{
    struct ending ending;
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    if (child < 0)
        return false;
    ending_init(&ending, child);
    bool is_kept = waitpid(child, NULL, 0) == child && ending_status(&ending, &status);
    ending_deinit(&ending);
    return is_kept;
}

// The reports give the pids of the first pid namespace.
static bool is_useful(void)
{
    static const char first_namespace[] = "pid:[4026531836]";
    char namespace[sizeof first_namespace] = "";
    return readlink("/proc/self/ns/pid", namespace, sizeof namespace - 1) > 0 &&
           strcmp(namespace, first_namespace) == 0 && !kernel_keeps_statuses();
}

int exit_reports_open(void)
{
    struct sockaddr_nl address = {AF_NETLINK, .nl_groups = CN_IDX_PROC};
    AUTO_CLOSE int fd =
        is_useful() ? socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_CONNECTOR) : -1;
    return fd >= 0 && filter_exits(fd) && bind(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
                   request(fd, PROC_CN_MCAST_LISTEN)
               ? take_fd(&fd)
               : -1;
}

void exit_reports_close(int *socket)
{
    if (*socket >= 0)
        request(*socket, PROC_CN_MCAST_IGNORE);
    close_fd_at(socket);
}

bool exit_reports_next(int socket, pid_t *pid, int *status)
{
    while (socket >= 0) {
        char message[PAYLOAD_AT + sizeof(struct proc_event)] = "";
        struct sockaddr_nl sender = {0};
        struct proc_event event;
        // ENOBUFS says that some reports were dropped.
        if (recvfrom(socket, message, sizeof message, 0, (struct sockaddr *)&sender,
                     &(socklen_t){sizeof sender}) < 0 &&
            errno != ENOBUFS)
            break;
        memcpy(&event, message + PAYLOAD_AT, sizeof event);
        *pid = event.event_data.exit.process_tgid;
        *status = (int)event.event_data.exit.exit_code;
        if (*pid && sender.nl_pid == 0)
            return true;
    }
    return false;
}
