// A seeded recording that has many chunks and few blocks.
#pragma once

#include "reader/record/rss/readings.h"
#include "reader/trace/writer/file_writer.h"
#include "tests/unit/random.h"
#include "tests/unit/silent_listener.h"

#include <sys/mman.h>

enum { LONG_STACKS = 10, LONG_PLACES = 256, LONG_CHUNK_US = 1000, LONG_MARKS = 6 };

struct long_trace {
    struct random random;
    struct events events;
    struct ledger second; // a further source
    struct readings readings;
    buffer records;
    uint32_t stacks[LONG_STACKS];
    size_t stack_count;
};

static const char *const long_marks[LONG_MARKS] = {"a", "b", "c", "d", "e", "f"};

// Stacks go on being defined until late.
static uint32_t random_stack(struct long_trace *trace)
{
    struct catalogue *catalogue = &trace->events.catalogue;
    size_t count = trace->stack_count;
    if (!count || (count < LONG_STACKS && random_below(&trace->random, 2000) == 0)) {
        uint32_t frame =
            catalogue_frame_of_text(catalogue, FRAME_NATIVE, (char[]){(char)('A' + count), 0}, "", 0);
        trace->stacks[trace->stack_count++] = catalogue_extend_stack(
            catalogue, count ? trace->stacks[count / 2] : STACK_EMPTY, count + 99, frame);
    }
    return trace->stacks[random_below(&trace->random, trace->stack_count)];
}

// Low places are chosen far more often, so lifetimes run from none to the whole trace.
static void random_change(struct long_trace *trace)
{
    struct random *random = &trace->random;
    uint32_t source = random_below(random, 4) == 0 ? SOURCE_MMAP : SOURCE_HEAP;
    struct ledger *ledger = source == SOURCE_HEAP ? &trace->events.ledger : &trace->second;
    uint64_t address = 16 + 16 * random_below(random, 1 + random_below(random, LONG_PLACES) /
                                                              (1 + random_below(random, 16)));
    uint64_t now_us = trace->events.now_us += random_below(random, 50), choice = random_below(random, 40);
    uint64_t size = random_below(random, (uint64_t)2 << random_below(random, 20));
    const struct block *block = blocks_find(&ledger->blocks, address);
    if (choice == 0) {
        sums_note_collections(&ledger->sums, now_us / 100, ++trace->events.now_us);
    } else if (block && choice == 1) {
        sums_add_lost(&ledger->sums, block_origin(block), block->size, block->born_us,
                      size % 2 ? MANNER_LOST : MANNER_LOST_INDIRECTLY);
    } else if (block || choice == 2) {
        bool is_realloc = choice > 30;
        ledger_free(ledger, address,
                    (struct release){now_us, is_realloc ? random_stack(trace) : STACK_EMPTY,
                                     is_realloc ? MANNER_REALLOC : MANNER_FREE, choice % 2});
    } else {
        struct origin_facts facts = {random_stack(trace), choice % 2, size_class_of(size), source,
                                     choice > 30};
        ledger_allocate(ledger, origins_intern(&trace->events.origins, &facts), address, size, now_us);
    }
}

static void end_long_chunk(struct long_trace *trace, uint64_t end_us)
{
    struct readings *readings = &trace->readings;
    buffer payload = {0};
    readings_take_from(readings, &trace->events);
    readings_set(readings, READING_LIVE_BYTES + SOURCE_MMAP, trace->second.sums.live_bytes);
    readings_set(readings, READING_RSS, random_below(&trace->random, 1 << 30));
    for (unsigned part = 0; end_us % 7 == 3 && part < ACCOUNT_IS_ESTIMATED; part++)
        readings_set(readings, READING_ACCOUNT + part, random_below(&trace->random, 4));
    catalogue_flush(&trace->events.catalogue, &trace->records);
    put_table_record(&trace->records, RECORD_ORIGINS, &trace->events.origins.unwritten);
    put_varint(&payload, trace->events.now_us = end_us);
    put_table(&payload, &readings->table);
    sums_end_chunk(&trace->events.ledger.sums, SOURCE_HEAP, &payload, end_us);
    sums_end_chunk(&trace->second.sums, SOURCE_MMAP, &payload, end_us);
    put_record(&trace->records, RECORD_CHUNK, &payload);
    if (random_below(&trace->random, 300) == 0) {
        put_varint(&payload, end_us);
        put_text(&payload, long_marks[random_below(&trace->random, LONG_MARKS)]);
        put_record(&trace->records, RECORD_MARK, &payload);
    }
    vector_deinit(&payload);
}

// Returns the file. Chunk n ends at (n + 1) * LONG_CHUNK_US. A bare index has no checksums and is hardly
// compressed, so that a byte that is changed in it makes a lie, and not damage.
static int write_long_trace(uint64_t seed, uint64_t chunk_count, bool has_bare_index)
{
    int file = memfd_create("trace", 0);
    struct file_writer writer;
    struct long_trace trace = {{seed << 32}};
    if (file_writer_init(&writer, file) != 0)
        abort();
    if (has_bare_index) {
        ZSTD_CCtx_setParameter(writer.indexer.compressor, ZSTD_c_checksumFlag, 0);
        ZSTD_CCtx_setParameter(writer.indexer.compressor, ZSTD_c_compressionLevel, ZSTD_minCLevel());
    }
    events_init(&trace.events, silent_listener());
    ledger_init(&trace.second);
    put_source_record(&trace.records, SOURCE_HEAP, "heap");
    put_source_record(&trace.records, SOURCE_MMAP, "mmap");
    for (uint64_t chunk = 0; chunk < chunk_count; chunk++) {
        for (uint64_t i = chunk ? random_below(&trace.random, 8) : 0; i > 0; i--)
            random_change(&trace);
        end_long_chunk(&trace, (chunk + 1) * LONG_CHUNK_US);
        if (random_below(&trace.random, 16) == 0)
            file_writer_submit(&writer, &trace.records);
    }
    file_writer_submit(&writer, &trace.records);
    if (file_writer_deinit(&writer) != 0)
        abort();
    events_deinit(&trace.events);
    ledger_deinit(&trace.second);
    table_writer_deinit(&trace.readings.table);
    return file;
}

struct byte_range {
    size_t offset, size;
};

typedef VECTOR(struct byte_range) range_list;

// What lies within the skippable frames of a sound trace.
static range_list index_ranges(const uint8_t *bytes, size_t size)
{
    enum { HEADER_SIZE = 8 };
    range_list ranges = {0};
    for (size_t at = 0, length; at < size; at += length) {
        struct cursor frame = cursor_over(bytes + at, size - at);
        length = ZSTD_findFrameCompressedSize(bytes + at, size - at);
        if (cursor_fixed(&frame, 4) == INDEX_FRAME_MAGIC)
            vector_push(&ranges, (struct byte_range){at + HEADER_SIZE, length - HEADER_SIZE});
    }
    return ranges;
}
