// memattach_start and memattach_stop. Neither allocates while the recording runs.
#include "share/api/spawn.h"
#include "share/include/memattach.h"
#include "share/util/compiler.h"
#include "share/util/text.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "memattach: "

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char message[1200];

static struct {
    pid_t owner; // a child that skipped the fork handlers must not stop its parent's recording
    pid_t pid; // 0 unless memattach_start has succeeded, and memattach_stop not come since
    int socket;
    ino_t inode; // of the socket, whose number the program may close and reuse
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

// memattach's next line without its prefix, or NULL at the end. It lasts until the next call.
static const char *next_line(void)
{
    static char line[sizeof message];
    size_t length = 0;
    for (char letter; true;) {
        // errno cannot tell of a signal here: until its exec, the new process shares ours.
        while (poll(&(struct pollfd){profiler.socket, POLLIN}, 1, -1) != 1)
            continue;
        if (recv(profiler.socket, &letter, 1, MSG_DONTWAIT) != 1)
            return NULL;
        if (letter == '\n')
            break;
        line[length] = letter;
        length += length < sizeof line - 1;
    }
    line[length] = '\0';
    return line + (text_starts_with(line, PREFIX) ? strlen(PREFIX) : 0);
}

static int await_attach(void)
{
    int result = failure(MEMATTACH_FAILED, "memattach ended without a word");
    for (const char *line; (line = next_line());) {
        if (text_starts_with(line, "attached to "))
            return failure(MEMATTACH_OK, "%s", "");
        result = text_starts_with(line, "cannot write the trace") ? MEMATTACH_CANNOT_WRITE
                 : strstr(line, "another memattach is recording") ? MEMATTACH_ALREADY_RUNNING
                                                                  : MEMATTACH_FAILED;
        failure(result, "%s", line);
    }
    forget_profiler();
    return result;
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
    return await_attach();
}

static int await_end(void)
{
    int result = failure(MEMATTACH_FAILED, "memattach was killed; the trace holds what came before");
    for (const char *line; (line = next_line());) {
        if (!text_starts_with(line, "recording of "))
            continue;
        bool is_whole = !strstr(line, ") was cut short because ");
        result = failure(is_whole ? MEMATTACH_OK : MEMATTACH_FAILED, "%s", is_whole ? "" : line);
    }
    return result;
}

static int stop(void)
{
    if (!profiler.pid || profiler.owner != getpid())
        return failure(MEMATTACH_NOT_RUNNING, "no recording is running; call memattach_start first");
    bool can_listen = has_socket();
    // The pid of a memattach that has ended may be another process's by now.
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

// The recording is the parent's.
static void in_child(void)
{
    pthread_mutex_init(&lock, NULL);
    forget_profiler();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, in_child);
}

// So that the trace is complete once the program has ended. A signal handler may have called exit.
__attribute__((destructor)) static void stop_at_exit(void)
{
    if (pthread_mutex_trylock(&lock) != 0)
        return;
    if (profiler.pid)
        stop();
    pthread_mutex_unlock(&lock);
}
