// Fuzzes the event decoder through the pipe and the rings, as a hostile program would. The result must always
// be a valid trace.
#include "reader/record/events/merge.h"
#include "reader/trace/writer/file_writer.h"
#include "share/util/files.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/load_profile.h"
#include "tests/unit/silent_listener.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { STREAMS = 4, HORIZON = 1 << 20 };
enum step { TO_RING, TO_PIPE, GARBAGE_TO_PIPE, ROUND, CHUNK, EXEC, STEPS };

// Varints keep inputs short, and make equal addresses and hashes likely.
static void fill_packet(struct wire_packet *packet, struct cursor *input, uint64_t stream)
{
    uint64_t sequence = cursor_fixed(input, 1), flags = cursor_fixed(input, 1), used = 0;
    for (struct cursor words = cursor_counted(input); cursor_left(&words) && used < WIRE_PACKET_WORDS;)
        packet->words[used++] = cursor_varint(&words);
    packet->stream = flags & 2 ? cursor_varint(input) : stream;
    packet->state = flags & 4 ? cursor_varint(input)
                              : sequence << WIRE_SEQUENCE_SHIFT | (flags & 1 ? WIRE_SEALED : 0) | used;
}

static void take_step(struct packet_queue *queue, struct events *events, struct cursor *input,
                      buffer *records)
{
    static struct wire_packet packet;
    struct table_writer metrics = {0};
    uint64_t byte = cursor_fixed(input, 1), stream = byte % STREAMS;
    enum step step = byte / STREAMS % STEPS;
    if (step == TO_RING) {
        fill_packet(&queue->memory->rings[stream].packets[cursor_fixed(input, 1) % WIRE_RING_PACKETS], input,
                    stream);
    } else if (step == TO_PIPE || step == GARBAGE_TO_PIPE) {
        fill_packet(&packet, input, stream);
        write_fully(queue->pipe, &packet, step == TO_PIPE ? sizeof packet : 100);
    } else if (step == ROUND) {
        queue->memory->header.stream_count = (uint32_t)stream + 1;
        events->scale = (struct time_scale){HORIZON, events->scale.time_us + 1000, 1.0 / 4096};
        packet_queue_gather(queue);
        merge_streams(queue, events, HORIZON, 2L * HORIZON);
    } else if (step == CHUNK) {
        events_end_chunk(events, records, events->scale.time_us, &metrics);
    } else {
        events_start_image(events, must_strdup("/next"), events->scale.time_us);
    }
}

static void check_trace(buffer *records, const struct tracker *tracker)
{
    AUTO_CLOSE int file = memfd_create("trace", 0);
    struct file_writer writer;
    struct profile profile;
    file_writer_init(&writer, file);
    file_writer_submit(&writer, records);
    file_writer_deinit(&writer);
    if (!load_profile(&profile, &(struct query){0}, file) ||
        profile.traces.items[0].file_state != FILE_SOUND ||
        profile.totals.of[COST_LEAKED] != tracker->sums.live_bytes ||
        profile.totals.of[COST_PEAK] != tracker->sums.peak_bytes)
        abort();
    profile_deinit(&profile);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    struct packet_queue queue;
    struct events events;
    struct table_writer metrics = {0};
    buffer records = {0};
    int memory = memfd_create("rings", 0), ends[2];
    if (ftruncate(memory, sizeof(struct wire_memory)) != 0 || pipe(ends) != 0 ||
        !packet_queue_init(&queue, memory, reopen(ends[0], O_RDWR | O_NONBLOCK)))
        abort();
    close(ends[0]);
    close(ends[1]);
    events_init(&events, silent_listener());
    while (cursor_left(&input) && !queue.corrupt && !events.is_stopped)
        take_step(&queue, &events, &input, &records);
    events_end_chunk(&events, &records, 0, &metrics);
    check_trace(&records, &events.tracker);
    events_deinit(&events);
    packet_queue_deinit(&queue);
    return 0;
}
