// Implements memattach_start and memattach_stop. Neither allocates while the recording runs.
#include "share/api/spawn.h"
#include "share/include/memattach.h"
#include "share/protocol/api_status.h"
#include "share/util/compiler.h"
#include "share/util/text.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "memattach: "

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char message[1200];

static struct {
    pid_t owner; // a child that skipped the fork handlers must not stop its parent's recording
    pid_t pid; // not 0 between a successful memattach_start and memattach_stop
    int socket;
    ino_t inode; // identifies the socket, whose number the program may close and reuse
} profiler;

PRINTF_LIKE(2, 3) static int failure(int result, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return result;
}

static bool is_being_recorded(void)
{
    memattach_entry_ *entry = __atomic_load_n(&memattach_this_module_.entry, __ATOMIC_ACQUIRE);
    return entry && entry(MEMATTACH_IS_RECORDING_, NULL, NULL, NULL, NULL, 0);
}

static ino_t socket_inode(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static bool has_socket(void)
{
    return socket_inode(profiler.socket) == profiler.inode;
}

static void forget_profiler(void)
{
    if (profiler.pid && has_socket())
        close(profiler.socket);
    profiler.pid = 0;
}

// Waits for memattach's next packet, and returns its size, or 0 at the end of the stream.
static size_t receive(char *packet, size_t room)
{
    // errno cannot be tested for EINTR here, because the new process shares our errno until its exec.
    while (poll(&(struct pollfd){profiler.socket, POLLIN}, 1, -1) != 1)
        continue;
    ssize_t size = recv(profiler.socket, packet, room, MSG_DONTWAIT);
    return (size_t)MAXIMUM(size, 0);
}

// Waits for memattach's next status, and returns false if memattach ends first. In both cases `message` gets
// its last message.
static bool await_status(int *result)
{
    static const int results[API_STATUSES] = {[API_FAILED] = MEMATTACH_FAILED,
                                              [API_OK] = MEMATTACH_OK,
                                              [API_ALREADY_RECORDED] = MEMATTACH_ALREADY_RUNNING,
                                              [API_CANNOT_WRITE] = MEMATTACH_CANNOT_WRITE};
    static char packet[sizeof message];
    for (size_t size; (size = receive(packet, sizeof packet - 1));) {
        if (!packet[0]) {
            *result = packet[1] == API_OK ? failure(MEMATTACH_OK, "%s", "")
                                          : results[(uint8_t)packet[1] % API_STATUSES];
            return true;
        }
        packet[size - (packet[size - 1] == '\n')] = '\0';
        failure(MEMATTACH_FAILED, "%s", packet + (text_starts_with(packet, PREFIX) ? strlen(PREFIX) : 0));
    }
    return false;
}

// The stream ends when both memattach and its reader have exited.
static void await_exit(void)
{
    while (receive(&(char){0}, 1))
        continue;
}

static int start(const char *path)
{
    if (profiler.pid)
        return failure(MEMATTACH_ALREADY_RUNNING,
                       "a recording is already running; call memattach_stop first");
    if (is_being_recorded())
        return failure(MEMATTACH_ALREADY_RUNNING,
                       "a memattach command is already recording this process; use memattach_mark instead");
    if (path && !*path)
        return failure(MEMATTACH_CANNOT_WRITE, "cannot write the trace: its path is empty");
    pid_t pid = spawn_memattach(path, &profiler.socket);
    if (pid < 0)
        return failure(MEMATTACH_FAILED, "cannot start memattach: %s", strerror(-pid));
    profiler.owner = getpid();
    profiler.pid = pid;
    profiler.inode = socket_inode(profiler.socket);
    int result = failure(MEMATTACH_FAILED, "memattach ended without a word");
    if (!await_status(&result) || result != MEMATTACH_OK) {
        await_exit();
        forget_profiler();
    }
    return result;
}

static int await_end(void)
{
    int result;
    if (!await_status(&result))
        result = failure(MEMATTACH_FAILED, "memattach was killed; the trace holds what came before");
    await_exit();
    return result;
}

static int stop(void)
{
    if (!profiler.pid || profiler.owner != getpid())
        return failure(MEMATTACH_NOT_RUNNING, "no recording is running; call memattach_start first");
    bool can_listen = has_socket();
    // If memattach has ended, its pid may belong to another process by now.
    if (can_listen ? poll(&(struct pollfd){profiler.socket, POLLRDHUP}, 1, 0) != 1 : is_being_recorded()) {
        if (kill(profiler.pid, SIGINT) != 0 && errno == EPERM)
            return failure(MEMATTACH_FAILED, "the program has changed its user, and may no longer signal "
                                             "memattach; the recording ends when the program does");
    }
    int result = can_listen ? await_end()
                            : failure(MEMATTACH_FAILED,
                                      "the program has closed descriptor %d, so the trace cannot be waited "
                                      "for; it will be complete in a moment",
                                      profiler.socket);
    forget_profiler();
    return result;
}

static int locked(bool starting, const char *path)
{
    int cancel_state, program_errno = errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_mutex_lock(&lock);
    int result = starting ? start(path) : stop();
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancel_state, NULL);
    errno = program_errno;
    return result;
}

int memattach_start(const char *path)
{
    return locked(true, path);
}

int memattach_stop(void)
{
    return locked(false, NULL);
}

const char *memattach_error(void)
{
    return message;
}

// A forked child forgets the recording, which belongs to its parent.
static void in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    forget_profiler();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, in_child);
}

// Stops the recording, so that the trace is complete once the program has ended. The lock is only tried,
// because a signal handler may have called exit while it was held.
__attribute__((destructor)) static void stop_at_exit(void)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (profiler.pid)
        stop();
    pthread_mutex_unlock(&lock);
}
