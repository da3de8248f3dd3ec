#include "attach/inject/channel.h"

#include "attach/process/filters.h"
#include "attach/process/limits.h"
#include "share/protocol/control.h"
#include "share/protocol/wire.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

void channel_deinit(struct channel *channel)
{
    close_fd_at(&channel->memory);
    close_fd_at(&channel->pipe);
}

static bool make_pipe_in(struct named_pipe *pipe, int reader, int root, const char *folder, uid_t owner)
{
    struct stat status;
    snprintf(pipe->path, sizeof pipe->path, "%s/memattach-%016" PRIx64 ".pipe", folder, random_id());
    const char *name = path_file_name(pipe->path);
    pipe->directory = locate_in_root(root, folder);
    if (pipe->directory < 0)
        return false;
    struct control_message notice = {CONTROL_PIPE_NAME};
    snprintf(notice.command, sizeof notice.command, "%s", name);
    send_with_fds(reader, &notice, sizeof notice, &pipe->directory, 1);
    if (mkfifoat(pipe->directory, name, S_IRUSR | S_IWUSR) != 0)
        return false;
    // The program may own the folder, and could have replaced the pipe by now.
    AUTO_CLOSE int located = openat(pipe->directory, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fstat(located, &status) != 0 || !S_ISFIFO(status.st_mode) || status.st_uid != geteuid() ||
        status.st_nlink != 1)
        return false;
    pipe->inode = status.st_ino;
    pipe->fd = reopen(located, O_RDWR | O_NONBLOCK);
    return pipe->fd >= 0 && (owner == status.st_uid || fchown(pipe->fd, owner, (gid_t)-1) == 0);
}

void named_pipe_init(struct named_pipe *pipe, int reader, int root, uid_t owner)
{
    static const char *const folders[] = {"/tmp", "/dev/shm", "/var/tmp", "/run"};
    *pipe = (struct named_pipe){-1, -1};
    for (size_t i = 0; i < LENGTH(folders) && !make_pipe_in(pipe, reader, root, folders[i], owner); i++)
        named_pipe_deinit(pipe);
}

void named_pipe_deinit(struct named_pipe *pipe)
{
    if (pipe->directory >= 0)
        unlinkat(pipe->directory, path_file_name(pipe->path), 0);
    close_fd_at(&pipe->directory);
    close_fd_at(&pipe->fd);
    *pipe = (struct named_pipe){-1, -1};
}

// The file is sealed, because a program that shrank it would crash the reader.
static bool size_and_seal(int memory)
{
    struct rlimit limit;
    struct stat status;
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
    bool sized = ftruncate(memory, sizeof(struct wire_memory)) == 0;
    int cause = errno;
    setrlimit(RLIMIT_FSIZE, &limit);
    errno = cause;
    return sized && fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
           fstat(memory, &status) == 0 && status.st_size == sizeof(struct wire_memory);
}

static bool finish(struct channel *channel, struct error *error)
{
    if (channel->memory >= 0 && channel->pipe >= 0 && size_and_seal(channel->memory))
        return true;
    error_set(error, "the pipe and the shared buffers cannot be set up: %s; check ulimit -f and -n",
              strerror(errno));
    channel_deinit(channel);
    return false;
}

static bool create_with(struct channel *channel, struct named_pipe named, int *program_pipe,
                        struct error *error)
{
    int ends[2] = {-1, -1};
    if (named.fd < 0 && pipe2(ends, O_CLOEXEC) != 0)
        return fail(error, "no pipe can be made: %s; check ulimit -n", strerror(errno));
    // Each side gets its own open file description, so that the program cannot make the reader's end
    // blocking.
    int either = named.fd >= 0 ? named.fd : ends[0];
    *channel = (struct channel){memfd_create("memattach", MFD_CLOEXEC | MFD_ALLOW_SEALING),
                                reopen(either, O_RDWR | O_NONBLOCK)};
    *program_pipe = reopen(either, O_RDWR | O_NONBLOCK);
    named_pipe_deinit(&named);
    close_fd_at(&ends[0]);
    close_fd_at(&ends[1]);
    return finish(channel, error);
}

bool channel_create(struct channel *channel, int reader, int *program_pipe, struct error *error)
{
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    struct named_pipe named;
    named_pipe_init(&named, reader, root, geteuid());
    return create_with(channel, named, program_pipe, error);
}

bool channel_create_unnamed(struct channel *channel, int *program_pipe, struct error *error)
{
    return create_with(channel, (struct named_pipe){-1, -1}, program_pipe, error);
}

// The program chooses what the descriptor refers to, and we may be root. So the file is checked before it is
// opened for writing.
int channel_open_new_memfd(pid_t tid, int fd)
{
    AUTO_CLOSE int file = reopen_regular(proc_locate_fd(tid, fd));
    struct stat status;
    struct statfs system;
    int seals = fcntl(file, F_GET_SEALS);
    bool is_new = seals >= 0 && !(seals & F_SEAL_SEAL) && fstat(file, &status) == 0 && status.st_size == 0 &&
                  fstatfs(file, &system) == 0 && system.f_type == TMPFS_MAGIC;
    return is_new ? reopen(file, O_RDWR) : -1;
}

bool channel_adopt(struct channel *channel, pid_t tid, const struct attach_request *request,
                   const struct named_pipe *pipe, struct error *error)
{
    AUTO_CLOSE int located = proc_locate_fd(tid, request->pipe_fd);
    struct statfs system;
    bool is_ours =
        same_file(located, pipe->fd) || (fstatfs(located, &system) == 0 && system.f_type == PIPEFS_MAGIC);
    *channel = (struct channel){channel_open_new_memfd(tid, request->memory_fd),
                                is_ours ? reopen(located, O_RDWR | O_NONBLOCK) : -1};
    return finish(channel, error);
}

uint64_t channel_loader_debug(const struct modules *modules)
{
    return module_symbol(modules, modules->loader, modules->libc_traits->loader_debug).address;
}

struct session_settings channel_settings(const struct target *target, uint64_t loader_debug,
                                         const struct options *options)
{
    bool has_filters = confinement_has_own_filters(confinement_of(target_view(target)));
    AUTO_FREE char *source =
        read_file_at(AT_FDCWD, "/sys/devices/system/clocksource/clocksource0/current_clocksource", NULL);
    const char *seed = getenv("MEMATTACH_SAMPLE_SEED");
    struct session_settings settings = {
        .id = random_id(),
        .clock = source && text_equal(source, MACHINE_COUNTER_SOURCE "\n") ? WIRE_CLOCK_COUNTER
                                                                           : WIRE_CLOCK_MONOTONIC,
        .omits_limit_calls = has_filters,
        .omits_prctl = has_filters,
        // Under a watch, a program asks for a session only if its filters have been checked.
        .wakes_reader = options->is_watch,
        // A scan for holders or lost blocks reads the session after the recording is over.
        .frees_itself = options->command && !options->holders,
        .loader_debug = loader_debug,
        .follow_forks = options->follow_forks,
        .free_stacks = options->free_stacks,
        .ends_with_scan = options->holders,
        .no_jit = options->no_jit,
        .sample_interval = options->sample_interval,
        .sample_seed = seed ? strtoull(seed, NULL, 10) << 32 : random_id(),
        .track = options->track,
        .runtimes = options->runtimes,
        .pools = options->pools.settings,
    };
    limits_adapt(target, &settings);
    return settings;
}
