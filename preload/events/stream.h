// A stream carries one thread's records to the reader. One thread uses it at a time. Safe inside malloc.
#pragma once

#include "preload/events/channel.h"

struct stream {
    struct wire_packet *packet;
    uint64_t state; // a private copy of the packet's state, which the reader could overwrite
    enum wire_clock clock;
    uint32_t index;
    uint64_t first_unsent;
    struct wire_ring *ring;
    struct channel *channel;
    uint64_t sealed_state; // the packet's true state, once `state` says that it is sealed and full
    int32_t tid;
    bool owes_thread, owes_name; // these records are still to be sent, ahead of any other
};

void stream_init(struct stream *stream, struct channel *channel, uint32_t index, struct wire_ring *ring);

// Tell the reader that the calling thread has the stream from now on, or that its name has changed. In a gap,
// that waits until the stream has room again.
void stream_announce_thread(struct stream *stream, int32_t tid);
void stream_announce_name(struct stream *stream);

// These seal the packet and start the next. They return false if the record that needs the room is dropped,
// or if the recording is over, and then turn the hooks off.
bool stream_turn_for_event(struct stream *stream, uint64_t release_key);
bool stream_turn_for_definition(struct stream *stream);

ALWAYS_INLINE bool stream_lacks_room(const struct stream *stream, uint32_t words)
{
    return unlikely(wire_words_used(stream->state) + words > WIRE_PACKET_WORDS);
}

ALWAYS_INLINE void *stream_room(const struct stream *stream)
{
    return stream->packet->words + wire_words_used(stream->state);
}

// The next three return room for a record, or NULL if it is dropped or the recording is over. They may wait,
// so stamp the record afterwards. The first is for an event that releases something; see wire_release_key.
ALWAYS_INLINE void *stream_reserve_release(struct stream *stream, uint32_t words, uint64_t release_key)
{
    return stream_lacks_room(stream, words) && !stream_turn_for_event(stream, release_key)
               ? NULL
               : stream_room(stream);
}

ALWAYS_INLINE void *stream_reserve(struct stream *stream, uint32_t words)
{
    return stream_reserve_release(stream, words, WIRE_RELEASES_NOTHING);
}

// A definition that is dropped counts as no event. The caller must send it again before anything refers to
// it.
ALWAYS_INLINE void *stream_reserve_definition(struct stream *stream, uint32_t words)
{
    return stream_lacks_room(stream, words) && !stream_turn_for_definition(stream) ? NULL
                                                                                   : stream_room(stream);
}

ALWAYS_INLINE void stream_commit(struct stream *stream, uint32_t words)
{
    stream->state += words;
    atomic_store_explicit(&stream->packet->state, stream->state, memory_order_release);
}

ALWAYS_INLINE uint64_t stream_stamp(const struct stream *stream, enum wire_kind kind)
{
    // Without the fence, the clock could be read before the load through which this thread got another's
    // block.
    if (atomic_load_explicit(&stream->channel->has_several_streams, memory_order_relaxed))
        machine_fence();
    return wire_now(stream->clock) | kind;
}

// Writes any event that consists of a stamp and one word.
ALWAYS_INLINE void stream_put_word(struct stream *stream, enum wire_kind kind, uint64_t word)
{
    if (stream_lacks_room(stream, WIRE_WORDS(struct wire_free)) &&
        !stream_turn_for_event(stream, wire_release_key(kind, word)))
        return;
    struct wire_free *record = stream_room(stream);
    *record = (struct wire_free){stream_stamp(stream, kind), word};
    stream_commit(stream, WIRE_WORDS(*record));
}
