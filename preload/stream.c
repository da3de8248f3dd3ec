#include "preload/stream.h"

#include "preload/gate.h"
#include "preload/system.h"

enum {
    // Late, since what the reader collects meanwhile costs the program no system call.
    BATCH_PACKETS = WIRE_RING_PACKETS - 2,
    // How long a thread waits for a reader that shows no sign of life.
    STALL_LIMIT_US = 750000,
    // A longer pause means that we were frozen too, which is not the reader's fault.
    LONGEST_COUNTED_PAUSE_US = 100000,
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
    if (count < BATCH_PACKETS)
        return;
    uint64_t before_wrap = MINIMUM(count, WIRE_RING_PACKETS - first);
    struct iovec parts[] = {
        {&stream->ring->packets[first], before_wrap * WIRE_PACKET_SIZE},
        {stream->ring->packets, (count - before_wrap) * WIRE_PACKET_SIZE},
    };
    stream->first_unsent += channel_send(stream->channel, parts, LENGTH(parts));
}

static bool make_room(struct stream *stream, uint64_t sequence)
{
    struct wire_header *header = stream->channel->header;
    uint64_t heartbeat = 0, stalled_us = 0;
    while (!atomic_load_explicit(&header->finished, memory_order_relaxed) &&
           !atomic_load_explicit(&header->failure, memory_order_relaxed)) {
        send_batch(stream, sequence);
        if (sequence - stream->first_unsent < WIRE_RING_PACKETS)
            return true;
        uint64_t start = system_now_us();
        channel_pause(stream->channel);
        uint64_t paused_us = system_now_us() - start,
                 beat = atomic_load_explicit(&header->heartbeat, memory_order_relaxed);
        stalled_us = (beat == heartbeat ? stalled_us : 0) + MINIMUM(paused_us, LONGEST_COUNTED_PAUSE_US);
        heartbeat = beat;
        if (stalled_us >= STALL_LIMIT_US)
            gate_fail(stream->channel, WIRE_READER_STALLED);
    }
    gate_shut(stream->channel);
    return false;
}

bool stream_turn_packet(struct stream *stream)
{
    uint64_t next = (stream->state >> WIRE_SEQUENCE_SHIFT) + 1;
    atomic_store_explicit(&stream->packet->state, stream->state | WIRE_SEALED, memory_order_release);
    channel_spare_descriptors(stream->channel);
    if (!make_room(stream, next))
        return false;
    open_packet(stream, next);
    return true;
}
