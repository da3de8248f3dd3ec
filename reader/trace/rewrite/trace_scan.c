#include "reader/trace/rewrite/trace_scan.h"

#include "reader/trace/chunk_reader.h"

#include <signal.h>

struct scanner {
    struct trace_scan *scan;
    struct definitions *definitions;
    bool weighs;
    uint64_t rss, heap_bytes, all_bytes;
    struct chunk_part part;
};

void trace_scan_deinit(struct trace_scan *scan)
{
    overview_deinit(&scan->overview);
    vector_deinit(&scan->ends);
    vector_deinit(&scan->annotations);
    vector_deinit(&scan->command);
    vector_deinit(&scan->weights);
}

static void weigh(struct trace_scan *scan, struct chunk_part *part, struct cursor *chunk, size_t bucket_count)
{
    while (scan->weights.count < bucket_count)
        vector_push(&scan->weights, (struct bucket_weight){0});
    struct chunk_parts parts = {*chunk, *chunk};
    for (uint64_t source; chunk_parts_next(&parts, part, &source);) {
        if (source == SOURCE_ALL)
            continue;
        vector_for_each(alloc, &part->allocs) {
            if (alloc->bucket >= bucket_count) {
                cursor_fail(chunk);
                return;
            }
            struct bucket_weight *weight = &scan->weights.items[alloc->bucket];
            weight->live_bytes += alloc->bytes;
            weight->most_bytes = MAXIMUM(weight->most_bytes, weight->live_bytes);
        }
        for (struct free_entry freed; chunk_part_next_free(part, &freed);) {
            if (!free_reason_is_lost(freed.reason) && freed.reason != REASON_ENDED)
                scan->weights.items[part->allocs.items[freed.alloc].bucket].live_bytes -= freed.bytes;
        }
    }
}

static void scan_chunk(struct scanner *scanner, struct cursor *chunk)
{
    struct trace_scan *scan = scanner->scan;
    uint64_t end_us = cursor_varint(chunk), wall_us = scan->overview.start_wall_us + end_us;
    struct table_reader table = table_read(chunk);
    for (uint64_t row[METRIC_COLUMNS]; table_next_row(&table, row, METRIC_COLUMNS);) {
        if (row[METRIC_KIND] == METRIC_RSS)
            scanner->rss = row[METRIC_VALUE];
        else if (row[METRIC_KIND] == METRIC_LIVE_BYTES + SOURCE_HEAP)
            scanner->heap_bytes = row[METRIC_VALUE];
        else if (row[METRIC_KIND] == METRIC_LIVE_BYTES + SOURCE_ALL)
            scanner->all_bytes = row[METRIC_VALUE];
    }
    if (scanner->weighs)
        weigh(scan, &scanner->part, chunk, scanner->definitions->buckets.count);
    if (end_us > TRACE_LATEST_US / 2 || wall_us < scan->process.to_wall_us)
        cursor_fail(chunk);
    if (chunk->failed)
        return;
    vector_push(&scan->ends,
                (struct chunk_end){wall_us, scanner->rss + (scanner->all_bytes ?: scanner->heap_bytes)});
    scan->process.to_wall_us = wall_us;
    scan->process.recorded_us = end_us;
    scan->process.rss = scanner->rss;
}

static void scan_annotation(struct trace_scan *scan, uint64_t type, struct cursor *record)
{
    vector_push(&scan->annotations, (struct scanned_annotation){type, scan->ends.count});
    if (type == RECORD_IMAGE) {
        cursor_varint(record);
        cursor_varint(record);
        scan->process.pid = cursor_varint(record);
        scan->was_attached = cursor_varint(record);
        struct cursor command = cursor_counted(record);
        scan->command.count = 0;
        put_bytes(&scan->command, command.at, cursor_left(&command));
        scan->sample_interval = cursor_varint(record);
    } else if (type == RECORD_MISSED) {
        uint64_t kind = cursor_varint(record);
        if (kind < MISSED_KINDS)
            scan->missed[kind] = cursor_varint(record);
    } else if (type == RECORD_END) {
        scan->process.has_end = true;
        scan->process.end_reason = cursor_varint(record);
        scan->process.end_detail = cursor_varint(record);
    }
}

static bool read_overview(struct trace_scan *scan, struct file_reader *file, struct error *error)
{
    uint64_t type;
    struct cursor record;
    const struct overview *overview = &scan->overview;
    if (!file_reader_next(file, &type, &record) || type != RECORD_OVERVIEW)
        return fail(error, "it is not a watch's trace");
    overview_read(&scan->overview, &record);
    scan->process = (struct folded_process){
        0,          overview->start_ticks,     overview->start_wall_us, overview->start_wall_us,
        .count = 1, .age_us = overview->age_us};
    return !record.failed || fail(error, "it is damaged");
}

bool trace_scan_init(struct trace_scan *scan, int fd, struct definitions *definitions, bool weighs,
                     struct error *error)
{
    *scan = (struct trace_scan){0};
    struct scanner scanner = {scan, definitions, weighs};
    struct file_reader file;
    struct cursor record;
    bool is_trace = file_reader_init(&file, fd, error) && read_overview(scan, &file, error);
    for (uint64_t type; is_trace && file_reader_next(&file, &type, &record); scan->record_count++) {
        if (type == RECORD_CHUNK)
            scan_chunk(&scanner, &record);
        else if (!record_is_definition(type))
            scan_annotation(scan, type, &record);
        else if (definitions)
            definitions_read(definitions, type, &record);
        if (record.failed)
            is_trace = fail(error, "it is damaged");
    }
    scan->is_damaged = file.state == FILE_DAMAGED;
    if (file.read_error)
        is_trace = fail(error, "%s", strerror(file.read_error));
    file_reader_deinit(&file);
    vector_deinit(&scanner.part.allocs);
    return is_trace;
}

bool process_ended_badly(const struct folded_process *process)
{
    uint64_t detail = process->end_detail;
    bool was_asked = detail == SIGTERM || detail == SIGINT || detail == SIGHUP || detail == SIGQUIT;
    return process->has_end &&
           (process->end_reason == END_OOM_KILLED || (process->end_reason == END_SIGNALLED && !was_asked) ||
            (process->end_reason == END_EXITED && detail > 1));
}
