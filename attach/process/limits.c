#include "attach/process/limits.h"

#include "share/util/files.h"
#include "share/util/units.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>

enum {
    // These are the address space needed by the library itself, a session, the tables of --sample, and one
    // thread's buffers.
    LIBRARY_BYTES = 3 << 19,
    SESSION_BYTES = 29 << 19,
    SAMPLING_BYTES = 8 << 20,
    THREAD_BYTES = 320 << 10,
    // A recording starts only if this many times its need is spare, and ends when less than its need is
    // spare.
    SPARE_FACTOR = 3,
    // With fewer free descriptors than this, the library keeps none, because a program could use them all
    // before we notice. One burst of accept calls can take a whole listen queue, and this is the default of
    // somaxconn.
    FEW_DESCRIPTORS = 4096,
    // An attach briefly uses up to this many descriptors.
    ATTACH_DESCRIPTORS = 8,
};

struct limit {
    uint64_t soft, hard;
};

// This holds the text of a process's limits and status files in /proc.
struct limit_files {
    pid_t id;
    char *limits, *status;
};

static struct limit_files limit_files_of(pid_t id)
{
    return (struct limit_files){id, proc_read(id, "limits", NULL), proc_read(id, "status", NULL)};
}

static void limit_files_deinit(struct limit_files *files)
{
    free(files->limits);
    free(files->status);
}

#define AUTO_LIMIT_FILES __attribute__((cleanup(limit_files_deinit))) struct limit_files

static uint64_t take_value(const char **text)
{
    const char *word = *text + strspn(*text, " ");
    *text = word + strcspn(word, " ");
    return *word >= '0' && *word <= '9' ? strtoull(word, NULL, 10) : UINT64_MAX;
}

// The limits come from /proc because anyone may read them there, whereas prlimit needs the process's own
// user.
static struct limit limit_named(const struct limit_files *files, const char *name)
{
    const char *line = files->limits ? strstr(files->limits, name) : NULL;
    const char *rest = line ? line + strlen(name) : "";
    uint64_t soft = take_value(&rest);
    return (struct limit){soft, take_value(&rest)};
}

struct room {
    enum program_limit limit;
    uint64_t allowed, left;
};

static struct room room_under(const struct limit_files *files, enum program_limit limit)
{
    static const struct {
        const char *name, *field;
    } sources[] = {[LIMIT_ADDRESS_SPACE] = {"Max address space", "VmSize"},
                   [LIMIT_DATA] = {"Max data size", "VmData"},
                   [LIMIT_LOCKED_MEMORY] = {"Max locked memory", "VmLck"}};
    uint64_t allowed = limit_named(files, sources[limit].name).soft;
    uint64_t used = proc_status_bytes(files->status, sources[limit].field);
    return (struct room){limit, allowed, allowed - MINIMUM(used, allowed)};
}

static struct room least_room(const struct limit_files *files)
{
    struct room space = room_under(files, LIMIT_ADDRESS_SPACE), data = room_under(files, LIMIT_DATA);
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

// After mlockall(MCL_FUTURE), the library is locked from when it is loaded until it unlocks itself. Nothing
// tells that call from mlock, but under a limit smaller than the library it could not be loaded at all.
static bool check_locking(const struct limit_files *files, struct error *error)
{
    struct room room = room_under(files, LIMIT_LOCKED_MEMORY);
    uint64_t capabilities = strtoull(proc_status_field(files->status, "CapEff"), NULL, 16);
    return room.left == room.allowed || room.allowed < LIBRARY_BYTES || capabilities >> CAP_IPC_LOCK & 1 ||
           check_room(room, LIBRARY_BYTES, error);
}

// Returns -1 if we may not list the descriptors.
static long count_descriptors(pid_t id)
{
    AUTO_CLOSE int fd = proc_open(id, "fd", O_RDONLY | O_DIRECTORY);
    struct stat status;
    // Since Linux 6.2, the folder's size is the number of descriptors.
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

static uint64_t descriptor_limit(const struct limit_files *files)
{
    return limit_named(files, "Max open files").soft;
}

// The result is exact only if it is below `enough`.
static uint64_t free_descriptors(const struct limit_files *files, uint64_t enough)
{
    uint64_t limit = descriptor_limit(files);
    long table_size = proc_status_number(files->status, "FDSize");
    long used =
        (uint64_t)MAXIMUM(table_size, 0) + enough <= limit ? table_size : count_descriptors(files->id);
    return limit - MINIMUM((uint64_t)MAXIMUM(used, 0), limit);
}

static uint32_t crowded_fd_limit(const struct limit_files *files)
{
    uint64_t limit = descriptor_limit(files);
    return limit <= FEW_DESCRIPTORS || free_descriptors(files, FEW_DESCRIPTORS) < FEW_DESCRIPTORS
               ? (uint32_t)limit
               : 0;
}

// Starting a recording briefly takes a few descriptors, and only other threads could run short meanwhile.
static bool check_descriptors(const struct limit_files *files, struct error *error)
{
    enum { WHILE_ALONE = 3 };
    uint64_t left = free_descriptors(files, ATTACH_DESCRIPTORS);
    uint64_t needed = proc_status_number(files->status, "Threads") > 1 ? ATTACH_DESCRIPTORS : WHILE_ALONE;
    return left >= needed || fail(error,
                                  "its limit on descriptors (RLIMIT_NOFILE, ulimit -n) leaves it %" PRIu64
                                  " of %" PRIu64 "; raise the limit to leave it %" PRIu64,
                                  left, descriptor_limit(files), needed);
}

bool limits_check(const struct target *target, bool is_sampled, struct error *error)
{
    AUTO_LIMIT_FILES files = limit_files_of(target_view(target));
    uint64_t needed = footprint(is_sampled, proc_status_number(files.status, "Threads"));
    return check_room(least_room(&files), needed, error) && check_locking(&files, error) &&
           check_descriptors(&files, error);
}

bool limits_check_start(pid_t id, bool is_sampled, struct error *error)
{
    AUTO_LIMIT_FILES files = {id, proc_read(id, "limits", NULL)};
    return check_room(least_room(&files), footprint(is_sampled, 1), error);
}

void limits_adapt(const struct target *target, struct session_settings *settings)
{
    enum { USUAL_FD_LIMIT = 1024, LARGEST_CHEAP_TABLE = 4096, PIPE_ENDS = 2 };
    AUTO_LIMIT_FILES files = limit_files_of(target_view(target));
    struct limit limit = limit_named(&files, "Max open files");
    long table_size = proc_status_number(files.status, "FDSize");
    bool is_alone = proc_status_number(files.status, "Threads") == 1;
    // Growing the descriptor table of a threaded program waits for an RCU grace period, which takes tens of
    // milliseconds.
    if (is_alone || table_size <= 0)
        table_size = MAXIMUM(table_size, USUAL_FD_LIMIT);
    settings->lowest_fd = (uint32_t)table_size - PIPE_ENDS;
    // Another thread could see the raised limit, or pass it on to a child.
    settings->fd_above_limit =
        is_alone && limit.soft <= LARGEST_CHEAP_TABLE && limit.soft + PIPE_ENDS <= limit.hard;
    settings->crowded_fd_limit = crowded_fd_limit(&files);
}

// RLIMIT_NPROC counts all threads of the real user, and does not apply to root.
uint64_t limits_task_room(const struct target *target)
{
    AUTO_LIMIT_FILES files = limit_files_of(target_view(target));
    uint64_t room = limit_named(&files, "Max processes").soft;
    long user = strtol(proc_status_field(files.status, "Uid"), NULL, 10);
    glob_t processes;
    if (!user || room == UINT64_MAX || glob("/proc/[0-9]*/status", GLOB_NOSORT, NULL, &processes) != 0)
        return UINT64_MAX;
    for (size_t i = 0; i < processes.gl_pathc; i++) {
        AUTO_FREE char *status = read_file_at(AT_FDCWD, processes.gl_pathv[i], NULL);
        if (status && strtol(proc_status_field(status, "Uid"), NULL, 10) == user)
            room -= MINIMUM((uint64_t)proc_status_number(status, "Threads"), room);
    }
    globfree(&processes);
    return room;
}

struct limits_state limits_watch(const struct target *target, bool is_sampled)
{
    AUTO_LIMIT_FILES files = limit_files_of(target_view(target));
    struct room room = least_room(&files);
    return (struct limits_state){room.left <
                                     footprint(is_sampled, proc_status_number(files.status, "Threads")),
                                 room.limit, crowded_fd_limit(&files), room.allowed != UINT64_MAX};
}
