// The library's end of the way to the reader: the named pipe, and the memory that both map.
// Once open, safe from any thread and inside malloc.
#pragma once

#include "share/protocol/library.h"
#include "share/protocol/wire.h"

#include <sys/uio.h>

// Rings are mapped in groups, as threads appear.
enum { RINGS_PER_GROUP = 16, RING_GROUPS = WIRE_MAX_STREAMS / RINGS_PER_GROUP };

struct channel {
    struct wire_header *header;
    enum wire_clock clock;
    // The pipe is held for reading too, so a write never raises SIGPIPE. A named pipe takes one
    // descriptor for both.
    int write_fd, read_fd;
    uint64_t pipe_device, pipe_inode;
    uint32_t crowded_fd_limit;
    bool frees_itself;
    _Atomic bool pipe_closed, pipe_lost, has_several_streams;
    _Atomic(struct wire_ring *) groups[RING_GROUPS];
    _Atomic uint32_t pausing_threads, sending_threads; // last, far from what the hot path reads
};

// Takes over the pipe's descriptors, also when it fails, but not `memory_fd`. 0 or a negative errno.
int channel_init(struct channel *channel, const struct session_settings *settings, int memory_fd,
                 int write_fd, int read_fd);
void channel_deinit(struct channel *channel);

// Of its mappings.
size_t channel_size(const struct channel *channel);
void channel_unlock(struct channel *channel);

// Closes the pipe if the program is short of descriptors. The rings alone carry on.
void channel_spare_descriptors(struct channel *channel);

static inline bool channel_has_descriptor(const struct channel *channel, int fd)
{
    return fd == channel->write_fd || fd == channel->read_fd;
}

// Returns once no thread will write to the pipe's number again. Another may just have found it to be ours.
void channel_abandon_pipe(struct channel *channel);

// NULL if it cannot be mapped.
struct wire_ring *channel_ring(struct channel *channel, uint32_t stream);

// Never blocks. Returns how many whole packets the pipe took.
unsigned channel_send(struct channel *channel, const struct iovec *parts, unsigned part_count);

// Waits for about a millisecond, or until the pipe has room; longer where many threads wait.
void channel_pause(struct channel *channel);

static inline void channel_count_lost_event(struct channel *channel)
{
    atomic_fetch_add_explicit(&channel->header->lost_events, 1, memory_order_relaxed);
}
