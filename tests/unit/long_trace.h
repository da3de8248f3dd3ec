// Writes a seeded random trace that has many chunks and few blocks.
#pragma once

#include "reader/record/events/metrics.h"
#include "reader/trace/writer/file_writer.h"
#include "reader/trace/writer/records.h"
#include "tests/unit/random.h"
#include "tests/unit/silent_listener.h"

#include <sys/mman.h>

enum { LONG_STACKS = 10, LONG_PLACES = 256, LONG_CHUNK_US = 1000, LONG_MARKS = 6 };

struct long_trace {
    struct random random;
    struct events events;
    struct metrics metrics;
    buffer records;
    uint32_t stacks[LONG_STACKS];
    size_t stack_count;
    bool has_pool;
};

static const char *const long_marks[LONG_MARKS] = {"a", "b", "c", "d", "e", "f"};

// New stacks keep being defined until late in the trace.
static uint32_t random_stack(struct long_trace *trace)
{
    struct intern_tables *intern_tables = &trace->events.intern_tables;
    size_t count = trace->stack_count;
    if (!count || (count < LONG_STACKS && random_below(&trace->random, 2000) == 0)) {
        uint32_t frame =
            intern_tables_frame_of_text(intern_tables, FRAME_NATIVE, (char[]){(char)('A' + count), 0}, "", 0);
        trace->stacks[trace->stack_count++] = intern_tables_extend_stack(
            intern_tables, count ? trace->stacks[count / 2] : STACK_EMPTY, count + 99, frame);
    }
    return trace->stacks[random_below(&trace->random, trace->stack_count)];
}

// Low addresses are chosen far more often, so lifetimes range from zero to the whole trace.
static void random_change(struct long_trace *trace)
{
    struct random *random = &trace->random;
    uint32_t source = random_below(random, 4) == 0 ? SOURCE_MMAP : SOURCE_HEAP;
    source = trace->has_pool && random_below(random, 3) == 0 ? SOURCE_POSTGRES : source;
    struct tracker *tracker =
        source == SOURCE_HEAP ? &trace->events.tracker : &layers_find(&trace->events.layers, source)->tracker;
    // Two draws in one expression would come in an order that differs between builds.
    uint64_t places = random_below(random, LONG_PLACES), divisor = 1 + random_below(random, 16);
    uint64_t address = 16 + 16 * random_below(random, 1 + places / divisor);
    uint64_t now_us = trace->events.now_us += random_below(random, 50), choice = random_below(random, 40);
    uint64_t size = random_below(random, (uint64_t)2 << random_below(random, 20));
    const struct block *block = blocks_find(&tracker->blocks, address);
    if (choice == 0) {
        tracker_note_collections(tracker, now_us / 100, ++trace->events.now_us);
    } else if (block && choice == 1) {
        tracker_count_lost(tracker, block, size % 2 ? REASON_LOST : REASON_LOST_INDIRECTLY);
    } else if (block || choice == 2) {
        bool is_realloc = choice > 30;
        tracker_free(tracker, address,
                     (struct free_info){now_us, is_realloc ? random_stack(trace) : STACK_EMPTY,
                                        is_realloc ? REASON_REALLOC : REASON_FREE, choice % 2});
    } else {
        struct bucket_fields fields = {random_stack(trace), choice % 2, size_class_of(size), source,
                                       choice > 30};
        tracker_allocate(tracker, buckets_intern(&trace->events.buckets, &fields), address, size, now_us);
    }
}

static void end_long_chunk(struct long_trace *trace, uint64_t end_us)
{
    struct metrics *metrics = &trace->metrics;

    metrics_take_from(metrics, &trace->events);

    metrics_set(metrics, METRIC_RSS, random_below(&trace->random, 1 << 30));
    for (unsigned part = 0; end_us % 7 == 3 && part < BREAKDOWN_IS_ESTIMATED; part++)
        metrics_set(metrics, METRIC_BREAKDOWN + part, random_below(&trace->random, 4));
    events_end_chunk(&trace->events, &trace->records, end_us - 1, &metrics->table);
    if (random_below(&trace->random, 300) == 0)
        put_annotation_record(&trace->records, RECORD_MARK, end_us,
                              long_marks[random_below(&trace->random, LONG_MARKS)]);
}

// Returns the file. With every third seed, a pool appears after a while. Chunk n ends at (n + 1) *
// LONG_CHUNK_US. A bare index has no checksums and is hardly compressed, so that changing a byte in it gives
// wrong data instead of a zstd error.
static inline int write_long_trace(uint64_t seed, uint64_t chunk_count, bool has_bare_index)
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
    layers_find(&trace.events.layers, SOURCE_MMAP);
    put_source_record(&trace.records, SOURCE_HEAP, "heap");

    for (uint64_t chunk = 0; chunk < chunk_count; chunk++) {
        trace.has_pool = seed % 3 == 0 && chunk > chunk_count / 3;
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

    table_writer_deinit(&trace.metrics.table);
    return file;
}

struct byte_range {
    size_t offset, size;
};

typedef VECTOR(struct byte_range) byte_range_list;

// Returns the contents of the skippable frames in a valid trace.
static inline byte_range_list index_ranges(const uint8_t *bytes, size_t size)
{
    enum { HEADER_SIZE = 8 };
    byte_range_list ranges = {0};
    for (size_t at = 0, length; at < size; at += length) {
        struct cursor frame = cursor_over(bytes + at, size - at);
        length = ZSTD_findFrameCompressedSize(bytes + at, size - at);
        if (cursor_fixed(&frame, 4) == INDEX_FRAME_MAGIC)
            vector_push(&ranges, (struct byte_range){at + HEADER_SIZE, length - HEADER_SIZE});
    }
    return ranges;
}
