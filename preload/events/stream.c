#include "preload/events/stream.h"

#include "preload/base/system.h"

#include <sys/prctl.h>

enum {
    // Packets are written late, since those that the reader collects meanwhile cost the program no system
    // call.
    BATCH_PACKETS = WIRE_RING_PACKETS - 2,
    // Without the pipe, the reader is woken while the ring has room for the time that it takes to come.
    WAKING_PACKETS = WIRE_RING_PACKETS / 4,
    // A thread waits this long for a reader whose heartbeat has stopped.
    STALL_LIMIT_US = 700000,
};

static void open_packet(struct stream *stream, uint64_t sequence)
{
    stream->packet = &stream->ring->packets[sequence % WIRE_RING_PACKETS];
    stream->state = sequence << WIRE_SEQUENCE_SHIFT;
    stream->packet->stream = stream->index;
    atomic_store_explicit(&stream->packet->state, stream->state, memory_order_relaxed);
    // The reader must see the new sequence number before it can see any new record.
    atomic_thread_fence(memory_order_release);
}

void stream_init(struct stream *stream, struct channel *channel, uint32_t index, struct wire_ring *ring)
{
    *stream = (struct stream){.clock = channel->clock, .index = index, .ring = ring, .channel = channel};
    open_packet(stream, 0);
    if (index > 0)
        atomic_store(&channel->has_several_streams, true);
}

// Sends the packets below `end` that the reader lacks, if they make a batch.
static void send_batch(struct stream *stream, uint64_t end)
{
    uint64_t collected =
        atomic_load_explicit(&stream->channel->header->collected[stream->index], memory_order_acquire);
    stream->first_unsent = MAXIMUM(stream->first_unsent, MINIMUM(collected, end));
    uint64_t count = end - stream->first_unsent, first = stream->first_unsent % WIRE_RING_PACKETS;
    if (count == WAKING_PACKETS)
        channel_wake_reader(stream->channel);
    if (count < BATCH_PACKETS || channel_is_in_gap(stream->channel))
        return;
    uint64_t before_wrap = MINIMUM(count, WIRE_RING_PACKETS - first);
    struct iovec parts[] = {
        {&stream->ring->packets[first], before_wrap * WIRE_PACKET_SIZE},
        {stream->ring->packets, (count - before_wrap) * WIRE_PACKET_SIZE},
    };
    stream->first_unsent += channel_send(stream->channel, parts, LENGTH(parts));
}

enum room { HAS_ROOM, DROPS, IS_OVER };

static enum room make_room(struct stream *stream, uint64_t sequence, uint64_t release_key)
{
    struct channel *channel = stream->channel;
    uint64_t heartbeat = 0, stalled_us = 0;
    while (!channel_is_over(channel)) {
        send_batch(stream, sequence);
        if (sequence - stream->first_unsent < WIRE_RING_PACKETS)
            return HAS_ROOM;
        if (channel_is_in_gap(channel) && channel_drop(channel, release_key))
            return DROPS;
        uint64_t paused_us = channel_pause(channel),
                 beat = atomic_load_explicit(&channel->header->heartbeat, memory_order_relaxed);
        stalled_us = (beat == heartbeat ? stalled_us : 0) + paused_us;
        heartbeat = beat;
        if (stalled_us >= STALL_LIMIT_US)
            channel_give_up_waiting(channel, heartbeat, stalled_us);
    }
    recording_stop(channel->header);
    return IS_OVER;
}

enum { OWED_WORDS = WIRE_WORDS(struct wire_free) + WIRE_WORDS(struct wire_thread_name) };

_Static_assert(OWED_WORDS + WIRE_WORDS(struct wire_module) + WIRE_MAX_PATH / 8 <= WIRE_PACKET_WORDS,
               "the longest record still fits behind them");

// Another thread may rename this one meanwhile. If the old name is read, that thread's record is the later
// one.
static void put_owed_records(struct stream *stream)
{
    if (stream->owes_thread) {
        struct wire_free *record = stream_room(stream);
        *record = (struct wire_free){stream_stamp(stream, WIRE_THREAD), (uint64_t)stream->tid};
        stream_commit(stream, WIRE_WORDS(*record));
    }
    if (stream->owes_name) {
        struct wire_thread_name *record = stream_room(stream);
        *record = (struct wire_thread_name){stream_stamp(stream, WIRE_THREAD_NAME), (uint64_t)stream->tid};
        if (!stream->channel->omits_prctl)
            SYSCALL(prctl, PR_GET_NAME, record->name);
        stream_commit(stream, WIRE_WORDS(*record));
    }
    stream->owes_thread = stream->owes_name = false;
}

static enum room turn_packet(struct stream *stream, uint64_t release_key)
{
    uint64_t sequence = stream->state >> WIRE_SEQUENCE_SHIFT;
    // From here on the packet counts as full, or a shorter record could follow one that was dropped.
    if (!(stream->state & WIRE_SEALED)) {
        stream->sealed_state = stream->state | WIRE_SEALED;
        atomic_signal_fence(memory_order_seq_cst);
        stream->state = sequence << WIRE_SEQUENCE_SHIFT | WIRE_SEALED | WIRE_PACKET_WORDS;
    }
    atomic_store_explicit(&stream->packet->state, stream->sealed_state, memory_order_release);
    channel_close_pipe_if_crowded(stream->channel);
    enum room room = make_room(stream, sequence + 1, release_key);
    if (room == HAS_ROOM) {
        open_packet(stream, sequence + 1);
        put_owed_records(stream);
    }
    return room;
}

bool stream_turn_for_event(struct stream *stream, uint64_t release_key)
{
    enum room room = turn_packet(stream, release_key);
    if (room == DROPS)
        channel_count_dropped_event(stream->channel);
    return room == HAS_ROOM;
}

bool stream_turn_for_definition(struct stream *stream)
{
    return turn_packet(stream, WIRE_RELEASES_NOTHING) == HAS_ROOM;
}

void stream_announce_name(struct stream *stream)
{
    stream->owes_name = true;
    if (stream_reserve_definition(stream, OWED_WORDS))
        put_owed_records(stream);
}

void stream_announce_thread(struct stream *stream, int32_t tid)
{
    stream->tid = tid;
    stream->owes_thread = true;
    stream_announce_name(stream);
}
