// The way from a thread's ring to the decoder, with a program that acts whenever a record is decoded.
#include "reader/record/merge.h"
#include "tests/unit/silent_listener.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <sys/mman.h>

// Each packet holds one note, whose stamp and text are the packet's number.
struct program {
    struct intake intake;
    uint64_t published, decoded, last_packet;
    size_t most_queued;
};

static void fill_ring(struct program *program)
{
    struct wire_memory *memory = program->intake.memory;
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
    program->most_queued = MAXIMUM(program->most_queued, program->intake.queued_pieces);
    fill_ring(program);
}

UNIT_TEST(a_burst_waits_in_bounded_memory_and_arrives_in_order)
{
    struct program program = {.last_packet = 10UL * INTAKE_MOST_QUEUED_AHEAD};
    struct events_listener listener = silent_listener();
    struct events events;
    int memory = memfd_create("rings", 0);
    assert_int_equal(ftruncate(memory, sizeof(struct wire_memory)), 0);
    assert_true(intake_init(&program.intake, memory, -1));
    program.intake.memory->header.stream_count = 1;
    listener.note = on_note;
    listener.catalogue.context = &program;
    events_init(&events, listener);

    while (program.decoded < program.last_packet) {
        fill_ring(&program);
        uint64_t due = program.published, now = due << WIRE_KIND_BITS;
        intake_gather(&program.intake);
        merge_streams(&program.intake, &events, now, now);
        assert_false(program.intake.corrupt || events.broken);
        assert_int_equal(program.decoded, due);
    }
    assert_in_range(program.most_queued, INTAKE_MOST_QUEUED_AHEAD - WIRE_RING_PACKETS,
                    INTAKE_MOST_QUEUED_AHEAD + 2 * WIRE_RING_PACKETS);
    assert_int_equal(program.intake.queued_pieces, 0);
    events_deinit(&events);
    intake_deinit(&program.intake);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_waits_in_bounded_memory_and_arrives_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
