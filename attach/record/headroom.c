#include "attach/record/headroom.h"

#include "attach/process/limits.h"
#include "share/linux/memory_limits.h"
#include "share/protocol/wire.h"
#include "share/util/files.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>

// A reader has four threads, and at times more. The bytes are a new reader's and a new session's.
enum { TASKS_EACH = 5, BYTES_EACH = 2 << 20 };

// The rest of the work cannot tell a process that has ended from one whose files we had no descriptor for.
enum { SPARE_DESCRIPTORS = 16, DESCRIPTORS_TO_START = 2 * SPARE_DESCRIPTORS };

static bool has_descriptors(void)
{
    int fds[DESCRIPTORS_TO_START], count = 0;
    while (count < DESCRIPTORS_TO_START && (fds[count] = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0)
        count++;
    for (int i = 0; i < count; i++)
        close(fds[i]);
    return count == DESCRIPTORS_TO_START;
}

// A new descriptor gets the lowest free number, so this keeps the highest ones free.
bool headroom_allows_connection(void)
{
    struct rlimit limit;
    AUTO_CLOSE int lowest = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 && lowest >= 0 &&
           (rlim_t)lowest + SPARE_DESCRIPTORS < limit.rlim_cur;
}

// Counting one user's threads is slow, and needless if those of the whole machine leave room.
static bool user_has_tasks(uint64_t needed)
{
    struct rlimit limit;
    AUTO_FREE char *load = read_file_at(AT_FDCWD, "/proc/loadavg", NULL);
    const char *all = load ? strchr(load, '/') : NULL;
    return (all && getrlimit(RLIMIT_NPROC, &limit) == 0 &&
            strtoull(all + 1, NULL, 10) + needed <= limit.rlim_cur) ||
           limits_task_room(&(struct target){.pid = getpid()}) >= needed;
}

// Reading these takes longer than the rest of a child's handshake.
static struct memory_limits recent_limits(void)
{
    enum { VALID_US = 100000 };
    static struct memory_limits limits;
    static uint64_t read_us;
    if (!read_us || monotonic_us() - read_us > VALID_US) {
        limits = memory_limits_of(getpid());
        read_us = monotonic_us();
    }
    return limits;
}

// The recordings must leave as much as they take.
bool headroom_check(size_t count, struct error *error)
{
    if (!has_descriptors())
        return fail(error, "memattach has too few descriptors left; raise its hard limit (ulimit -Hn)");
    struct memory_limits limits = recent_limits();
    uint64_t tasks = (count + 1) * TASKS_EACH;
    if (limits.task_room < tasks || !user_has_tasks(tasks))
        return fail(error, "one more reader would leave too few processes; raise ulimit -u or pids.max");
    return limits.room >= (count + 1) * BYTES_EACH ||
           fail(error, "%zu recordings have left only %s of memory", count, human_bytes(limits.room).text);
}

// Once a user's pipes have 64 MiB (fs.pipe-user-pages-soft), each new one gets next to nothing, even the
// program's. These sizes keep a thousand recordings below that.
int headroom_pipe_size(size_t count)
{
    return count < FEW_RECORDINGS ? WIRE_PIPE_SIZE
           : count < 48           ? 256 << 10
           : count < 176          ? 64 << 10
                                  : 16 << 10;
}
