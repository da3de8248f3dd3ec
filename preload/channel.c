#include "preload/channel.h"

#include "preload/system.h"

#include <fcntl.h>
#include <sys/stat.h>

// Each mapping reaches one page into the next part of the file. Duplicating that page with mremap
// maps what follows it, so we need neither a descriptor nor a gigabyte of address space.
enum {
    HEADER_MAPPING_SIZE = sizeof(struct wire_header) + MACHINE_PAGE_SIZE,
    GROUP_MAPPING_SIZE = RINGS_PER_GROUP * sizeof(struct wire_ring) + MACHINE_PAGE_SIZE,
};

static int moved_up(int fd, uint32_t lowest)
{
    // The program's limit may be lower than memattach assumed.
    for (; lowest > (uint32_t)fd; lowest /= 2) {
        long moved = SYSCALL(fcntl, fd, F_DUPFD_CLOEXEC, lowest);
        if (moved >= 0) {
            SYSCALL(close, fd);
            return (int)moved;
        }
    }
    return fd;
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
    channel->pipe_device = status.st_dev;
    channel->pipe_inode = status.st_ino;
    channel->write_fd = moved_up(write_fd, settings->lowest_fd);
    channel->read_fd = read_fd == write_fd ? channel->write_fd : moved_up(read_fd, settings->lowest_fd - 1);

    long header = SYSCALL(mmap, 0, HEADER_MAPPING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    channel->header = mapping_or_null(header);
    return header < 0 ? (int)header : 0;
}

void channel_deinit(struct channel *channel)
{
    if (is_our_pipe(channel, channel->write_fd))
        SYSCALL(close, channel->write_fd);
    if (channel->read_fd != channel->write_fd && is_our_pipe(channel, channel->read_fd))
        SYSCALL(close, channel->read_fd);
    for (unsigned group = 0; group < RING_GROUPS; group++)
        unmap(channel->groups[group], GROUP_MAPPING_SIZE);
    unmap(channel->header, HEADER_MAPPING_SIZE);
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
    atomic_store_explicit(&channel->pipe_lost, true, memory_order_relaxed);
    atomic_store_explicit(&channel->header->pipe_lost, true, memory_order_relaxed);
}

static bool pipe_is_there(const struct channel *channel)
{
    return is_our_pipe(channel, channel->write_fd) &&
           (channel->read_fd == channel->write_fd || is_our_pipe(channel, channel->read_fd));
}

unsigned channel_send(struct channel *channel, const struct iovec *parts, unsigned part_count)
{
    if (atomic_load_explicit(&channel->pipe_lost, memory_order_relaxed))
        return 0;
    long written = pipe_is_there(channel) ? SYSCALL(writev, channel->write_fd, parts, part_count) : -EBADF;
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
