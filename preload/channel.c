#include "preload/channel.h"

#include "preload/limits.h"
#include "preload/pages.h"

#include <fcntl.h>
#include <sys/stat.h>

// Each mapping reaches one page into the next part of the file. Duplicating that page with mremap
// maps what follows it, so we need neither a descriptor nor a gigabyte of address space.
enum {
    HEADER_MAPPING_SIZE = sizeof(struct wire_header) + MACHINE_PAGE_SIZE,
    GROUP_MAPPING_SIZE = RINGS_PER_GROUP * sizeof(struct wire_ring) + MACHINE_PAGE_SIZE,
};

// Out of the program's way.
static int moved_up(int fd, uint32_t lowest, bool above_limit)
{
    long moved = above_limit ? limits_duplicate_above(fd) : -1;
    // The program's limit may be lower than memattach assumed.
    for (; moved < 0 && lowest > (uint32_t)fd; lowest /= 2)
        moved = SYSCALL(fcntl, fd, F_DUPFD_CLOEXEC, lowest);
    if (moved < 0)
        return fd;
    SYSCALL(close, fd);
    return (int)moved;
}

// The program may have closed our descriptor and been given its number for a file of its own.
static bool is_our_pipe(const struct channel *channel, int fd)
{
    struct stat status = {0};
    return SYSCALL(fstat, fd, &status) == 0 && status.st_ino == channel->pipe_inode &&
           status.st_dev == channel->pipe_device;
}

int channel_init(struct channel *channel, const struct session_settings *settings, int memory_fd,
                 int write_fd, int read_fd)
{
    struct stat status = {0};
    SYSCALL(fstat, write_fd, &status);
    channel->clock = settings->clock;
    channel->crowded_fd_limit = settings->crowded_fd_limit;
    channel->frees_itself = settings->frees_itself;
    channel->pipe_device = status.st_dev;
    channel->pipe_inode = status.st_ino;
    channel->write_fd = moved_up(write_fd, settings->lowest_fd, settings->fd_above_limit);
    channel->read_fd = read_fd == write_fd
                           ? channel->write_fd
                           : moved_up(read_fd, settings->lowest_fd - 1, settings->fd_above_limit);

    long header = map_shared(memory_fd, HEADER_MAPPING_SIZE);
    channel->header = mapping_or_null(header);
    return header < 0 ? (int)header : 0;
}

static void close_pipe(struct channel *channel)
{
    if (atomic_exchange(&channel->pipe_closed, true))
        return;
    if (is_our_pipe(channel, channel->write_fd))
        SYSCALL(close, channel->write_fd);
    if (channel->read_fd != channel->write_fd && is_our_pipe(channel, channel->read_fd))
        SYSCALL(close, channel->read_fd);
}

void channel_deinit(struct channel *channel)
{
    close_pipe(channel);
    for (unsigned group = 0; group < RING_GROUPS; group++)
        unmap(channel->groups[group], GROUP_MAPPING_SIZE);
    unmap(channel->header, HEADER_MAPPING_SIZE);
}

size_t channel_size(const struct channel *channel)
{
    size_t size = HEADER_MAPPING_SIZE;
    for (unsigned group = 0; group < RING_GROUPS && channel->groups[group]; group++)
        size += GROUP_MAPPING_SIZE;
    return size;
}

void channel_unlock(struct channel *channel)
{
    for (unsigned group = 0; group < RING_GROUPS; group++)
        pages_unlock(channel->groups[group], GROUP_MAPPING_SIZE);
    pages_unlock(channel->header, HEADER_MAPPING_SIZE);
}

struct wire_ring *channel_ring(struct channel *channel, uint32_t stream)
{
    void *overhang = channel->header + 1;
    struct wire_ring *rings = NULL;
    for (unsigned group = 0; group <= stream / RINGS_PER_GROUP; group++) {
        rings = atomic_load(&channel->groups[group]);
        if (!rings) {
            struct wire_ring *mapped =
                mapping_or_null(SYSCALL(mremap, overhang, 0, GROUP_MAPPING_SIZE, MREMAP_MAYMOVE));
            if (!mapped)
                return NULL;
            if (atomic_compare_exchange_strong(&channel->groups[group], &rings, mapped))
                rings = mapped;
            else
                unmap(mapped, GROUP_MAPPING_SIZE);
        }
        overhang = rings + RINGS_PER_GROUP;
    }
    return rings + stream % RINGS_PER_GROUP;
}

// Reopening could break a sandbox that came since. The reader collects from the rings instead.
static void lose_pipe(struct channel *channel)
{
    atomic_store(&channel->pipe_lost, true);
    atomic_store_explicit(&channel->header->pipe_lost, true, memory_order_relaxed);
}

static bool pipe_is_there(const struct channel *channel)
{
    return is_our_pipe(channel, channel->write_fd) &&
           (channel->read_fd == channel->write_fd || is_our_pipe(channel, channel->read_fd));
}

void channel_spare_descriptors(struct channel *channel)
{
    uint32_t limit = atomic_load_explicit(&channel->header->crowded_fd_limit, memory_order_relaxed);
    if (likely((uint32_t)channel->write_fd >= MAXIMUM(limit, channel->crowded_fd_limit)) ||
        channel->pipe_closed)
        return;
    // Sequentially consistent, as in channel_send: no write may go to a number that has been reused.
    lose_pipe(channel);
    if (!atomic_load(&channel->sending_threads))
        close_pipe(channel);
}

void channel_abandon_pipe(struct channel *channel)
{
    // The sender may be this very thread, which a signal handler has interrupted.
    enum { TIMEOUT_MS = 1000 };
    lose_pipe(channel);
    for (int waited = 0; atomic_load(&channel->sending_threads) && waited < TIMEOUT_MS; waited++)
        system_wait(NULL, 1);
}

unsigned channel_send(struct channel *channel, const struct iovec *parts, unsigned part_count)
{
    if (atomic_load_explicit(&channel->pipe_lost, memory_order_relaxed))
        return 0;
    atomic_fetch_add(&channel->sending_threads, 1);
    bool is_usable = !atomic_load(&channel->pipe_lost) && pipe_is_there(channel);
    long written = is_usable ? SYSCALL(writev, channel->write_fd, parts, part_count) : -EBADF;
    atomic_fetch_sub(&channel->sending_threads, 1);
    if (written == -EBADF || written == SANDBOX_DENIED)
        lose_pipe(channel);
    return written > 0 ? (unsigned)(written / WIRE_PACKET_SIZE) : 0;
}

void channel_pause(struct channel *channel)
{
    // A crowd that woke every millisecond, and at each read of the pipe, would leave the reader no processor.
    enum { WAKINGS_PER_MS = 8, LONGEST_PAUSE_MS = 100 };
    uint32_t extra_ms = atomic_fetch_add(&channel->pausing_threads, 1) / WAKINGS_PER_MS;
    bool watches_pipe = !extra_ms && !atomic_load_explicit(&channel->pipe_lost, memory_order_relaxed);
    struct pollfd room = {channel->write_fd, POLLOUT, 0};
    system_wait(watches_pipe ? &room : NULL, MINIMUM(1 + extra_ms, LONGEST_PAUSE_MS));
    atomic_fetch_sub(&channel->pausing_threads, 1);
}
