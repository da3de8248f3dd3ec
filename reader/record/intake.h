// Gathers packets from the pipe and from the shared rings into one queue for each stream.
// Everything is copied before it is looked at, since the program can change the rings at any time.
#pragma once

#include "reader/symbols/ranges.h"
#include "share/protocol/wire.h"

#include <stdbool.h>

enum { INTAKE_MOST_QUEUED_AHEAD = (8 << 20) / WIRE_PACKET_SIZE };

// Whole records from one packet, in our own memory.
struct piece {
    struct piece *next;
    uint32_t from, to; // in words
    struct wire_packet packet;
};

struct intake_stream {
    struct piece *first, *last;
    uint64_t sequence; // how far the stream has been received
    uint32_t words;
    uint32_t gathered_pieces;
};

struct intake {
    struct wire_memory *memory;
    int pipe;
    VECTOR(struct intake_stream) streams;
    struct piece *spare;
    size_t queued_pieces;
    size_t gathered_pieces, dropped_pieces; // by the last gathering, and since
    size_t most_of_one_stream; // pieces gathered since intake_gather began
    bool corrupt;
};

// Takes over both descriptors. False if the memory cannot be mapped.
bool intake_init(struct intake *intake, int memory_fd, int pipe_fd);
void intake_deinit(struct intake *intake);

// Afterwards the queues hold every record that was published before the call.
void intake_gather(struct intake *intake);

// A burst outruns the decoder. Gathering for the next round in the midst of this one lets it wait in our
// memory, so that the program need neither write to the pipe nor wait for room there.
void intake_gather_ahead(struct intake *intake);

static inline bool intake_should_gather_ahead(const struct intake *intake)
{
    // A gathering looks at every stream.
    return intake->dropped_pieces > WIRE_RING_PACKETS / 4 + intake->streams.count &&
           intake->queued_pieces < INTAKE_MOST_QUEUED_AHEAD;
}

// Its words stay as they are until the next gathering.
void intake_drop_first(struct intake *intake, struct intake_stream *stream);

// Where the library says that its private mappings are.
range_list intake_library_memory(const struct intake *intake);

static inline void intake_beat(struct intake *intake)
{
    _Atomic uint64_t *heartbeat = &intake->memory->header.heartbeat;
    atomic_store_explicit(heartbeat, atomic_load_explicit(heartbeat, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}
