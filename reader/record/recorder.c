#include "reader/record/recorder.h"

#include "reader/record/faults/faults.h"
#include "reader/record/lost_blocks.h"
#include "reader/record/merge.h"
#include "reader/record/readings.h"
#include "reader/record/surveyor.h"
#include "reader/symbols/client.h"
#include "share/util/hash.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

enum {
    CHUNK_US = 250000,
    // While nothing is allocated, only the time and the RSS need keeping up to date.
    IDLE_CHUNK_US = 750000,
    IDLE_WAIT_MS = 50,
    BUSY_WAIT_US = 500,
    STAYS_BUSY_US = 20000,
    // Further marks before the next regular chunk share one.
    MOST_CUTS_FOR_MARKS = 64,
    MOST_NOTES = 64,
};

struct recorder {
    int control;
    struct file_writer writer;
    struct symbol_client symbols;
    struct events events;
    struct gauges gauges;
    struct intake intake; // has no memory before the first image, nor where no library records
    struct faults *faults; // NULL unless they are watched
    struct surveyor surveyor;
    struct readings readings;
    uint32_t track; // 0 before the first image
    enum wire_clock clock;
    int pipe_folder;
    char *pipe_name;

    // On the monotonic clock. The counter is calibrated against it from `first_stamp` on.
    uint64_t created_us, first_stamp, start_us, chunk_us, busy_us;
    struct control_totals totals;
    uint64_t earlier_lost_events, earlier_lost_faults;
    buffer remarks; // marks and notes, not yet written
    struct id_map notes; // by their hashes
    unsigned cuts_for_marks;
    bool awaits_first_survey, is_cut, was_scanned, finished;
    uint32_t reason, detail;
};

static void tell(struct recorder *recorder, enum control_kind kind)
{
    struct control_message message = {kind, recorder->reason, recorder->detail, recorder->totals};
    // A memattach that does not listen must not hold up the program.
    struct pollfd room = {recorder->control, POLLOUT, 0};
    if (kind != CONTROL_STATUS || poll(&room, 1, 0) > 0)
        send_with_fds(recorder->control, &message, sizeof message, NULL, 0);
}

static void tell_text(const struct recorder *recorder, enum control_kind kind, const char *text)
{
    struct control_message message = {kind};
    snprintf(message.command, sizeof message.command, "%s", text);
    struct pollfd room = {recorder->control, POLLOUT, 0};
    if (kind != CONTROL_NOTE || poll(&room, 1, 0) > 0)
        send_with_fds(recorder->control, &message, sizeof message, NULL, 0);
}

static void finish(struct recorder *recorder, uint32_t reason, uint32_t detail)
{
    if (recorder->finished)
        return;
    recorder->finished = true;
    recorder->reason = reason;
    recorder->detail = detail;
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
        us_per_stamp =
            (double)(now - recorder->created_us + 1) / (double)((stamp - recorder->first_stamp) | 1);
    // A stamp wraps after months; the rate is known well enough long before that.
    if (now - recorder->created_us > 3600000000UL && recorder->events.scale.us_per_stamp > 0)
        us_per_stamp = recorder->events.scale.us_per_stamp;
    return (struct time_scale){stamp, elapsed_us(recorder, now), us_per_stamp};
}

static void take_events(struct recorder *recorder)
{
    struct wire_header *header = &recorder->intake.memory->header;
    struct events *events = &recorder->events;
    events->scale = read_clocks(recorder);
    uint64_t horizon = events->scale.stamp;
    machine_fence();
    intake_gather(&recorder->intake);
    // After the library has given up, some threads' events are there and others' are not.
    uint32_t failure = atomic_load_explicit(&header->failure, memory_order_acquire);
    uint64_t failed_at = atomic_load(&header->failed_at), end = horizon;
    if (failure && wire_before(failed_at, horizon))
        end = failed_at;
    machine_fence();
    merge_streams(&recorder->intake, events, end, wire_now(recorder->clock) | WIRE_KIND_MASK);

    uint64_t unrecorded_us = (uint64_t)((double)(horizon - end) * events->scale.us_per_stamp);
    recorder->totals.elapsed_us = events->scale.time_us - MINIMUM(unrecorded_us, events->scale.time_us);
    recorder->totals.lost_events = recorder->earlier_lost_events + atomic_load(&header->lost_events);
    if (events->broken)
        return;
    if (recorder->intake.corrupt)
        finish(recorder, END_BAD_EVENTS, 0);
    else if (end != horizon)
        finish(recorder, failure == WIRE_READER_STALLED ? END_READER_STALLED : END_LIBRARY_FAILED, 0);
}

static void start_survey(struct recorder *recorder)
{
    range_list ours = recorder->intake.memory ? intake_library_memory(&recorder->intake) : (range_list){0};
    surveyor_start(&recorder->surveyor, recorder->gauges.pid, &recorder->events, ours);
    recorder->awaits_first_survey = false;
}

// Until then, the library's memory is not marked as such, or the process is not yet the program.
static bool has_begun(const struct recorder *recorder)
{
    if (recorder->intake.memory)
        return recorder->intake.memory->header.session_start != 0;
    return recorder->faults && (recorder->faults->files.spans.tree || recorder->faults->samples);
}

static void run_round(struct recorder *recorder)
{
    if (!recorder->track || recorder->is_cut)
        return;
    uint64_t now = monotonic_us();
    if (recorder->faults)
        faults_take(recorder->faults, now);
    if (recorder->intake.memory)
        take_events(recorder);
    else
        recorder->totals.elapsed_us = elapsed_us(recorder, now);
    if (recorder->events.broken)
        finish(recorder, recorder->events.breakage, 0);
    if (recorder->awaits_first_survey && has_begun(recorder))
        start_survey(recorder);
}

static void take_survey(struct recorder *recorder, bool wait)
{
    const uint64_t *account = surveyor_collect(&recorder->surveyor, wait);
    for (unsigned part = 0; account && part < ACCOUNT_PARTS; part++)
        readings_set(&recorder->readings, READING_ACCOUNT + part, account[part]);
}

static void update_totals(struct recorder *recorder)
{
    struct control_totals *totals = &recorder->totals;
    const struct layer *first =
        recorder->track ? recorder->events.layers.by_id[__builtin_ctz(recorder->track)] : NULL;
    const struct ledger *ledger = first ? &first->ledger : &recorder->events.ledger;
    uint64_t rss = gauges_rss(&recorder->gauges);
    totals->rss = rss ? rss : totals->rss;
    totals->first_rss = totals->first_rss ? totals->first_rss : rss;
    totals->allocations = ledger->allocations;
    totals->live_bytes = ledger->live_bytes;
    totals->peak_bytes = ledger->peak_bytes;
    totals->lost_faults =
        recorder->earlier_lost_faults + (recorder->faults ? recorder->faults->lost_samples : 0);
    memcpy(totals->hook_hits, recorder->events.hook_hits, sizeof totals->hook_hits);
}

static void end_chunk(struct recorder *recorder)
{
    const struct control_totals *totals = &recorder->totals;
    struct readings *readings = &recorder->readings;
    buffer records = {0};
    update_totals(recorder);
    readings_set(readings, READING_RSS, totals->rss);
    readings_set(readings, READING_LOST_EVENTS, totals->lost_events);
    readings_set(readings, READING_LOST_FAULTS, totals->lost_faults);
    readings_set(readings, READING_SCANNED, recorder->was_scanned);
    readings_take_from(readings, &recorder->events);
    put_bytes(&records, recorder->remarks.items, recorder->remarks.count);
    recorder->remarks.count = 0;
    events_end_chunk(&recorder->events, &records, totals->elapsed_us, &readings->table);
    file_writer_submit(&recorder->writer, &records);
    // Only now, so that a frame's symbols follow its definition in the file.
    symbol_client_release_frames(&recorder->symbols);
    recorder->chunk_us = monotonic_us();
}

static void put_image(struct recorder *recorder, const struct control_message *message, uint64_t time_us)
{
    buffer payload = {0}, records = {0};
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    if (!recorder->gauges.pid && message->track & TRACK_HEAP)
        put_source_record(&records, SOURCE_HEAP, "heap");
    for (unsigned source = 0; source < TRACKABLE_SOURCES; source++) {
        if (message->track >> source & 1)
            layers_find(&recorder->events.layers, source);
    }
    put_varint(&payload, time_us);
    put_varint(&payload, (uint64_t)wall.tv_sec * 1000000 + (uint64_t)wall.tv_nsec / 1000);
    put_varint(&payload, (uint64_t)message->pid);
    put_varint(&payload, message->attached);
    put_counted(&payload, message->command, MINIMUM(message->command_size, sizeof message->command));
    put_varint(&payload, message->sample_interval);
    put_record(&records, RECORD_IMAGE, &payload);
    file_writer_submit(&recorder->writer, &records);
    vector_deinit(&payload);
}

static char *path_of(int fd)
{
    char path[PATH_MAX] = "";
    AUTO_FREE char *link = must_asprintf("/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) > 0 && text_ends_with(path, " (deleted)"))
        path[strlen(path) - strlen(" (deleted)")] = '\0';
    return must_strdup(path);
}

static void stop_watching_faults(struct recorder *recorder)
{
    if (!recorder->faults)
        return;
    faults_finish(recorder->faults);
    recorder->earlier_lost_faults += recorder->faults->lost_samples;
    faults_free(recorder->faults);
    recorder->faults = NULL;
}

static void start_image(struct recorder *recorder, const struct control_message *message, const int *fds)
{
    if (recorder->track) {
        run_round(recorder);
        stop_watching_faults(recorder);
        surveyor_deinit(&recorder->surveyor);
        end_chunk(recorder);
        intake_deinit(&recorder->intake);
        recorder->earlier_lost_events = recorder->totals.lost_events;
    } else {
        recorder->start_us = message->start_us;
    }
    uint64_t time_us = elapsed_us(recorder, message->start_us);
    put_image(recorder, message, time_us);
    recorder->clock = message->clock;
    recorder->track = message->track;
    recorder->events.ledger.sample_interval = recorder->events.layers.sample_interval =
        message->sample_interval;
    recorder->awaits_first_survey = true;
    gauges_deinit(&recorder->gauges);
    gauges_init(&recorder->gauges, message->pid);
    events_start_image(&recorder->events, path_of(fds[IMAGE_PROGRAM]), time_us);
    struct memory_map map;
    if (memory_map_init(&map, proc_live_thread(message->pid)))
        mappings_seed(&recorder->events.mappings, &map);
    memory_map_deinit(&map);
    symbol_client_start_image(&recorder->symbols, message->pid, fds[IMAGE_ROOT], fds[IMAGE_PROGRAM]);
    AUTO_FREE char *perf_map = must_asprintf("/tmp/perf-%d.map", recorder->gauges.inner_pid);
    symbol_client_add_module(&recorder->symbols, MODULE_NONE, 0, false, perf_map, &(struct build_id){0});
    if (fds[IMAGE_MEMORY] >= 0 && !intake_init(&recorder->intake, fds[IMAGE_MEMORY], fds[IMAGE_PIPE]))
        finish(recorder, END_READER_LIMIT, 0);
    // The first chunk is empty: it gives the curves their start.
    recorder->totals.first_rss = 0;
    end_chunk(recorder);
}

static void unlink_pipe(struct recorder *recorder)
{
    if (recorder->pipe_name)
        unlinkat(recorder->pipe_folder, recorder->pipe_name, 0);
    close_fd_at(&recorder->pipe_folder);
    free(recorder->pipe_name);
    recorder->pipe_name = NULL;
}

static void on_note(void *context, const char *text);

static void watch_faults(struct recorder *recorder, bool from_exec)
{
    struct error error = {""};
    recorder->faults =
        faults_new(&recorder->events, &recorder->gauges, recorder->start_us, from_exec, &error);
    tell_text(recorder, CONTROL_ANSWER, error.text);
    if (recorder->faults && recorder->faults->rings.attributes.exclude_kernel)
        on_note(recorder,
                "faults that the kernel takes for the program, as in a read() into new memory, are not "
                "seen; that takes root, or kernel.perf_event_paranoid at 1");
}

static void scan(struct recorder *recorder, const struct control_message *message, int *fds)
{
    struct error error = {""};
    struct lost_blocks_request request = {message, fds, .now_us = recorder->events.now_us, .note = on_note,
                                          .context = recorder};
    if (message->kind == CONTROL_SCAN_CUT && recorder->intake.memory) {
        run_round(recorder);
        recorder->is_cut = true;
        atomic_store(&recorder->intake.memory->header.finished, true);
    } else if (recorder->is_cut && !recorder->was_scanned) {
        recorder->was_scanned = lost_blocks_find(&recorder->events.ledger, &request, &error);
    }
    for (size_t i = 0; i < IMAGE_FD_COUNT; i++)
        close_fd_at(&fds[i]);
    tell_text(recorder, CONTROL_ANSWER, error.text);
}

static void take_command(struct recorder *recorder)
{
    struct control_message message;
    int fds[IMAGE_FD_COUNT];
    if (!control_receive(recorder->control, &message, fds))
        message = (struct control_message){CONTROL_FINISH, END_MEMATTACH_GONE};
    // memattach is done with a name by the time it says anything else.
    unlink_pipe(recorder);
    if (message.kind == CONTROL_PIPE_NAME) {
        recorder->pipe_folder = fds[0];
        recorder->pipe_name = must_strndup(message.command, sizeof message.command);
        return;
    }
    if (message.kind == CONTROL_SCAN_CUT || message.kind == CONTROL_SCAN) {
        scan(recorder, &message, fds);
        return;
    }
    if (message.kind == CONTROL_WATCH_FAULTS) {
        watch_faults(recorder, message.detail);
        return;
    }
    if (message.kind == CONTROL_IMAGE) {
        start_image(recorder, &message, fds);
        return;
    }
    run_round(recorder);
    finish(recorder, message.reason, message.detail);
}

// While the program is busy we come back by the clock: a wake-up through the pipe would cost the
// program far more than its write.
static bool wait_for_work(struct recorder *recorder)
{
    const struct intake *intake = &recorder->intake;
    enum { BUSY_PIECES = WIRE_RING_PACKETS / 2, BEHIND_PIECES = WIRE_PIPE_SIZE / WIRE_PACKET_SIZE / 4 };
    bool lost_pipe =
        intake->memory && atomic_load_explicit(&intake->memory->header.pipe_lost, memory_order_relaxed);
    if (intake->gathered_pieces >= BUSY_PIECES)
        recorder->busy_us = monotonic_us();
    bool busy = !recorder->is_cut && monotonic_us() - recorder->busy_us < STAYS_BUSY_US;
    struct timespec timeout = {0, (lost_pipe || recorder->awaits_first_survey ? 1 : IDLE_WAIT_MS) * 1000000L};
    if (busy)
        timeout.tv_nsec =
            intake->gathered_pieces >= (lost_pipe ? BUSY_PIECES : BEHIND_PIECES) ? 0 : BUSY_WAIT_US * 1000L;
    struct pollfd watched[] = {
        {recorder->control, POLLIN, 0},
        {busy || recorder->is_cut ? -1 : intake->pipe, POLLIN, 0},
        {recorder->faults && !recorder->is_cut ? recorder->faults->rings.ready : -1, POLLIN, 0}};
    return ppoll(watched, LENGTH(watched), &timeout, NULL) > 0 && watched[0].revents;
}

static void record(struct recorder *recorder)
{
    while (!recorder->finished) {
        if (wait_for_work(recorder)) {
            take_command(recorder);
            continue;
        }
        if (!recorder->track || recorder->is_cut)
            continue;
        run_round(recorder);
        if (monotonic_us() - recorder->chunk_us <
            (events_are_pending(&recorder->events) ? CHUNK_US : IDLE_CHUNK_US))
            continue;
        if (recorder->faults)
            faults_check_some_pages(recorder->faults);
        take_survey(recorder, false);
        end_chunk(recorder);
        if (!recorder->awaits_first_survey && surveyor_is_due(&recorder->surveyor))
            start_survey(recorder);
        recorder->cuts_for_marks = 0;
        tell(recorder, CONTROL_STATUS);
        if (recorder->writer.failure)
            finish(recorder, END_WRITE_FAILED, (uint32_t)recorder->writer.failure);
        else if (gauges_reader_is_too_large())
            finish(recorder, END_READER_LIMIT, 0);
    }
}

static void complete_trace(struct recorder *recorder)
{
    buffer payload = {0}, records = {0};
    // The first account, if no chunk has it yet, must not be overwritten by the last.
    take_survey(recorder, true);
    if (recorder->readings.table.row_count)
        end_chunk(recorder);
    if (recorder->track && !end_reason_is_failure(recorder->reason) && recorder->reason != END_EXEC)
        start_survey(recorder);
    take_survey(recorder, true);
    stop_watching_faults(recorder);
    intake_deinit(&recorder->intake);
    tell(recorder, CONTROL_STOPPED);
    end_chunk(recorder);
    symbol_client_deinit(&recorder->symbols);
    put_varint(&payload, recorder->reason);
    put_varint(&payload, recorder->detail);
    put_record(&records, RECORD_END, &payload);
    file_writer_submit(&recorder->writer, &records);
    vector_deinit(&payload);
}

static void on_module(void *context, const struct placed_module *module, const char *path,
                      const struct build_id *build_id)
{
    struct recorder *recorder = context;
    if (!module->is_ours)
        symbol_client_add_module(&recorder->symbols, module->id, module->header, module->is_program, path,
                                 build_id);
}

static void on_frame(void *context, uint32_t frame, uint32_t module, uint64_t offset)
{
    struct recorder *recorder = context;
    symbol_client_add_frame(&recorder->symbols, module, frame, offset);
}

static char *thread_name(void *context, uint64_t tid)
{
    struct recorder *recorder = context;
    return gauges_thread_name(&recorder->gauges, tid);
}

static void put_remark(struct recorder *recorder, enum record_type type, const char *text)
{
    buffer payload = {0};
    put_varint(&payload, recorder->events.now_us);
    put_text(&payload, text);
    put_record(&recorder->remarks, type, &payload);
    vector_deinit(&payload);
}

// A chunk ends here, so that a window from or to the mark is exact.
static void on_mark(void *context, const char *name)
{
    struct recorder *recorder = context;
    uint64_t regular_chunk_us = recorder->chunk_us;
    if (recorder->cuts_for_marks++ < MOST_CUTS_FOR_MARKS)
        end_chunk(recorder);
    recorder->chunk_us = regular_chunk_us;
    put_remark(recorder, RECORD_MARK, name);
}

static void on_note(void *context, const char *text)
{
    struct recorder *recorder = context;
    uint32_t fresh = (uint32_t)recorder->notes.count;
    if (fresh == MOST_NOTES ||
        id_map_intern(&recorder->notes, hash_bytes(0, text, strlen(text)), fresh) != fresh)
        return;
    put_remark(recorder, RECORD_NOTE, text);
    tell_text(recorder, CONTROL_NOTE, text);
}

int recorder_main(int control_fd, int output_fd)
{
    static struct recorder recorder = {.intake.pipe = -1, .pipe_folder = -1};
    recorder.control = control_fd;
    recorder.created_us = monotonic_us();
    recorder.first_stamp = wire_now(WIRE_CLOCK_COUNTER);
    if (file_writer_init(&recorder.writer, output_fd) == 0) {
        tell(&recorder, CONTROL_READY);
        symbol_client_init(&recorder.symbols, &recorder.writer);
        events_init(&recorder.events, (struct events_listener){
                                          {on_module, on_frame, &recorder}, thread_name, on_mark, on_note});
        record(&recorder);
        complete_trace(&recorder);
    }
    int failure = file_writer_deinit(&recorder.writer);
    if (failure) {
        recorder.reason = END_WRITE_FAILED;
        recorder.detail = (uint32_t)failure;
    }
    // The tables are left to the kernel, which frees gigabytes faster than we would.
    tell(&recorder, CONTROL_DONE);
    return failure != 0;
}
