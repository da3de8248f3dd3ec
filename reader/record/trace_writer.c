#include "reader/record/trace_writer.h"

#include "reader/trace/overview.h"
#include "reader/trace/writer/records.h"
#include "share/util/files.h"
#include "share/util/hash.h"
#include "share/util/text.h"
#include "share/util/units.h"

enum {
    // After this many marks, further ones share a chunk until the caller resets the count.
    MOST_CUTS_FOR_MARKS = 64,
    MOST_NOTES = 64,
    START_TIME_FIELD = 22,
};

static void update_totals(struct trace_writer *trace)
{
    struct control_totals *totals = &trace->totals;
    struct combined *combined = trace->events.layers.combined;
    const struct sums *sums = combined ? combined_sums(combined) : &trace->events.tracker.sums;
    totals->source = SOURCE_HEAP;
    for (unsigned id = SOURCE_MMAP;
         id < TRACKABLE_SOURCES && !(trace->track & TRACK_HEAP) && !sums->allocations; id++) {
        if (trace->track >> id & 1) {
            totals->source = id;
            sums = &trace->events.layers.by_id[id]->tracker.sums;
        }
    }
    uint64_t rss = trace->start_rss ? trace->start_rss : process_info_rss(&trace->process);
    trace->start_rss = 0;
    totals->rss = rss ? rss : totals->rss;
    totals->first_rss = totals->first_rss ? totals->first_rss : rss;
    totals->allocations = sums->allocations;
    totals->live_bytes = sums->live_bytes;
    totals->peak_bytes = sums->peak_bytes;
    memcpy(totals->hook_hits, trace->events.hook_hits, sizeof totals->hook_hits);
}

void trace_writer_end_chunk(struct trace_writer *trace)
{
    const struct control_totals *totals = &trace->totals;
    struct metrics *metrics = &trace->metrics;
    buffer records = {0};
    update_totals(trace);
    metrics_set(metrics, METRIC_RSS, totals->rss);
    metrics_set(metrics, METRIC_LOST_EVENTS, totals->lost_events);
    metrics_set(metrics, METRIC_LOST_FAULTS, totals->lost_faults);
    metrics_take_from(metrics, &trace->events);
    put_bytes(&records, trace->annotations.items, trace->annotations.count);
    trace->annotations.count = 0;
    events_end_chunk(&trace->events, &records, totals->elapsed_us, &metrics->table);
    file_writer_submit(&trace->file, &records);
    trace->chunk_count++;
    // Frames are released only now, so that their symbols follow their definitions in the file.
    symbol_client_release_frames(&trace->symbols);
}

static void put_overview(buffer *out, const struct trace_writer *trace, const struct control_message *message,
                         uint64_t wall_us)
{
    struct timespec boot;
    clock_gettime(CLOCK_BOOTTIME, &boot);
    uint64_t ticks = message->end_us ? 0 : (uint64_t)proc_stat_number(message->pid, START_TIME_FIELD);
    uint64_t born_us = ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    uint64_t began_us = (uint64_t)boot.tv_sec * 1000000 + (uint64_t)boot.tv_nsec / 1000 -
                        (monotonic_us() - message->start_us);
    overview_put_record(out, &(struct overview){trace->service, ticks, wall_us,
                                                ticks && began_us > born_us ? began_us - born_us : 0});
}

static void put_image(struct trace_writer *trace, const struct control_message *message, uint64_t time_us)
{
    buffer records = {0};
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    uint64_t wall_us = (uint64_t)wall.tv_sec * 1000000 + (uint64_t)wall.tv_nsec / 1000 -
                       (monotonic_us() - message->start_us);
    if (!trace->track && trace->service)
        put_overview(&records, trace, message, wall_us - time_us);
    if (!trace->track && message->track & TRACK_HEAP)
        put_source_record(&records, SOURCE_HEAP, "heap");
    for (unsigned source = 0; source < TRACKABLE_SOURCES; source++) {
        if (message->track >> source & 1)
            layers_find(&trace->events.layers, source);
    }
    put_image_record(&records, &(struct image_record){time_us, wall_us, (uint32_t)message->pid,
                                                      message->attached, message->command,
                                                      MINIMUM(message->command_size, sizeof message->command),
                                                      message->sample_interval, message->beginning});
    file_writer_submit(&trace->file, &records);
}

static char *thread_name(void *context, uint64_t tid)
{
    struct trace_writer *trace = context;
    return process_info_thread_name(&trace->process, tid);
}

// A mark ends a chunk, so that a window from or to the mark is exact.
static void on_mark(void *context, const char *name)
{
    struct trace_writer *trace = context;
    if (trace->cuts_for_marks++ < MOST_CUTS_FOR_MARKS)
        trace_writer_end_chunk(trace);
    put_annotation_record(&trace->annotations, RECORD_MARK, trace->events.now_us, name);
}

void trace_writer_note(void *context, const char *text)
{
    struct trace_writer *trace = context;
    if (trace->notes.count == MOST_NOTES || !id_map_add(&trace->notes, hash_bytes(0, text, strlen(text))))
        return;
    put_annotation_record(&trace->annotations, RECORD_NOTE, trace->events.now_us, text);
    control_send_text(trace->control, CONTROL_NOTE, text);
}

void trace_writer_add_gap(struct trace_writer *trace, struct trace_gap gap)
{
    if (!gap.dropped_events && !gap.untracked_blocks)
        return;
    put_gap_record(&trace->annotations, &gap);
    trace->totals.gaps++;
    trace->totals.gap_us += gap.end_us - gap.start_us;
    trace->totals.untracked_blocks += gap.untracked_blocks;
}

bool trace_writer_init(struct trace_writer *trace, int control_fd, int output_fd, int worker_socket_fd)
{
    trace->control = control_fd;
    if (file_writer_init(&trace->file, output_fd) != 0)
        return false;
    symbol_client_init(&trace->symbols, &trace->file, worker_socket_fd);
    events_init(&trace->events,
                (struct events_listener){{symbol_client_add_module, symbol_client_add_frame, &trace->symbols},
                                         thread_name,
                                         on_mark,
                                         trace_writer_note,
                                         trace});
    return true;
}

void trace_writer_take_reserved(struct trace_writer *trace, const struct control_message *message)
{
    struct reserved_range range;
    for (size_t i = 0; i < MINIMUM(message->detail, sizeof message->command / sizeof range); i++) {
        memcpy(&range, message->command + i * sizeof range, sizeof range);
        vector_push(&trace->reserved, range);
    }
}

static void seed_mappings(struct trace_writer *trace, const struct control_message *message)
{
    struct memory_map map = {0};
    if (!message->is_late && memory_map_init(&map, proc_live_thread(message->pid)))
        mappings_seed(&trace->events.mappings, &map);
    memory_map_deinit(&map);
    vector_for_each(range, &trace->reserved)
        mappings_seed_range(&trace->events.mappings, *range);
    vector_deinit(&trace->reserved);
}

void trace_writer_start_image(struct trace_writer *trace, const struct control_message *message,
                              const int *fds, uint64_t time_us)
{
    put_image(trace, message, time_us);
    trace->track = message->track;
    trace->events.tracker.sample_interval = trace->events.layers.sample_interval = message->sample_interval;
    // Once the process has ended, another may have its pid.
    process_info_reset(&trace->process, message->end_us ? 0 : message->pid);
    trace->start_rss = message->is_late ? message->totals.rss : 0;
    events_start_image(&trace->events, path_of_fd(fds[IMAGE_PROGRAM]), time_us);
    seed_mappings(trace, message);
    symbol_client_start_image(&trace->symbols, message->pid, fds[IMAGE_ROOT], fds[IMAGE_PROGRAM]);
    AUTO_FREE char *perf_map = must_asprintf("/tmp/perf-%d.map", message->inner_pid);
    symbol_client_add_module(&trace->symbols, &(struct placed_module){.id = MODULE_NONE}, perf_map,
                             &(struct build_id){0});
    // The first chunk is empty. It gives each time series its starting point.
    trace->totals.first_rss = 0;
    trace_writer_end_chunk(trace);
}

void trace_writer_end_events(struct trace_writer *trace)
{
    trace_writer_end_chunk(trace);
    symbol_client_finish(&trace->symbols);
}

void trace_writer_end_trace(struct trace_writer *trace, uint32_t reason, uint32_t detail)
{
    put_end_record(&trace->annotations, reason, detail);
    file_writer_submit(&trace->file, &trace->annotations);
}
