#include "preload/events/channel.h"

#include "preload/base/limits.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/stat.h>

// Each mapping reaches one page into the next part of the file. Duplicating that page with mremap
// maps what follows it, so we need neither a descriptor nor a gigabyte of address space.
enum {
    HEADER_MAPPING_SIZE = sizeof(struct wire_header) + MACHINE_MAX_PAGE_SIZE,
    GROUP_MAPPING_SIZE = RINGS_PER_GROUP * sizeof(struct wire_ring) + MACHINE_MAX_PAGE_SIZE,
};

_Static_assert(HEADER_MAPPING_SIZE % MACHINE_MAX_PAGE_SIZE == 0 &&
                   GROUP_MAPPING_SIZE % MACHINE_MAX_PAGE_SIZE == 0,
               "each part of the file starts a page");

// Moves the descriptor to a high number, out of the program's way.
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
    channel->omits_prctl = settings->omits_prctl;
    channel->wakes_reader = settings->wakes_reader;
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

void channel_close_pipe(struct channel *channel)
{
    if (atomic_exchange(&channel->pipe_closed, true))
        return;
    if (is_our_pipe(channel, channel->write_fd))
        SYSCALL(close, channel->write_fd);
    if (channel->read_fd != channel->write_fd && is_our_pipe(channel, channel->read_fd))
        SYSCALL(close, channel->read_fd);
}

size_t channel_each_mapping(struct channel *channel, mapping_action *action)
{
    size_t size = 0;
    for (unsigned group = 0; group < RING_GROUPS; group++)
        size += mapping_apply(action, channel->groups[group], GROUP_MAPPING_SIZE);
    return size + mapping_apply(action, channel->header, HEADER_MAPPING_SIZE);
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

// A reader that cannot be woken is told to look every millisecond.
void channel_wake_reader(struct channel *channel)
{
    _Atomic uint32_t *is_told = &channel->header->pipe_lost;
    if (atomic_load_explicit(&channel->pipe_lost, memory_order_relaxed) &&
        !atomic_load_explicit(is_told, memory_order_relaxed) &&
        (!channel->wakes_reader || SYSCALL(futex, is_told, FUTEX_WAKE, 1) < 0))
        atomic_store_explicit(is_told, true, memory_order_relaxed);
}

// The pipe is never reopened, since the program may have entered a sandbox. The reader uses the rings
// instead.
static void lose_pipe(struct channel *channel)
{
    atomic_store(&channel->pipe_lost, true);
    channel_wake_reader(channel);
}

void channel_close_pipe_if_crowded(struct channel *channel)
{
    uint32_t limit = atomic_load_explicit(&channel->header->crowded_fd_limit, memory_order_relaxed);
    if (likely((uint32_t)channel->write_fd >= MAXIMUM(limit, channel->crowded_fd_limit)) ||
        channel->pipe_closed)
        return;
    // This is sequentially consistent, like channel_send, so that no write goes to a reused descriptor.
    lose_pipe(channel);
    if (!atomic_load(&channel->sending_threads))
        channel_close_pipe(channel);
}

void channel_give_up_descriptor(struct channel *channel, int fd)
{
    // The wait needs a timeout: the sender may be this very thread, interrupted by a signal handler.
    enum { TIMEOUT_MS = 1000 };
    // A vfork child has descriptors of its own.
    if ((fd != channel->write_fd && fd != channel->read_fd) || system_is_in_vfork_child())
        return;
    lose_pipe(channel);
    WAIT_WHILE(atomic_load(&channel->sending_threads), TIMEOUT_MS);
}

unsigned channel_send(struct channel *channel, const struct iovec *parts, unsigned part_count)
{
    if (atomic_load_explicit(&channel->pipe_lost, memory_order_relaxed)) {
        channel_wake_reader(channel);
        return 0;
    }
    atomic_fetch_add(&channel->sending_threads, 1);
    bool is_usable = !atomic_load(&channel->pipe_lost) && is_our_pipe(channel, channel->write_fd) &&
                     (channel->read_fd == channel->write_fd || is_our_pipe(channel, channel->read_fd));
    long written = is_usable ? SYSCALL(writev, channel->write_fd, parts, part_count) : -EBADF;
    atomic_fetch_sub(&channel->sending_threads, 1);
    if (written == -EBADF || written == SANDBOX_DENIED)
        lose_pipe(channel);
    return written > 0 ? (unsigned)(written / WIRE_PACKET_SIZE) : 0;
}

uint64_t channel_pause(struct channel *channel)
{
    // If many threads woke every millisecond, and at each read of the pipe, they would starve the reader.
    enum { WAKINGS_PER_MS = 8, LONGEST_PAUSE_MS = 100 };
    // A later waking means that the process was frozen or is short of processors, and then so is the reader.
    enum { USUAL_DELAY_MS = 20 };
    uint32_t extra_ms = atomic_fetch_add(&channel->pausing_threads, 1) / WAKINGS_PER_MS;
    bool watches_pipe = !extra_ms && !atomic_load_explicit(&channel->pipe_lost, memory_order_relaxed);
    struct pollfd room = {channel->write_fd, POLLOUT, 0};
    uint64_t pause_ms = MINIMUM(1 + extra_ms, LONGEST_PAUSE_MS), start_us = system_now_us();
    system_wait(watches_pipe ? &room : NULL, (unsigned)pause_ms);
    atomic_fetch_sub(&channel->pausing_threads, 1);
    uint64_t paused_us = system_now_us() - start_us;
    return MINIMUM(paused_us, (pause_ms + USUAL_DELAY_MS) * 1000);
}

bool channel_is_over(const struct channel *channel)
{
    const struct wire_header *header = channel->header;
    return atomic_load_explicit(&header->finished, memory_order_relaxed) ||
           atomic_load_explicit(&header->failure, memory_order_relaxed) ||
           atomic_load_explicit(&header->reader, memory_order_relaxed) & FUTEX_OWNER_DIED;
}

// A sleeper is woken ahead of threads that have computed, however long those have waited. But by the time
// that this thread has computed for a few time slices, the scheduler has run every other that can run.
static bool beats_while_spinning(const struct channel *channel, uint64_t heartbeat)
{
    enum { SPIN_US = 16000, LONGEST_TURN_US = 50 };
    for (uint64_t spun_us = 0, before = system_now_us(); spun_us < SPIN_US;) {
        uint64_t now = system_now_us();
        spun_us += MINIMUM(now - before, LONGEST_TURN_US);
        before = now;
        if (atomic_load(&channel->header->heartbeat) != heartbeat)
            return true;
    }
    return false;
}

static void open_gap(struct channel *channel)
{
    uint64_t gap = atomic_load(&channel->header->gap);
    uint64_t start = gap ? gap & ~(uint64_t)WIRE_KIND_MASK : wire_now(channel->clock);
    atomic_compare_exchange_strong(&channel->header->gap, &gap, start | WIRE_GAP_OPEN);
}

void channel_give_up_waiting(struct channel *channel, uint64_t heartbeat, uint64_t stalled_us)
{
    // One thread spins for all. A signal handler may take it out of here by longjmp.
    enum { LONGEST_SPIN_US = 60000000 };
    if (channel_is_in_gap(channel) ||
        (atomic_exchange(&channel->has_spinning_thread, true) && stalled_us < LONGEST_SPIN_US))
        return;
    if (!beats_while_spinning(channel, heartbeat))
        open_gap(channel);
    atomic_store(&channel->has_spinning_thread, false);
}

bool channel_drop(struct channel *channel, uint64_t release_key)
{
    struct wire_header *header = channel->header;
    uint64_t gap = atomic_load(&header->gap);
    struct wire_released_bits bits = wire_released_bits(release_key);
    if (bits.mask & ~atomic_load(&header->released[bits.word]))
        atomic_fetch_or(&header->released[bits.word], bits.mask);
    return gap & WIRE_GAP_OPEN && atomic_load(&header->gap) == gap;
}

void channel_keep_text(struct channel *channel, enum wire_kind kind, uint64_t subject, const char *text)
{
    struct wire_header *header = channel->header;
    uint64_t index = kind == WIRE_SOURCE ? subject : atomic_fetch_add(&header->kept_note_count, 1);
    if (index >= (kind == WIRE_SOURCE ? LENGTH(header->kept_sources) : LENGTH(header->kept_notes)))
        return;
    struct wire_kept_text *kept = (kind == WIRE_SOURCE ? header->kept_sources : header->kept_notes) + index;
    memcpy(kept->text, text, strnlen(text, sizeof kept->text - 1));
    atomic_store_explicit(&kept->is_written, true, memory_order_release);
}
