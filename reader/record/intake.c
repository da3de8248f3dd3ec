#include "reader/record/intake.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

// A writer waits while we copy out of the pipe, so each read is kept short.
enum { PACKETS_PER_READ = 16 };

bool intake_init(struct intake *intake, int memory_fd, int pipe_fd)
{
    void *memory = mmap(NULL, sizeof(struct wire_memory), PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    close(memory_fd);
    *intake = (struct intake){memory == MAP_FAILED ? NULL : memory, pipe_fd};
    return intake->memory != NULL;
}

static void free_pieces(struct piece *piece)
{
    while (piece) {
        struct piece *next = piece->next;
        free(piece);
        piece = next;
    }
}

void intake_deinit(struct intake *intake)
{
    if (intake->memory) {
        atomic_store(&intake->memory->header.finished, true);
        munmap(intake->memory, sizeof *intake->memory);
    }
    close_fd_at(&intake->pipe);
    vector_for_each(stream, &intake->streams)
        free_pieces(stream->first);
    free_pieces(intake->spare);
    vector_deinit(&intake->streams);
    *intake = (struct intake){.pipe = -1};
}

static struct piece *new_piece(struct intake *intake)
{
    struct piece *piece = intake->spare;
    if (!piece)
        return must_reallocarray(NULL, 1, sizeof *piece);
    intake->spare = piece->next;
    return piece;
}

static void spare_piece(struct intake *intake, struct piece *piece)
{
    piece->next = intake->spare;
    intake->spare = piece;
}

void intake_drop_first(struct intake *intake, struct intake_stream *stream)
{
    struct piece *piece = stream->first;
    stream->first = piece->next;
    intake->queued_pieces--;
    intake->dropped_pieces++;
    spare_piece(intake, piece);
}

static void have_streams(struct intake *intake, size_t count)
{
    while (intake->streams.count < count)
        vector_push(&intake->streams, (struct intake_stream){0});
}

// Queues the words of `piece` that are new, given the state that its packet had.
static void enqueue(struct intake *intake, struct intake_stream *stream, struct piece *piece, uint64_t state)
{
    piece->next = NULL;
    piece->from = stream->words;
    piece->to = wire_words_used(state);
    intake->corrupt |= piece->to < piece->from || piece->to > WIRE_PACKET_WORDS;
    stream->sequence += (state & WIRE_SEALED) != 0;
    stream->words = state & WIRE_SEALED ? 0 : piece->to;
    if (intake->corrupt || piece->to == piece->from) {
        spare_piece(intake, piece);
        return;
    }
    *(stream->first ? &stream->last->next : &stream->first) = piece;
    stream->last = piece;
    intake->queued_pieces++;
    intake->gathered_pieces++;
    stream->gathered_pieces++;
}

static void accept_from_pipe(struct intake *intake, struct piece *piece)
{
    uint64_t state = piece->packet.state, index = piece->packet.stream,
             sequence = state >> WIRE_SEQUENCE_SHIFT;
    if (index < WIRE_MAX_STREAMS)
        have_streams(intake, index + 1);
    struct intake_stream *stream = index < WIRE_MAX_STREAMS ? &intake->streams.items[index] : NULL;
    intake->corrupt |= !stream || !(state & WIRE_SEALED) || sequence > stream->sequence;
    if (!intake->corrupt && sequence == stream->sequence)
        enqueue(intake, stream, piece, state);
    else
        spare_piece(intake, piece);
}

// Reads as much as the pipe can hold, which is all that it held when this began.
static void drain_pipe(struct intake *intake)
{
    ssize_t size = (ssize_t)PACKETS_PER_READ * WIRE_PACKET_SIZE;
    for (size_t total = 0; total < WIRE_PIPE_SIZE && size == (ssize_t)PACKETS_PER_READ * WIRE_PACKET_SIZE;
         total += (size_t)size) {
        struct piece *pieces[PACKETS_PER_READ];
        struct iovec places[PACKETS_PER_READ];
        for (size_t i = 0; i < PACKETS_PER_READ; i++) {
            pieces[i] = new_piece(intake);
            places[i] = (struct iovec){&pieces[i]->packet, WIRE_PACKET_SIZE};
        }
        size = TEMP_FAILURE_RETRY(readv(intake->pipe, places, PACKETS_PER_READ));
        size = MAXIMUM(size, 0);
        intake->corrupt |= size % WIRE_PACKET_SIZE != 0;
        for (size_t i = 0; i < PACKETS_PER_READ; i++) {
            if (i < (size_t)size / WIRE_PACKET_SIZE)
                accept_from_pipe(intake, pieces[i]);
            else
                spare_piece(intake, pieces[i]);
        }
    }
}

enum collected { CAUGHT_UP, PACKET_DONE, OVERWRITTEN };

static enum collected collect_packet(struct intake *intake, size_t index)
{
    struct intake_stream *stream = &intake->streams.items[index];
    struct wire_packet *packet = &intake->memory->rings[index].packets[stream->sequence % WIRE_RING_PACKETS];
    uint64_t state = atomic_load_explicit(&packet->state, memory_order_acquire);
    uint32_t used = MINIMUM(wire_words_used(state), WIRE_PACKET_WORDS);
    if (state >> WIRE_SEQUENCE_SHIFT != stream->sequence)
        return state >> WIRE_SEQUENCE_SHIFT > stream->sequence ? OVERWRITTEN : CAUGHT_UP;
    if (used == stream->words && !(state & WIRE_SEALED))
        return CAUGHT_UP;

    struct piece *piece = new_piece(intake);
    if (used > stream->words)
        memcpy(piece->packet.words + stream->words, packet->words + stream->words,
               (used - stream->words) * sizeof(uint64_t));
    // As with a seqlock: the copy counts only if the packet was not reused meanwhile.
    atomic_thread_fence(memory_order_acquire);
    if (atomic_load_explicit(&packet->state, memory_order_relaxed) >> WIRE_SEQUENCE_SHIFT !=
        stream->sequence) {
        spare_piece(intake, piece);
        return OVERWRITTEN;
    }
    enqueue(intake, stream, piece, state);
    return state & WIRE_SEALED ? PACKET_DONE : CAUGHT_UP;
}

// A ring held at most WIRE_RING_PACKETS when the gathering began, so that many steps reach its end.
static void collect_ring(struct intake *intake, size_t index)
{
    uint64_t first = intake->streams.items[index].sequence, sequence = first;
    while (sequence <= first + WIRE_RING_PACKETS && !intake->corrupt) {
        enum collected result = collect_packet(intake, index);
        if (result == CAUGHT_UP)
            break;
        // A packet is reused only after it went into the pipe.
        if (result == OVERWRITTEN)
            drain_pipe(intake);
        intake->corrupt |= intake->streams.items[index].sequence == sequence;
        sequence = intake->streams.items[index].sequence;
    }
    _Atomic uint64_t *collected = &intake->memory->header.collected[index];
    if (atomic_load_explicit(collected, memory_order_relaxed) != sequence)
        atomic_store_explicit(collected, sequence, memory_order_release);
}

void intake_gather_ahead(struct intake *intake)
{
    // Every ring full twice over: more than an honest program can have in flight.
    const size_t most_pieces = 2UL * WIRE_MAX_STREAMS * WIRE_RING_PACKETS;
    intake->gathered_pieces = intake->dropped_pieces = 0;
    intake_beat(intake);
    drain_pipe(intake);
    uint32_t count = atomic_load(&intake->memory->header.stream_count);
    have_streams(intake, MINIMUM(count, WIRE_MAX_STREAMS));
    for (size_t index = 0; index < intake->streams.count && !intake->corrupt; index++) {
        collect_ring(intake, index);
        intake->most_of_one_stream =
            MAXIMUM(intake->most_of_one_stream, intake->streams.items[index].gathered_pieces);
        intake->corrupt |= intake->gathered_pieces > most_pieces;
    }
}

void intake_gather(struct intake *intake)
{
    intake->most_of_one_stream = 0;
    vector_for_each(stream, &intake->streams)
        stream->gathered_pieces = 0;
    intake_gather_ahead(intake);
}

range_list intake_library_memory(const struct intake *intake)
{
    const struct wire_header *header = &intake->memory->header;
    range_list ranges = {0};
    uint64_t start = header->session_start;
    vector_push(&ranges, (struct range){start, start + header->session_size});
    for (size_t index = 0; index < intake->streams.count; index++) {
        start = header->recorders[index];
        if (start)
            vector_push(&ranges, (struct range){start, start + header->recorder_size});
    }
    return ranges;
}
