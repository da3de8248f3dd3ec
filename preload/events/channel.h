// The library's connection to the reader: the named pipe, and the memory that both map. Once it is
// initialised, it is safe from any thread and inside malloc.
#pragma once

#include "preload/base/pages.h"
#include "preload/base/recording.h"

#include <sys/uio.h>

// Rings are mapped in groups, as threads appear.
enum { RINGS_PER_GROUP = 16, RING_GROUPS = WIRE_MAX_STREAMS / RINGS_PER_GROUP };

struct channel {
    struct wire_header *header;
    enum wire_clock clock;
    // The pipe is also open for reading, so that a write never raises SIGPIPE. A named pipe needs only one
    // descriptor for both.
    int write_fd, read_fd;
    uint64_t pipe_device, pipe_inode;
    uint32_t crowded_fd_limit;
    bool omits_prctl, wakes_reader;

    _Atomic bool pipe_closed, pipe_lost, has_spinning_thread, has_several_streams;
    _Atomic(struct wire_ring *) groups[RING_GROUPS];
    _Atomic uint32_t pausing_threads, sending_threads; // last, away from what the hot path reads
};

// Takes over the pipe's descriptors, even when it fails, but not `memory_fd`. Returns 0 or a negative errno.
int channel_init(struct channel *channel, const struct session_settings *settings, int memory_fd,
                 int write_fd, int read_fd);
void channel_close_pipe(struct channel *channel);

// Calls mapping_apply for each of the channel's mappings, and returns their total size.
size_t channel_each_mapping(struct channel *channel, mapping_action *action);

// Closes the pipe if the program is short of descriptors. Events then pass through the rings alone.
void channel_close_pipe_if_crowded(struct channel *channel);

// If `fd` is one of the pipe's descriptors, stops using the pipe and waits until no other thread can write to
// it.
void channel_give_up_descriptor(struct channel *channel, int fd);

// Returns NULL if the stream's ring cannot be mapped.
struct wire_ring *channel_ring(struct channel *channel, uint32_t stream);

// Call it when a ring is filling up. It does nothing while there is a pipe.
void channel_wake_reader(struct channel *channel);

// Never blocks. Returns how many whole packets the pipe took.
unsigned channel_send(struct channel *channel, const struct iovec *parts, unsigned part_count);

// Waits for about a millisecond, or until the pipe has room. It waits longer when many threads are waiting.
// Returns for how many microseconds the thread slept, without most of any wait for a processor after that.
uint64_t channel_pause(struct channel *channel);

// Whether the reader has finished or died, or the library has failed.
bool channel_is_over(const struct channel *channel);

static inline bool channel_is_in_gap(const struct channel *channel)
{
    return atomic_load_explicit(&channel->header->gap, memory_order_relaxed) & WIRE_GAP_OPEN;
}

// Call it when the heartbeat has stood at this value for `stalled_us`, and that is too long. It opens a gap,
// unless the reader turns out to have been waiting for a processor.
void channel_give_up_waiting(struct channel *channel, uint64_t heartbeat, uint64_t stalled_us);

// Tells the reader what a record would have released. Returns false if the gap has closed, so that the record
// must be sent after all.
bool channel_drop(struct channel *channel, uint64_t release_key);

// Leaves a WIRE_SOURCE or a WIRE_NOTE where the reader finds it without a ring.
void channel_keep_text(struct channel *channel, enum wire_kind kind, uint64_t subject, const char *text);

// Ends the recording, and tells the reader why events are missing from now on. Call it inside a hook.
static inline void channel_fail(struct channel *channel, enum wire_failure failure)
{
    recording_fail_at(channel->header, failure, wire_now(channel->clock));
}

static inline void channel_count_lost_event(struct channel *channel)
{
    atomic_fetch_add_explicit(&channel->header->lost_events, 1, memory_order_relaxed);
}

static inline void channel_count_dropped_event(struct channel *channel)
{
    atomic_fetch_add_explicit(&channel->header->dropped_events, 1, memory_order_relaxed);
}
