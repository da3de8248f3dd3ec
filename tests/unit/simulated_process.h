// Records a made-up process into a watch's folder as a reader does, on a clock that the caller sets.
#pragma once

#include "reader/record/events/metrics.h"
#include "reader/store/upkeep.h"
#include "reader/trace/rewrite/live_trace.h"
#include "reader/trace/writer/records.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>

struct simulated_process {
    struct folder_name name;
    struct file_writer file;
    struct live_trace live;
    uint64_t chunk_count;
    bool is_running;
};

// Appends the trace's first records to `records`.
static void simulated_start(struct simulated_process *process, int folder, uint64_t keep_bytes, uint32_t pid,
                            uint64_t wall_us, uint64_t sample_interval, buffer *records)
{
    *process = (struct simulated_process){.is_running = true};
    int fd = folder_create_file(folder, FOLDER_RECORDING, (pid_t)pid, &process->name);
    if (fd < 0 || file_writer_init(&process->file, fd) != 0)
        abort();
    live_trace_init(&process->live, &process->file, dup(folder), &process->name, keep_bytes);
    overview_put_record(records, &(struct overview){"shop", pid, wall_us, 1});
    put_source_record(records, SOURCE_HEAP, "heap");
    put_image_record(records,
                     &(struct image_record){0, wall_us, pid, true, "shop", sizeof "shop", sample_interval});
}

// `records` must end with one chunk.
static void simulated_submit_chunk(struct simulated_process *process, struct events *events, buffer *records)
{
    struct sums *sums[MAX_SOURCES];
    file_writer_submit(&process->file, records);
    process->chunk_count++;
    events_list_sums(events, sums);
    if (process->live.state == LIVE_REWRITTEN)
        live_trace_join_chunks(&process->live, sums, &process->chunk_count);
}

static void simulated_end(struct simulated_process *process, buffer *records, uint32_t reason,
                          uint32_t detail)
{
    put_end_record(records, reason, detail);
    file_writer_submit(&process->file, records);
    live_trace_deinit(&process->live);
    if (file_writer_deinit(&process->file) != 0)
        abort();
    process->is_running = false;
}

// Returns 0 or an errno, once the trace has been replaced. No chunk may be under way.
static int simulated_coarsen(struct simulated_process *process, struct events *events, unsigned request)
{
    struct sums *sums[MAX_SOURCES];
    work_queue_drain(&process->file.queue);
    live_trace_coarsen(&process->live, request, 0);
    pthread_join(process->live.thread, NULL);
    process->live.has_thread = false;
    if (process->live.state != LIVE_REWRITTEN)
        return EIO;
    events_list_sums(events, sums);
    live_trace_join_chunks(&process->live, sums, &process->chunk_count);
    while (process->live.state != LIVE_IDLE)
        sleep_us(100);
    return 0;
}
