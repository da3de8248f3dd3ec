#include "reader/record/recorder.h"

#include "reader/record/events/gaps.h"
#include "reader/record/events/heartbeat.h"
#include "reader/record/events/merge.h"
#include "reader/record/events/waker.h"
#include "reader/record/faults/faults.h"
#include "reader/record/final_scan.h"
#include "reader/record/pace.h"
#include "reader/record/rss/rss_scanner.h"
#include "reader/record/watched.h"
#include "reader/trace/writer/records.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    SHORTEST_WAIT_US = 30,
    LONGEST_BUSY_WAIT_US = 1000,
    STAYS_BUSY_US = 20000,
};

struct recorder {
    struct trace_writer trace;
    struct packet_queue queue; // has no memory before the first image, or when no library is loaded
    struct faults *faults; // NULL unless page faults are tracked
    struct watched *watched; // NULL unless the trace is in a watch's folder
    struct rss_scanner scanner;
    struct rss_judge judge;
    struct final_scan final_scan;
    enum wire_clock clock;
    int waker; // -1 unless a watched program can wake us without its pipe
    int pipe_folder;
    char *pipe_name;

    // These times are on the monotonic clock. The cycle counter is calibrated against it from `first_stamp`
    // on.
    uint64_t first_stamp, start_us, chunk_us, busy_us;
    uint64_t end_us; // 0 unless the image had ended before the reader got it
    uint64_t busy_wait_us;
    enum pace pace;
    uint64_t rss_read_us, scanned_rss; // when the RSS was last looked at, and what it was at the last scan
    uint64_t earlier_lost_events, earlier_lost_faults;
    // These two are for the current image.
    uint64_t events_in_gaps;
    bool taken_texts[KEPT_TEXTS];
    bool had_gap, awaits_first_rss_scan, is_cut, finished;
    uint32_t reason, detail;
};

static void tell(struct recorder *recorder, enum control_kind kind)
{
    struct control_message message = {kind, recorder->reason, recorder->detail, recorder->trace.totals};
    if (kind == CONTROL_DONE)
        recorder->judge.conclude(recorder->judge.context, recorder->trace.process.pid, &message);
    size_t used = strlen(message.command);
    if (kind == CONTROL_DONE && recorder->final_scan.closing_line)
        snprintf(message.command + used, sizeof message.command - used, "%.400s\n",
                 recorder->final_scan.closing_line);
    control_send(recorder->trace.control, &message);
}

static void finish(struct recorder *recorder, uint32_t reason, uint32_t detail)
{
    if (recorder->finished)
        return;
    recorder->finished = true;
    recorder->reason = reason;
    recorder->detail = detail;
}

static void finish_as_failed(struct recorder *recorder, uint32_t failure)
{
    static const struct {
        uint32_t reason, detail;
    } ends[WIRE_FAILURE_COUNT] = {
        [WIRE_OUT_OF_RESOURCES] = {END_LIBRARY_FAILED},
        [WIRE_ALL_FORBIDDEN] = {END_SANDBOXED, LOSS_OF_ALL_CALLS},
        [WIRE_MAPPING_FORBIDDEN] = {END_SANDBOXED, LOSS_OF_MAPPING},
        [WIRE_CLOCK_FORBIDDEN] = {END_SANDBOXED, LOSS_OF_CLOCK},
        [WIRE_NEAR_ADDRESS_LIMIT] = {END_NEAR_LIMIT, LIMIT_ADDRESS_SPACE},
        [WIRE_NEAR_DATA_LIMIT] = {END_NEAR_LIMIT, LIMIT_DATA},
        [WIRE_NEAR_LOCK_LIMIT] = {END_NEAR_LIMIT, LIMIT_LOCKED_MEMORY},
    };
    failure = failure < WIRE_FAILURE_COUNT ? failure : WIRE_OUT_OF_RESOURCES;
    finish(recorder, ends[failure].reason, ends[failure].detail);
}

static uint64_t elapsed_us(const struct recorder *recorder, uint64_t monotonic)
{
    return monotonic > recorder->start_us ? monotonic - recorder->start_us : 0;
}

static struct time_scale read_clocks(const struct recorder *recorder)
{
    uint64_t stamp = wire_now(recorder->clock), now = monotonic_us();
    double us_per_stamp = 1e-3 / (1 << WIRE_KIND_BITS);
    if (recorder->clock == WIRE_CLOCK_COUNTER)
        us_per_stamp = (double)(now - recorder->start_us + 1) / (double)((stamp - recorder->first_stamp) | 1);
    // Stamps wrap after months, so calibration stops after an hour, when the rate is known well enough.
    if (now - recorder->start_us > 3600000000UL && recorder->trace.events.scale.us_per_stamp > 0)
        us_per_stamp = recorder->trace.events.scale.us_per_stamp;
    return (struct time_scale){stamp, elapsed_us(recorder, now), us_per_stamp};
}

// Reads the clocks at a moment when no gap is open, so that the horizon lies after every gap that has begun.
static void set_horizon(struct recorder *recorder, struct gap *gap)
{
    // The library opens a gap only after a long wait, so more than this are not its doing.
    enum { MOST_CLOSINGS = 1000 };
    for (unsigned closings = 0; !recorder->queue.corrupt; closings++) {
        packet_queue_beat(&recorder->queue);
        recorder->trace.events.scale = read_clocks(recorder);
        machine_fence();
        if (!gap_close(gap, &recorder->queue.memory->header))
            break;
        recorder->queue.corrupt = closings == MOST_CLOSINGS;
    }
}

static void merge_until(struct recorder *recorder, uint64_t end)
{
    merge_streams(&recorder->queue, &recorder->trace.events, end, wire_now(recorder->clock) | WIRE_KIND_MASK);
}

static void merge_across(struct recorder *recorder, struct gap *gap, uint64_t end)
{
    struct events *events = &recorder->trace.events;
    uint64_t dropped = atomic_load(&recorder->queue.memory->header.dropped_events);
    gap->start = wire_before(gap->start, end) ? gap->start : end;
    gap->facts.dropped_events = dropped - recorder->events_in_gaps;
    recorder->events_in_gaps = dropped;
    merge_until(recorder, gap->start);
    gap_begin(gap, events);
    merge_until(recorder, end);
    trace_writer_add_gap(&recorder->trace, gap_end(gap, events, end));
}

static void take_events(struct recorder *recorder)
{
    struct wire_header *header = &recorder->queue.memory->header;
    struct events *events = &recorder->trace.events;
    struct gap gap = {0};
    set_horizon(recorder, &gap);
    uint64_t horizon = events->scale.stamp;
    packet_queue_gather(&recorder->queue);
    recorder->had_gap |= gap.released != NULL;
    if (recorder->had_gap)
        gaps_take_kept_texts(events, header, recorder->taken_texts);
    if (atomic_load_explicit(&header->cannot_probe, memory_order_relaxed))
        trace_writer_note(&recorder->trace,
                          "stacks may lack their callers or their scripts: the program's seccomp "
                          "filter forbids rt_sigprocmask and futex, and reading stacks safely "
                          "takes one of them");
    // After the library has failed, only some threads' events arrive, so the recording ends at the failure.
    uint32_t failure = atomic_load_explicit(&header->failure, memory_order_acquire);
    uint64_t failed_at = atomic_load(&header->failed_at), end = horizon;
    if (failure && wire_before(failed_at, horizon))
        end = failed_at;
    machine_fence();
    if (gap.released)
        merge_across(recorder, &gap, end);
    else
        merge_until(recorder, end);

    uint64_t unrecorded_us = (uint64_t)((double)(horizon - end) * events->scale.us_per_stamp);
    recorder->trace.totals.elapsed_us = events->scale.time_us - MINIMUM(unrecorded_us, events->scale.time_us);
    if (recorder->end_us)
        recorder->trace.totals.elapsed_us =
            MAXIMUM(events->now_us,
                    MINIMUM(recorder->trace.totals.elapsed_us, elapsed_us(recorder, recorder->end_us)));
    recorder->trace.totals.lost_events = recorder->earlier_lost_events + atomic_load(&header->lost_events) +
                                         atomic_load(&header->dropped_events) + events->stackless_events;
    if (events->is_stopped)
        return;
    if (recorder->queue.corrupt)
        finish(recorder, END_BAD_EVENTS, 0);
    else if (end != horizon)
        finish_as_failed(recorder, failure);
}

static void start_rss_scan(struct recorder *recorder)
{
    range_list ours =
        recorder->queue.memory ? packet_queue_library_memory(&recorder->queue) : (range_list){0};
    recorder->scanner.scan.knows_mappings =
        recorder->trace.track & TRACK_HEAP && recorder->trace.track & TRACK_MMAP;
    rss_scanner_start(&recorder->scanner, recorder->trace.process.pid, &recorder->trace.events, ours);
    recorder->scanned_rss = recorder->trace.totals.rss;
    recorder->awaits_first_rss_scan = false;
}

// An RSS scan must wait until the library has reported its memory, or until the process has become the
// program.
static bool has_begun(const struct recorder *recorder)
{
    if (recorder->queue.memory)
        return recorder->queue.memory->header.session_start != 0;
    return recorder->faults && (recorder->faults->files.extents.tree || recorder->faults->samples);
}

static void run_round(struct recorder *recorder)
{
    if (!recorder->trace.track || recorder->is_cut)
        return;
    uint64_t now = monotonic_us();
    if (recorder->faults) {
        faults_take(recorder->faults, now);
        recorder->trace.totals.lost_faults = recorder->earlier_lost_faults + recorder->faults->lost_samples;
    }
    if (recorder->queue.memory)
        take_events(recorder);
    else
        recorder->trace.totals.elapsed_us = elapsed_us(recorder, now);
    if (recorder->trace.events.is_stopped)
        finish(recorder, recorder->trace.events.stop_reason, 0);
    if (recorder->awaits_first_rss_scan && has_begun(recorder))
        start_rss_scan(recorder);
}

static void take_rss_scan(struct recorder *recorder, bool wait)
{
    const uint64_t *breakdown = rss_scanner_collect(&recorder->scanner, wait);
    if (!breakdown)
        return;
    for (unsigned part = 0; part < BREAKDOWN_PARTS; part++)
        metrics_set(&recorder->trace.metrics, METRIC_BREAKDOWN + part, breakdown[part]);
    metrics_set(&recorder->trace.metrics, METRIC_MAPPING_BUCKET, recorder->scanner.mappers.leader);
    recorder->judge.take(recorder->judge.context, breakdown, recorder->trace.totals.elapsed_us);
}

static void stop_watching_faults(struct recorder *recorder)
{
    if (!recorder->faults)
        return;
    faults_finish(recorder->faults);
    recorder->trace.totals.lost_faults = recorder->earlier_lost_faults += recorder->faults->lost_samples;
    faults_free(recorder->faults);
    recorder->faults = NULL;
}

static void leave_queue(struct recorder *recorder)
{
    heartbeat_serve(NULL, -1, -1);
    waker_stop();
    recorder->waker = -1;
    packet_queue_deinit(&recorder->queue);
    recorder->events_in_gaps = recorder->trace.events.stackless_events = 0;
    memset(recorder->taken_texts, 0, sizeof recorder->taken_texts);
}

static void start_image(struct recorder *recorder, const struct control_message *message, const int *fds)
{
    if (recorder->trace.track) {
        run_round(recorder);
        stop_watching_faults(recorder);
        rss_scanner_forget_image(&recorder->scanner);
        trace_writer_end_chunk(&recorder->trace);
        leave_queue(recorder);
        recorder->earlier_lost_events = recorder->trace.totals.lost_events;
    } else {
        recorder->start_us = message->start_us;
        recorder->first_stamp = message->start_count << WIRE_KIND_BITS;
    }
    recorder->end_us = message->end_us;
    recorder->clock = message->clock;
    recorder->pace = recorder->watched         ? PACE_WATCHED
                     : message->is_one_of_many ? PACE_ONE_OF_MANY
                                               : PACE_ALONE;
    recorder->scanner.is_sparing = recorder->watched != NULL;
    recorder->awaits_first_rss_scan = true;
    recorder->chunk_us = monotonic_us();
    if (fds[IMAGE_MEMORY] >= 0 && !packet_queue_init(&recorder->queue, fds[IMAGE_MEMORY], fds[IMAGE_PIPE]))
        finish(recorder, END_READER_LIMIT, 0);
    if (recorder->queue.memory) {
        recorder->waker = recorder->watched ? waker_start(&recorder->queue.memory->header) : -1;
        heartbeat_serve(&recorder->queue.memory->header, recorder->queue.pipe, recorder->waker);
    }
    trace_writer_start_image(&recorder->trace, message, fds, elapsed_us(recorder, message->start_us));
}

static void unlink_pipe(struct recorder *recorder)
{
    if (recorder->pipe_name)
        unlinkat(recorder->pipe_folder, recorder->pipe_name, 0);
    close_fd_at(&recorder->pipe_folder);
    free(recorder->pipe_name);
    recorder->pipe_name = NULL;
}

static void begin(struct recorder *recorder, bool from_exec)
{
    struct error error = {""};
    if (recorder->trace.track & TRACK_FAULTS)
        recorder->faults = faults_new(&recorder->trace.events, &recorder->trace.process, recorder->start_us,
                                      from_exec, &error);
    control_send_text(recorder->trace.control, CONTROL_ANSWER, error.text);
    if (recorder->faults && recorder->faults->rings.attributes.exclude_kernel)
        trace_writer_note(
            &recorder->trace,
            "faults that the kernel takes for the program, as in a read() into new memory, are not "
            "seen; that takes root, or kernel.perf_event_paranoid at 1");
}

static void scan(struct recorder *recorder, const struct control_message *message, int *fds)
{
    struct error error = {""};
    if (message->kind == CONTROL_SCAN_CUT && recorder->queue.memory) {
        run_round(recorder);
        recorder->is_cut = true;
        atomic_store(&recorder->queue.memory->header.finished, true);
    } else if (recorder->is_cut && !recorder->final_scan.has_begun) {
        final_scan_run(&recorder->final_scan, &recorder->trace, fds, message->detail, &error);
    }
    for (size_t i = 0; i < IMAGE_FD_COUNT; i++)
        close_fd_at(&fds[i]);
    control_send_text(recorder->trace.control, CONTROL_ANSWER, error.text);
}

static void take_command(struct recorder *recorder)
{
    struct control_message message;
    int fds[IMAGE_FD_COUNT];
    if (!control_receive(recorder->trace.control, &message, fds))
        message = (struct control_message){CONTROL_FINISH, END_MEMATTACH_GONE};
    // memattach no longer needs the pipe's name once it sends any other message.
    unlink_pipe(recorder);
    if (message.kind == CONTROL_PIPE_NAME) {
        recorder->pipe_folder = fds[0];
        recorder->pipe_name = must_strndup(message.command, sizeof message.command);
    } else if (message.kind == CONTROL_FOLDER) {
        recorder->watched = watched_new(&recorder->trace, &message, fds[0]) ?: recorder->watched;
    } else if (message.kind == CONTROL_SCAN_CUT || message.kind == CONTROL_SCAN) {
        scan(recorder, &message, fds);
    } else if (message.kind == CONTROL_MISSED) {
        put_missed_record(&recorder->trace.annotations, message.reason, message.detail);
    } else if (message.kind == CONTROL_BEGIN) {
        begin(recorder, message.detail);
    } else if (message.kind == CONTROL_NOTE) {
        trace_writer_note(&recorder->trace, message.command);
    } else if (message.kind == CONTROL_RESERVED) {
        trace_writer_take_reserved(&recorder->trace, &message);
    } else if (message.kind == CONTROL_IMAGE) {
        start_image(recorder, &message, fds);
    } else {
        run_round(recorder);
        finish(recorder, message.reason, message.detail);
    }
}

// While the program is busy, the reader wakes on a timer before any ring is full. That spares the program the
// cost of writing to the pipe and of waking the reader.
static uint64_t next_busy_wait_us(struct recorder *recorder)
{
    size_t fullest = recorder->queue.most_of_one_stream;
    uint64_t wait_us = recorder->busy_wait_us;
    wait_us = fullest > WIRE_RING_PACKETS / 3 ? wait_us / 2 : wait_us + wait_us / 8;
    recorder->busy_wait_us = MINIMUM(MAXIMUM(wait_us, SHORTEST_WAIT_US), LONGEST_BUSY_WAIT_US);
    return fullest > WIRE_RING_PACKETS / 2 ? 0 : recorder->busy_wait_us;
}

static bool wait_for_work(struct recorder *recorder, bool takes_events)
{
    const struct packet_queue *queue = &recorder->queue;
    bool must_poll =
        queue->memory && (atomic_load_explicit(&queue->memory->header.pipe_lost, memory_order_relaxed) ||
                          (recorder->watched && recorder->waker < 0));
    if (queue->most_of_one_stream >= WIRE_RING_PACKETS / 4)
        recorder->busy_us = monotonic_us();
    bool busy = takes_events && monotonic_us() - recorder->busy_us < STAYS_BUSY_US;
    bool is_impatient = must_poll || recorder->awaits_first_rss_scan ||
                        (recorder->watched && recorder->watched->has_request && takes_events);
    struct timespec timeout = {
        0,
        (is_impatient ? 1 : pace_idle_wait_ms(recorder->pace, recorder->trace.totals.elapsed_us)) * 1000000L};
    if (must_poll)
        heartbeat_wake();
    if (busy)
        timeout.tv_nsec = (long)next_busy_wait_us(recorder) * 1000;
    struct pollfd watched[] = {
        {recorder->trace.control, POLLIN, 0},
        {busy || !takes_events ? -1 : queue->pipe, POLLIN, 0},
        {recorder->faults && takes_events ? recorder->faults->rings.ready : -1, POLLIN, 0},
        {recorder->watched ? recorder->watched->requests : -1, POLLIN, 0},
        {busy || !takes_events ? -1 : recorder->waker, POLLIN, 0}};
    if (ppoll(watched, LENGTH(watched), &timeout, NULL) <= 0)
        return false;
    if (watched[3].revents)
        watched_take_request(recorder->watched);
    if (watched[4].revents)
        eventfd_read(recorder->waker, &(eventfd_t){0});
    return watched[0].revents;
}

// A watched reader looks at the RSS between its idle chunks, since a program can grow without allocating.
static bool has_news(struct recorder *recorder, uint64_t now_us)
{
    enum { RSS_READ_US = 2000000 };
    if (events_are_pending(&recorder->trace.events))
        return true;
    if (!recorder->watched)
        return false;
    if (recorder->trace.annotations.count || (recorder->scanner.is_running && recorder->scanner.is_done))
        return true;
    if (now_us - MAXIMUM(recorder->rss_read_us, recorder->chunk_us) < RSS_READ_US)
        return false;
    recorder->rss_read_us = now_us;
    return pace_rss_has_moved(recorder->trace.totals.rss, process_info_rss(&recorder->trace.process));
}

static bool chunk_is_due(struct recorder *recorder)
{
    uint64_t now_us = monotonic_us();
    return (recorder->watched && watched_advance(recorder->watched)) ||
           now_us - recorder->chunk_us >=
               pace_chunk_us(recorder->pace, recorder->trace.totals.elapsed_us, has_news(recorder, now_us));
}

static bool rss_scan_is_due(const struct recorder *recorder)
{
    const struct control_totals *totals = &recorder->trace.totals;
    return !recorder->awaits_first_rss_scan && rss_scanner_is_due(&recorder->scanner) &&
           (!recorder->watched ||
            pace_wants_rss_scan(totals->elapsed_us, monotonic_us() - recorder->scanner.started_us,
                                pace_rss_has_moved(recorder->scanned_rss, totals->rss)));
}

static void record(struct recorder *recorder)
{
    while (!recorder->finished) {
        // A disk that is too slow makes a gap, as a reader that is stopped does.
        bool takes_events = !recorder->is_cut && !file_writer_is_behind(&recorder->trace.file);
        heartbeat_suspend(!takes_events);
        if (wait_for_work(recorder, takes_events)) {
            take_command(recorder);
            continue;
        }
        if (!recorder->trace.track || !takes_events)
            continue;
        run_round(recorder);
        if (!chunk_is_due(recorder))
            continue;
        if (recorder->faults)
            faults_check_some_pages(recorder->faults);
        take_rss_scan(recorder, false);
        trace_writer_end_chunk(&recorder->trace);
        if (recorder->watched)
            watched_after_chunk(recorder->watched, &recorder->trace);
        recorder->chunk_us = monotonic_us();
        if (rss_scan_is_due(recorder))
            start_rss_scan(recorder);
        recorder->trace.cuts_for_marks = 0;
        tell(recorder, CONTROL_STATUS);
        if (file_writer_failure(&recorder->trace.file))
            finish(recorder, END_WRITE_FAILED, (uint32_t)file_writer_failure(&recorder->trace.file));
        else if (reader_is_too_large())
            finish(recorder, END_READER_LIMIT, 0);
    }
}

static void complete_trace(struct recorder *recorder)
{
    // The program must not wait for the reader while the trace is being completed.
    if (recorder->queue.memory)
        atomic_store(&recorder->queue.memory->header.finished, true);
    // A breakdown that is in no chunk yet gets one, so that the final breakdown does not overwrite it.
    take_rss_scan(recorder, true);
    if (recorder->trace.metrics.table.row_count)
        trace_writer_end_chunk(&recorder->trace);
    if (recorder->trace.track && !end_reason_is_failure(recorder->reason) && recorder->reason != END_EXEC)
        start_rss_scan(recorder);
    take_rss_scan(recorder, true);
    stop_watching_faults(recorder);
    leave_queue(recorder);
    tell(recorder, CONTROL_STOPPED);
    trace_writer_end_events(&recorder->trace);
    final_scan_finish(&recorder->final_scan, &recorder->trace);
    trace_writer_end_trace(&recorder->trace, recorder->reason, recorder->detail);
}

int recorder_main(int control_fd, int output_fd, int worker_socket_fd, struct rss_judge judge)
{
    static struct recorder recorder = {.queue.pipe = -1, .waker = -1, .pipe_folder = -1};
    watched_block_requests();
    recorder.judge = judge;
    if (trace_writer_init(&recorder.trace, control_fd, output_fd, worker_socket_fd)) {
        tell(&recorder, CONTROL_READY);
        record(&recorder);
        complete_trace(&recorder);
    }
    watched_free(recorder.watched);
    int failure = file_writer_deinit(&recorder.trace.file);
    if (failure) {
        recorder.reason = END_WRITE_FAILED;
        recorder.detail = (uint32_t)failure;
    }
    // The tables are left to the kernel, which frees gigabytes faster than we would.
    tell(&recorder, CONTROL_DONE);
    return failure != 0;
}
