#include "reader/record/events/packet_queue.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

// A writer waits while we copy out of the pipe, so each read is kept short.
enum { PACKETS_PER_READ = 16 };

bool packet_queue_init(struct packet_queue *queue, int memory_fd, int pipe_fd)
{
    void *memory = mmap(NULL, sizeof(struct wire_memory), PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);
    close(memory_fd);
    *queue = (struct packet_queue){memory == MAP_FAILED ? NULL : memory, pipe_fd};
    return queue->memory != NULL;
}

static void free_fragments(struct fragment *fragment)
{
    while (fragment) {
        struct fragment *next = fragment->next;
        free(fragment);
        fragment = next;
    }
}

void packet_queue_deinit(struct packet_queue *queue)
{
    if (queue->memory) {
        atomic_store(&queue->memory->header.finished, true);
        munmap(queue->memory, sizeof *queue->memory);
    }
    close_fd_at(&queue->pipe);
    vector_for_each(stream, &queue->streams)
        free_fragments(stream->first);
    free_fragments(queue->spare);
    vector_deinit(&queue->streams);
    *queue = (struct packet_queue){.pipe = -1};
}

static struct fragment *new_fragment(struct packet_queue *queue)
{
    struct fragment *fragment = queue->spare;
    if (!fragment)
        return must_reallocarray(NULL, 1, sizeof *fragment);
    queue->spare = fragment->next;
    return fragment;
}

static void spare_fragment(struct packet_queue *queue, struct fragment *fragment)
{
    fragment->next = queue->spare;
    queue->spare = fragment;
}

void packet_queue_drop_first(struct packet_queue *queue, struct stream_queue *stream)
{
    struct fragment *fragment = stream->first;
    stream->first = fragment->next;
    queue->queued_fragments--;
    queue->dropped_fragments++;
    spare_fragment(queue, fragment);
}

static void have_streams(struct packet_queue *queue, size_t count)
{
    while (queue->streams.count < count)
        vector_push(&queue->streams, (struct stream_queue){0});
}

// Queues the words of `fragment` that are new, given the state that its packet had.
static void enqueue(struct packet_queue *queue, struct stream_queue *stream, struct fragment *fragment,
                    uint64_t state)
{
    fragment->next = NULL;
    fragment->from = stream->words;
    fragment->to = wire_words_used(state);
    queue->corrupt |= fragment->to < fragment->from || fragment->to > WIRE_PACKET_WORDS;
    stream->sequence += (state & WIRE_SEALED) != 0;
    stream->words = state & WIRE_SEALED ? 0 : fragment->to;
    if (queue->corrupt || fragment->to == fragment->from) {
        spare_fragment(queue, fragment);
        return;
    }
    *(stream->first ? &stream->last->next : &stream->first) = fragment;
    stream->last = fragment;
    queue->queued_fragments++;
    queue->gathered_fragments++;
    stream->gathered_fragments++;
}

static void accept_from_pipe(struct packet_queue *queue, struct fragment *fragment)
{
    uint64_t state = fragment->packet.state, index = fragment->packet.stream,
             sequence = state >> WIRE_SEQUENCE_SHIFT;
    if (index < WIRE_MAX_STREAMS)
        have_streams(queue, index + 1);
    struct stream_queue *stream = index < WIRE_MAX_STREAMS ? &queue->streams.items[index] : NULL;
    queue->corrupt |= !stream || !(state & WIRE_SEALED) || sequence > stream->sequence;
    if (!queue->corrupt && sequence == stream->sequence)
        enqueue(queue, stream, fragment, state);
    else
        spare_fragment(queue, fragment);
}

// Reads as much as the pipe can hold, which is all that it held when this began.
static void drain_pipe(struct packet_queue *queue)
{
    ssize_t size = (ssize_t)PACKETS_PER_READ * WIRE_PACKET_SIZE;
    for (size_t total = 0; total < WIRE_PIPE_SIZE && size == (ssize_t)PACKETS_PER_READ * WIRE_PACKET_SIZE;
         total += (size_t)size) {
        struct fragment *fragments[PACKETS_PER_READ];
        struct iovec places[PACKETS_PER_READ];
        for (size_t i = 0; i < PACKETS_PER_READ; i++) {
            fragments[i] = new_fragment(queue);
            places[i] = (struct iovec){&fragments[i]->packet, WIRE_PACKET_SIZE};
        }
        size = TEMP_FAILURE_RETRY(readv(queue->pipe, places, PACKETS_PER_READ));
        size = MAXIMUM(size, 0);
        queue->corrupt |= size % WIRE_PACKET_SIZE != 0;
        for (size_t i = 0; i < PACKETS_PER_READ; i++) {
            if (i < (size_t)size / WIRE_PACKET_SIZE)
                accept_from_pipe(queue, fragments[i]);
            else
                spare_fragment(queue, fragments[i]);
        }
    }
}

enum collected { CAUGHT_UP, PACKET_DONE, OVERWRITTEN };

static enum collected collect_packet(struct packet_queue *queue, size_t index)
{
    struct stream_queue *stream = &queue->streams.items[index];
    struct wire_packet *packet = &queue->memory->rings[index].packets[stream->sequence % WIRE_RING_PACKETS];
    uint64_t state = atomic_load_explicit(&packet->state, memory_order_acquire);
    uint32_t used = MINIMUM(wire_words_used(state), WIRE_PACKET_WORDS);
    if (state >> WIRE_SEQUENCE_SHIFT != stream->sequence)
        return state >> WIRE_SEQUENCE_SHIFT > stream->sequence ? OVERWRITTEN : CAUGHT_UP;
    if (used == stream->words && !(state & WIRE_SEALED))
        return CAUGHT_UP;

    struct fragment *fragment = new_fragment(queue);
    if (used > stream->words)
        memcpy(fragment->packet.words + stream->words, packet->words + stream->words,
               (used - stream->words) * sizeof(uint64_t));
    // As with a seqlock: the copy counts only if the packet was not reused meanwhile.
    atomic_thread_fence(memory_order_acquire);
    if (atomic_load_explicit(&packet->state, memory_order_relaxed) >> WIRE_SEQUENCE_SHIFT !=
        stream->sequence) {
        spare_fragment(queue, fragment);
        return OVERWRITTEN;
    }
    enqueue(queue, stream, fragment, state);
    return state & WIRE_SEALED ? PACKET_DONE : CAUGHT_UP;
}

// A ring held at most WIRE_RING_PACKETS when the gathering began, so that many steps reach its end.
static void collect_ring(struct packet_queue *queue, size_t index)
{
    uint64_t first = queue->streams.items[index].sequence, sequence = first;
    while (sequence <= first + WIRE_RING_PACKETS && !queue->corrupt) {
        enum collected result = collect_packet(queue, index);
        if (result == CAUGHT_UP)
            break;
        // A packet is reused only after it went into the pipe.
        if (result == OVERWRITTEN)
            drain_pipe(queue);
        queue->corrupt |= queue->streams.items[index].sequence == sequence;
        sequence = queue->streams.items[index].sequence;
    }
    _Atomic uint64_t *collected = &queue->memory->header.collected[index];
    if (atomic_load_explicit(collected, memory_order_relaxed) != sequence)
        atomic_store_explicit(collected, sequence, memory_order_release);
}

void packet_queue_gather_ahead(struct packet_queue *queue)
{
    // The limit is twice what all rings can hold, which is more than an intact library can have in flight.
    const size_t most_fragments = 2UL * WIRE_MAX_STREAMS * WIRE_RING_PACKETS;
    queue->gathered_fragments = queue->dropped_fragments = 0;
    packet_queue_beat(queue);
    drain_pipe(queue);
    uint32_t count = atomic_load(&queue->memory->header.stream_count);
    have_streams(queue, MINIMUM(count, WIRE_MAX_STREAMS));
    for (size_t index = 0; index < queue->streams.count && !queue->corrupt; index++) {
        collect_ring(queue, index);
        queue->most_of_one_stream =
            MAXIMUM(queue->most_of_one_stream, queue->streams.items[index].gathered_fragments);
        queue->corrupt |= queue->gathered_fragments > most_fragments;
    }
}

void packet_queue_gather(struct packet_queue *queue)
{
    queue->most_of_one_stream = 0;
    vector_for_each(stream, &queue->streams)
        stream->gathered_fragments = 0;
    packet_queue_gather_ahead(queue);
}

range_list packet_queue_library_memory(const struct packet_queue *queue)
{
    const struct wire_header *header = &queue->memory->header;
    range_list ranges = {0};
    uint64_t start = header->session_start;
    vector_push(&ranges, (struct range){start, start + header->session_size});
    start = header->samples_start;
    if (start)
        vector_push(&ranges, (struct range){start, start + header->samples_size});
    for (size_t index = 0; index < queue->streams.count; index++) {
        start = header->recorders[index];
        if (start)
            vector_push(&ranges, (struct range){start, start + header->recorder_size});
    }
    return ranges;
}
