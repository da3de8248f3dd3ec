// Tests the path from a thread's ring to the decoder, with a mock program that acts whenever a record is
// decoded.
#include "reader/record/events/merge.h"
#include "tests/unit/silent_listener.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <sys/mman.h>

// Each packet holds one note, whose stamp and text are the packet's number.
struct program {
    struct packet_queue queue;
    uint64_t published, decoded, last_packet;
    size_t most_queued;
};

static void fill_ring(struct program *program)
{
    struct wire_memory *memory = program->queue.memory;
    while (program->published <
           MINIMUM(memory->header.collected[0] + WIRE_RING_PACKETS, program->last_packet)) {
        uint64_t number = program->published++;
        struct wire_packet *packet = &memory->rings[0].packets[number % WIRE_RING_PACKETS];
        struct wire_text *note = (struct wire_text *)packet->words;
        *note = (struct wire_text){number << WIRE_KIND_BITS | WIRE_NOTE, sizeof(uint64_t)};
        snprintf(note->text, note->size, "%u", (uint16_t)number);
        packet->state = number << WIRE_SEQUENCE_SHIFT | WIRE_SEALED | (WIRE_WORDS(*note) + 1);
    }
}

static void on_note(void *context, const char *text)
{
    struct program *program = context;
    assert_int_equal(strtoul(text, NULL, 10), program->decoded++);
    program->most_queued = MAXIMUM(program->most_queued, program->queue.queued_fragments);
    fill_ring(program);
}

UNIT_TEST(a_burst_waits_in_bounded_memory_and_arrives_in_order)
{
    struct program program = {.last_packet = 10UL * PACKET_QUEUE_MOST_QUEUED_AHEAD};
    struct events_listener listener = silent_listener();
    struct events events;
    int memory = memfd_create("rings", 0);
    assert_int_equal(ftruncate(memory, sizeof(struct wire_memory)), 0);
    assert_true(packet_queue_init(&program.queue, memory, -1));
    program.queue.memory->header.stream_count = 1;
    listener.note = on_note;
    listener.context = &program;
    events_init(&events, listener);

    while (program.decoded < program.last_packet) {
        fill_ring(&program);
        uint64_t due = program.published, now = due << WIRE_KIND_BITS;
        packet_queue_gather(&program.queue);
        merge_streams(&program.queue, &events, now, now);
        assert_false(program.queue.corrupt || events.is_stopped);
        assert_int_equal(program.decoded, due);
    }
    assert_in_range(program.most_queued, PACKET_QUEUE_MOST_QUEUED_AHEAD - WIRE_RING_PACKETS,
                    PACKET_QUEUE_MOST_QUEUED_AHEAD + 2 * WIRE_RING_PACKETS);
    assert_int_equal(program.queue.queued_fragments, 0);
    events_deinit(&events);
    packet_queue_deinit(&program.queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_waits_in_bounded_memory_and_arrives_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
