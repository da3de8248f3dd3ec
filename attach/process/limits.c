#include "attach/process/limits.h"

#include "share/util/text.h"
#include "share/util/units.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <sys/stat.h>

enum {
    // Address space: the library itself, a session, the tables of --sample, and a thread's buffers.
    LIBRARY_BYTES = 3 << 19,
    SESSION_BYTES = 29 << 19,
    SAMPLING_BYTES = 8 << 20,
    THREAD_BYTES = 320 << 10,
    // A recording starts with this many times its own need to spare, and ends with less than once that.
    SPARE_FACTOR = 3,
    // With fewer free descriptors the library does without one. An attach takes a few for a moment.
    FEW_DESCRIPTORS = 256,
    ATTACH_DESCRIPTORS = 8,
};

struct limit {
    uint64_t soft, hard;
};

// What /proc says of a process.
struct standing {
    pid_t id;
    char *limits, *status;
};

static struct standing standing_of(pid_t id)
{
    return (struct standing){id, proc_read(id, "limits", NULL), proc_read(id, "status", NULL)};
}

static void standing_deinit(struct standing *standing)
{
    free(standing->limits);
    free(standing->status);
}

#define AUTO_STANDING __attribute__((cleanup(standing_deinit))) struct standing

static uint64_t take_value(const char **text)
{
    const char *word = *text + strspn(*text, " ");
    *text = word + strcspn(word, " ");
    return *word >= '0' && *word <= '9' ? strtoull(word, NULL, 10) : UINT64_MAX;
}

// Anyone may read the file, while prlimit takes the process's own user.
static struct limit limit_named(const struct standing *standing, const char *name)
{
    const char *line = standing->limits ? strstr(standing->limits, name) : NULL;
    const char *rest = line ? line + strlen(name) : "";
    uint64_t soft = take_value(&rest);
    return (struct limit){soft, take_value(&rest)};
}

struct room {
    enum program_limit limit;
    uint64_t allowed, left;
};

static struct room room_under(const struct standing *standing, enum program_limit limit)
{
    static const struct {
        const char *name, *field;
    } sources[] = {[LIMIT_ADDRESS_SPACE] = {"Max address space", "VmSize"},
                   [LIMIT_DATA] = {"Max data size", "VmData"},
                   [LIMIT_LOCKED_MEMORY] = {"Max locked memory", "VmLck"}};
    uint64_t allowed = limit_named(standing, sources[limit].name).soft;
    uint64_t used = proc_status_bytes(standing->status, sources[limit].field);
    return (struct room){limit, allowed, allowed - MINIMUM(used, allowed)};
}

static struct room least_room(const struct standing *standing)
{
    struct room space = room_under(standing, LIMIT_ADDRESS_SPACE), data = room_under(standing, LIMIT_DATA);
    return space.left <= data.left ? space : data;
}

static uint64_t footprint(bool is_sampled, long threads)
{
    return LIBRARY_BYTES + SESSION_BYTES + (is_sampled ? SAMPLING_BYTES : 0) +
           (uint64_t)MAXIMUM(threads, 1) * THREAD_BYTES;
}

static bool check_room(struct room room, uint64_t needed, struct error *error)
{
    return room.left >= SPARE_FACTOR * needed ||
           fail(error,
                "its limit on %s leaves it %s of %s, of which recording would take %s; raise the limit to "
                "leave it %s",
                program_limit_text(room.limit), human_bytes(room.left).text, human_bytes(room.allowed).text,
                human_bytes(needed).text, human_bytes(SPARE_FACTOR * needed).text);
}

// After mlockall(MCL_FUTURE) the library is locked from when it is loaded until it unlocks itself. Nothing
// tells that call from mlock, but under a limit that the library exceeds it cannot be loaded at all.
static bool check_locking(const struct standing *standing, struct error *error)
{
    struct room room = room_under(standing, LIMIT_LOCKED_MEMORY);
    uint64_t capabilities = strtoull(proc_status_field(standing->status, "CapEff"), NULL, 16);
    return room.left == room.allowed || room.allowed < LIBRARY_BYTES || capabilities >> CAP_IPC_LOCK & 1 ||
           check_room(room, LIBRARY_BYTES, error);
}

// -1 where we may not look.
static long count_descriptors(pid_t id)
{
    AUTO_CLOSE int fd = proc_open(id, "fd", O_RDONLY | O_DIRECTORY);
    struct stat status;
    // Since Linux 6.2.
    if (fstat(fd, &status) == 0 && status.st_size > 0)
        return status.st_size;
    DIR *folder = fd >= 0 ? fdopendir(take_fd(&fd)) : NULL;
    if (!folder)
        return -1;
    long count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static uint64_t descriptor_limit(const struct standing *standing)
{
    return limit_named(standing, "Max open files").soft;
}

// Exact only below FEW_DESCRIPTORS.
static uint64_t free_descriptors(const struct standing *standing)
{
    uint64_t limit = descriptor_limit(standing);
    long table_size = proc_status_number(standing->status, "FDSize");
    long used = (uint64_t)MAXIMUM(table_size, 0) + FEW_DESCRIPTORS <= limit ? table_size
                                                                            : count_descriptors(standing->id);
    return limit - MINIMUM((uint64_t)MAXIMUM(used, 0), limit);
}

static uint32_t crowded_fd_limit(const struct standing *standing)
{
    return free_descriptors(standing) < FEW_DESCRIPTORS ? (uint32_t)descriptor_limit(standing) : 0;
}

// Only other threads could miss the few that starting takes.
static bool check_descriptors(const struct standing *standing, struct error *error)
{
    enum { WHILE_ALONE = 3 };
    uint64_t left = free_descriptors(standing);
    uint64_t needed = proc_status_number(standing->status, "Threads") > 1 ? ATTACH_DESCRIPTORS : WHILE_ALONE;
    return left >= needed || fail(error,
                                  "its limit on descriptors (RLIMIT_NOFILE, ulimit -n) leaves it %" PRIu64
                                  " of %" PRIu64 "; raise the limit to leave it %" PRIu64,
                                  left, descriptor_limit(standing), needed);
}

bool limits_check(const struct target *target, bool is_sampled, struct error *error)
{
    AUTO_STANDING standing = standing_of(target_view(target));
    uint64_t needed = footprint(is_sampled, proc_status_number(standing.status, "Threads"));
    return check_room(least_room(&standing), needed, error) && check_locking(&standing, error) &&
           check_descriptors(&standing, error);
}

bool limits_check_start(pid_t id, bool is_sampled, struct error *error)
{
    AUTO_STANDING standing = {id, proc_read(id, "limits", NULL)};
    return check_room(least_room(&standing), footprint(is_sampled, 1), error);
}

void limits_adapt(const struct target *target, struct session_settings *settings)
{
    enum { USUAL_FD_LIMIT = 1024, LARGEST_CHEAP_TABLE = 4096, PIPE_ENDS = 2 };
    AUTO_STANDING standing = standing_of(target_view(target));
    struct limit limit = limit_named(&standing, "Max open files");
    long table_size = proc_status_number(standing.status, "FDSize");
    bool is_alone = proc_status_number(standing.status, "Threads") == 1;
    // Growing the descriptor table of a threaded program waits for an RCU grace period, tens of ms.
    if (is_alone || table_size <= 0)
        table_size = MAXIMUM(table_size, USUAL_FD_LIMIT);
    settings->lowest_fd = (uint32_t)table_size - PIPE_ENDS;
    // Another thread could see the raised limit, or pass it on to a child.
    settings->fd_above_limit =
        is_alone && limit.soft <= LARGEST_CHEAP_TABLE && limit.soft + PIPE_ENDS <= limit.hard;
    settings->crowded_fd_limit = crowded_fd_limit(&standing);
}

struct limits_news limits_watch(const struct target *target, bool is_sampled)
{
    AUTO_STANDING standing = standing_of(target_view(target));
    struct room room = least_room(&standing);
    return (struct limits_news){room.left <
                                    footprint(is_sampled, proc_status_number(standing.status, "Threads")),
                                room.limit, crowded_fd_limit(&standing)};
}
