// Gathers packets from the pipe and from the shared rings into one queue for each stream.
// Everything is copied before it is looked at, since the program can change the rings at any time.
#pragma once

#include "share/protocol/wire.h"
#include "share/util/ranges.h"

#include <stdbool.h>

enum { PACKET_QUEUE_MOST_QUEUED_AHEAD = (8 << 20) / WIRE_PACKET_SIZE };

// A fragment is our copy of some whole records from one packet.
struct fragment {
    struct fragment *next;
    uint32_t from, to; // in words
    struct wire_packet packet;
};

struct stream_queue {
    struct fragment *first, *last;
    uint64_t sequence; // with `words`, how far the stream has been received
    uint32_t words;
    uint32_t gathered_fragments;
};

struct packet_queue {
    struct wire_memory *memory;
    int pipe;
    VECTOR(struct stream_queue) streams;
    struct fragment *spare;
    size_t queued_fragments;
    size_t gathered_fragments, dropped_fragments; // counted since the last gathering began
    size_t most_of_one_stream; // the most that one stream gave since packet_queue_gather() began
    bool corrupt;
};

// Takes ownership of both descriptors. Returns false if the memory cannot be mapped.
bool packet_queue_init(struct packet_queue *queue, int memory_fd, int pipe_fd);
void packet_queue_deinit(struct packet_queue *queue);

// When this returns, the queues hold every record that was published before the call.
void packet_queue_gather(struct packet_queue *queue);

// Gathers for the next round in the middle of this one. A burst that outruns the decoder then waits in our
// memory, so that the program need neither write to the pipe nor wait for room there.
void packet_queue_gather_ahead(struct packet_queue *queue);

static inline bool packet_queue_should_gather_ahead(const struct packet_queue *queue)
{
    // A gathering visits every stream, so it should be rarer when there are many.
    return queue->dropped_fragments > WIRE_RING_PACKETS / 4 + queue->streams.count &&
           queue->queued_fragments < PACKET_QUEUE_MOST_QUEUED_AHEAD;
}

// Removes a stream's first fragment. Its words stay valid until the next gathering.
void packet_queue_drop_first(struct packet_queue *queue, struct stream_queue *stream);

// Returns the ranges that the library reports as its private mappings. The caller frees the list.
range_list packet_queue_library_memory(const struct packet_queue *queue);

static inline void packet_queue_beat(struct packet_queue *queue)
{
    _Atomic uint64_t *heartbeat = &queue->memory->header.heartbeat;
    atomic_store_explicit(heartbeat, atomic_load_explicit(heartbeat, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}
