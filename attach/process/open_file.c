#include "attach/process/open_file.h"

#include "share/util/files.h"

#include <fcntl.h>
#include <linux/major.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <termios.h>

// Linux 5.6 added these calls, with the same numbers on every architecture.
enum { SYS_PIDFD_OPEN = 434, SYS_PIDFD_GETFD = 438 };

// A socket that is passed to a process takes on that process's net_cls and net_prio cgroups, so ours must
// match.
static bool has_our_network_class(pid_t tid)
{
    static const char *const controllers[] = {"net_cls", "net_prio"};
    AUTO_FREE char *theirs = proc_read(tid, "cgroup", NULL);
    AUTO_FREE char *ours = proc_read(getpid(), "cgroup", NULL);
    for (size_t i = 0; theirs && ours && i < LENGTH(controllers); i++) {
        const char *their_line = strstr(theirs, controllers[i]), *our_line = strstr(ours, controllers[i]);
        if (their_line && our_line && strncmp(their_line, our_line, strcspn(our_line, "\n") + 1) != 0)
            return false;
    }
    return true;
}

// Returns a descriptor for the same open file. Opening it again through /proc would have side effects.
static int duplicate(const struct target *target, int fd)
{
    AUTO_CLOSE int process = (int)syscall(SYS_PIDFD_OPEN, target->pid, 0);
    return (int)syscall(SYS_PIDFD_GETFD, process, fd, 0);
}

static uint64_t timeval_us(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000 + (uint64_t)time.tv_usec;
}

void open_file_read_socket(struct open_file *file, socket_option_reader *read_option, void *context)
{
    int type, domain, least_read;
    struct timeval read_timeout, write_timeout;
    if (!read_option(context, SO_TYPE, &type, sizeof type) ||
        !read_option(context, SO_DOMAIN, &domain, sizeof domain) ||
        !read_option(context, SO_RCVLOWAT, &least_read, sizeof least_read) ||
        !read_option(context, SO_RCVTIMEO, &read_timeout, sizeof read_timeout) ||
        !read_option(context, SO_SNDTIMEO, &write_timeout, sizeof write_timeout))
        return;
    file->kind = type == SOCK_STREAM ? FILE_STREAM_SOCKET : FILE_MESSAGES;
    file->cannot_pass_descriptors = domain != AF_UNIX;
    file->least_read = type == SOCK_STREAM ? (uint64_t)least_read : 1;
    file->read_timeout_us = timeval_us(read_timeout);
    file->write_timeout_us = timeval_us(write_timeout);
}

static bool get_option(void *socket, int option, void *value, size_t size)
{
    return getsockopt(*(int *)socket, SOL_SOCKET, option, value, &(socklen_t){(socklen_t)size}) == 0;
}

static void examine_socket(struct open_file *file, const struct target *target, pid_t tid, int fd)
{
    AUTO_CLOSE int socket = has_our_network_class(tid) ? duplicate(target, fd) : -1;
    file->kind = FILE_UNREAD_SOCKET;
    open_file_read_socket(file, get_option, &socket);
}

static bool is_pseudo_terminal(dev_t device)
{
    return major(device) - UNIX98_PTY_SLAVE_MAJOR < UNIX98_PTY_MAJOR_COUNT;
}

static bool is_terminal(dev_t device)
{
    AUTO_FREE char *link = must_asprintf("/sys/dev/char/%u:%u/subsystem", major(device), minor(device));
    char subsystem[256] = "";
    return major(device) == TTY_MAJOR || major(device) == TTYAUX_MAJOR || is_pseudo_terminal(device) ||
           (readlink(link, subsystem, sizeof subsystem - 1) > 0 && strstr(subsystem, "/class/tty"));
}

static void examine_terminal(struct open_file *file, const struct target *target, int fd, bool is_pseudo)
{
    enum { US_PER_VTIME = 100000 };
    struct termios settings;
    AUTO_CLOSE int terminal = duplicate(target, fd);
    // Opening a pseudo-terminal again has no side effects, unlike opening a serial line.
    AUTO_CLOSE int located = terminal < 0 && is_pseudo ? proc_locate_fd(target_view(target), fd) : -1;
    if (located >= 0)
        terminal = reopen(located, O_RDONLY | O_NOCTTY | O_NONBLOCK);
    if (tcgetattr(terminal, &settings) != 0)
        return;
    file->kind = FILE_TERMINAL;
    if (settings.c_lflag & ICANON)
        return;
    file->least_read = settings.c_cc[VMIN];
    // With VMIN, the timer starts only after the first byte.
    file->read_timeout_us = file->least_read == 1 ? 0 : (uint64_t)settings.c_cc[VTIME] * US_PER_VTIME;
}

static void examine_device(struct open_file *file, const struct target *target, int fd, dev_t device)
{
    enum { ZERO = 5, FULL = 7, RANDOM = 8, URANDOM = 9, PTY_MASTER = 2 };
    unsigned number = minor(device);
    if (major(device) == MEM_MAJOR &&
        (number == ZERO || number == FULL || number == RANDOM || number == URANDOM))
        file->kind = FILE_ENDLESS;
    else if (major(device) == TTYAUX_MAJOR && number == PTY_MASTER)
        file->kind = FILE_TERMINAL; // a master reports the settings of the other end, so they are not read
    else if (is_terminal(device))
        examine_terminal(file, target, fd, is_pseudo_terminal(device));
    else
        file->kind = FILE_DEVICE;
}

struct open_file open_file_examine(const struct target *target, pid_t tid, int fd)
{
    struct open_file file = {.least_read = 1};
    struct statx status;
    AUTO_FREE char *path = must_asprintf("/proc/%d/fd/%d", tid, fd);
    AUTO_FREE char *name = must_asprintf("fdinfo/%d", fd);
    AUTO_FREE char *details = proc_read(tid, name, NULL);
    // The flag keeps statx from asking a network or FUSE file system, whose server may be the program itself.
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, STATX_TYPE, &status) != 0)
        return file;
    file.is_nonblocking = strtoul(proc_status_field(details, "flags"), NULL, 8) & O_NONBLOCK;
    if (S_ISSOCK(status.stx_mode))
        examine_socket(&file, target, tid, fd);
    else if (S_ISCHR(status.stx_mode))
        examine_device(&file, target, fd, makedev(status.stx_rdev_major, status.stx_rdev_minor));
    else if (S_ISFIFO(status.stx_mode))
        file.kind = FILE_PIPE;
    else
        file.kind = status.stx_mode & S_IFMT ? FILE_ON_DISK : FILE_MESSAGES;
    return file;
}
