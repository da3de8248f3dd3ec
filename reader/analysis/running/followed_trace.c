#include "reader/analysis/running/followed_trace.h"

#include "reader/analysis/load/load.h"
#include "reader/analysis/load/read_plan.h"
#include "reader/trace/overview.h"
#include "reader/trace/series_reader.h"

#include <sys/stat.h>

static void take_metrics(struct latest_metrics *metrics, struct cursor *chunk)
{
    struct table_reader table = table_read(chunk);
    for (uint64_t row[METRIC_COLUMNS]; table_next_row(&table, row, METRIC_COLUMNS);) {
        if (row[METRIC_KIND] == METRIC_RSS)
            metrics->rss = row[METRIC_VALUE];
        if (row[METRIC_KIND] == METRIC_LOST_EVENTS)
            metrics->lost_events = row[METRIC_VALUE];
        if (row[METRIC_KIND] - METRIC_BREAKDOWN < BREAKDOWN_PARTS)
            metrics->breakdown[row[METRIC_KIND] - METRIC_BREAKDOWN] = row[METRIC_VALUE];
    }
}

// Adds the rows of a chunk or a summary that ends at `end_us`. Damage fails the cursor.
static void add_rows(struct followed_trace *trace, struct cursor *parts, uint64_t end_us)
{
    struct chunk_part part = {0};
    while (trace->sums.count < trace->input.buckets.count)
        vector_push(&trace->sums, (struct stack_sums){0});
    chunk_part_read(&part, parts, SOURCE_ALL);
    vector_for_each(alloc, &part.allocs) {
        if (alloc->bucket >= trace->sums.count) {
            cursor_fail(parts);
            break;
        }
        struct stack_sums *sums = &trace->sums.items[alloc->bucket];
        sums->live_blocks += alloc->count;
        sums->live_bytes += alloc->bytes;
        if (end_us >= trace->counted_until_us) {
            sums->allocations += alloc->count;
            sums->allocated_bytes += alloc->bytes;
        }
    }
    for (struct free_entry freed; !parts->failed && chunk_part_next_free(&part, &freed);) {
        if (free_reason_is_lost(freed.reason))
            continue;
        struct stack_sums *sums = &trace->sums.items[part.allocs.items[freed.alloc].bucket];
        sums->live_blocks -= freed.count;
        sums->live_bytes -= freed.bytes;
    }
    vector_deinit(&part.allocs);
}

static bool read_definitions(struct followed_trace *trace, const struct index_segment *segment)
{
    struct cursor records;
    bool is_sound = index_read_part(&trace->file, segment->definitions_place, RECORD_DEFINITIONS, &records);
    while (is_sound && cursor_left(&records)) {
        uint64_t type = cursor_varint(&records);
        struct cursor record = cursor_counted(&records);
        input_read_record(&trace->input, &trace->definitions, type, &record);
        is_sound = !record.failed;
    }
    return is_sound;
}

static bool read_series(struct followed_trace *trace, const struct index_segment *segment)
{
    AUTO(series_reader) series = {0};
    series_reader_open(&series, &trace->file, segment, SOURCE_ALL, 0);
    for (size_t chunk = 0; chunk < SEGMENT_CHUNKS; chunk++) {
        struct cursor point = series_reader_next(&series);
        cursor_varint(&point);
        take_metrics(&trace->metrics, &point);
        if (point.failed)
            return false;
    }
    return true;
}

// Takes the longest summaries that lie wholly before or after what has been counted.
static bool skip_by_index(struct followed_trace *trace)
{
    AUTO_FREE segment_list segments = index_find(&trace->file);
    while (trace->counted_until_us && segments.count &&
           vector_last(&segments)->end_us >= trace->counted_until_us)
        segments.count--;
    vector_for_each(segment, &segments) {
        if (!read_definitions(trace, segment) || (!trace->counted_until_us && !read_series(trace, segment)))
            return false;
    }
    for (uint64_t first = 0; first < segments.count;) {
        unsigned level = plan_level_within(first, segments.count - first);
        first += segments_at_level(level);
        const struct index_segment *last = &segments.items[first - 1];
        struct cursor summary;
        if (!index_read_part(&trace->file, last->summaries[level].place, RECORD_SUMMARY, &summary))
            return false;
        add_rows(trace, &summary, last->end_us);
        if (summary.failed)
            return false;
    }
    if (segments.count) {
        file_reader_seek(&trace->file, vector_last(&segments)->end_offset);
        // No further chunk may come before the trace is replaced.
        trace->input.facts->duration_us = vector_last(&segments)->end_us;
    }
    return true;
}

static bool read_overview(struct followed_trace *trace)
{
    struct error unused;
    struct cursor record;
    uint64_t type;
    AUTO(overview) overview = {0};
    if (!file_reader_init(&trace->file, trace->fd, &unused) ||
        !file_reader_next(&trace->file, &type, &record) || type != RECORD_OVERVIEW)
        return false;
    overview_read(&overview, &record);
    trace->start_ticks = overview.start_ticks;
    return !record.failed;
}

static void begin(struct followed_trace *trace, int fd, const struct followed_trace *replaced)
{
    *trace = (struct followed_trace){fd};
    profile_init_empty(&trace->definitions);
    vector_push(&trace->definitions.traces, (struct trace_facts){"the trace", .command = must_strdup("")});
    trace->input.facts = trace->definitions.traces.items;
    input_begin(&trace->input, &trace->definitions);
    if (replaced) {
        trace->metrics = replaced->metrics;
        trace->counted_until_us = MAXIMUM(replaced->input.facts->duration_us + 1, replaced->counted_until_us);
    }
}

static void forget(struct followed_trace *trace)
{
    file_reader_deinit(&trace->file);
    input_deinit(&trace->input);
    profile_deinit(&trace->definitions);
    vector_deinit(&trace->sums);
}

struct followed_trace *followed_trace_new(int fd, const struct followed_trace *replaced)
{
    struct followed_trace *trace = must_calloc(1, sizeof *trace);
    begin(trace, fd, replaced);
    bool is_recording = read_overview(trace);
    if (is_recording && !skip_by_index(trace)) {
        forget(trace);
        begin(trace, fd, replaced);
        is_recording = read_overview(trace);
    }
    if (is_recording)
        return trace;
    followed_trace_free(trace);
    return NULL;
}

void followed_trace_free(struct followed_trace *trace)
{
    forget(trace);
    close_fd_at(&trace->fd);
    free(trace);
}

bool followed_trace_advance(struct followed_trace *trace)
{
    struct stat status;
    if (fstat(trace->fd, &status) != 0 || (uint64_t)status.st_size == trace->read_size)
        return false;
    trace->read_size = (uint64_t)status.st_size;
    file_reader_resume(&trace->file);
    struct cursor record;
    for (uint64_t type; file_reader_next(&trace->file, &type, &record);) {
        input_read_record(&trace->input, &trace->definitions, type, &record);
        trace->has_new_symbols |= type == RECORD_SYMBOLS;
        if (type == RECORD_CHUNK && !record.failed) {
            take_metrics(&trace->metrics, &record);
            add_rows(trace, &record, trace->input.facts->duration_us);
        }
        if (record.failed)
            trace->file.state = FILE_DAMAGED;
    }
    file_reader_shrink(&trace->file, NULL);
    return true;
}
