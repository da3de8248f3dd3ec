// One thread's records on their way to the reader. Used by one thread at a time; safe inside malloc.
#pragma once

#include "preload/channel.h"

struct stream {
    struct wire_packet *packet;
    uint64_t state; // our own copy of the packet's, which the reader could overwrite
    enum wire_clock clock;
    uint32_t index;
    uint64_t first_unsent;
    struct wire_ring *ring;
    struct channel *channel;
};

void stream_init(struct stream *stream, struct channel *channel, uint32_t index, struct wire_ring *ring);

// Seals the packet and starts the next. False if recording is over, and the gate is then shut.
bool stream_turn_packet(struct stream *stream);

// Room for a record, or NULL if recording is over. Stamp it only afterwards: this may wait.
ALWAYS_INLINE void *stream_reserve(struct stream *stream, uint32_t words)
{
    if (unlikely(wire_words_used(stream->state) + words > WIRE_PACKET_WORDS) && !stream_turn_packet(stream))
        return NULL;
    return stream->packet->words + wire_words_used(stream->state);
}

ALWAYS_INLINE void stream_commit(struct stream *stream, uint32_t words)
{
    stream->state += words;
    atomic_store_explicit(&stream->packet->state, stream->state, memory_order_release);
}

ALWAYS_INLINE uint64_t stream_stamp(const struct stream *stream, enum wire_kind kind)
{
    // Else the clock could be read before the load by which another thread's block came to this one.
    if (atomic_load_explicit(&stream->channel->has_several_streams, memory_order_relaxed))
        machine_fence();
    return wire_now(stream->clock) | kind;
}

// Any record that is a stamp and one word.
ALWAYS_INLINE void stream_put_word(struct stream *stream, enum wire_kind kind, uint64_t word)
{
    struct wire_free *record = stream_reserve(stream, WIRE_WORDS(*record));
    if (unlikely(!record))
        return;
    *record = (struct wire_free){stream_stamp(stream, kind), word};
    stream_commit(stream, WIRE_WORDS(*record));
}
