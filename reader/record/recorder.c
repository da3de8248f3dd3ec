#include "reader/record/recorder.h"

#include "reader/record/faults/faults.h"
#include "reader/record/lost_blocks.h"
#include "reader/record/merge.h"
#include "reader/record/rss/surveyor.h"
#include "reader/record/scribe.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <poll.h>

enum {
    CHUNK_US = 250000,
    // While nothing is allocated, only the time and the RSS need keeping up to date.
    IDLE_CHUNK_US = 750000,
    IDLE_WAIT_MS = 50,
    SHORTEST_WAIT_US = 30,
    LONGEST_BUSY_WAIT_US = 1000,
    STAYS_BUSY_US = 20000,
};

struct recorder {
    struct scribe scribe;
    struct intake intake; // has no memory before the first image, nor where no library records
    struct faults *faults; // NULL unless they are watched
    struct surveyor surveyor;
    enum wire_clock clock;
    int pipe_folder;
    char *pipe_name;

    // On the monotonic clock. The counter is calibrated against it from `first_stamp` on.
    uint64_t created_us, first_stamp, start_us, chunk_us, busy_us;
    uint64_t busy_wait_us;
    uint64_t earlier_lost_events, earlier_lost_faults;
    bool awaits_first_survey, is_cut, was_scanned, finished;
    uint32_t reason, detail;
};

static void tell(struct recorder *recorder, enum control_kind kind)
{
    struct control_message message = {kind, recorder->reason, recorder->detail, recorder->scribe.totals};
    control_send(recorder->scribe.control, &message);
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
        [WIRE_READER_STALLED] = {END_READER_STALLED},
        [WIRE_OUT_OF_RESOURCES] = {END_LIBRARY_FAILED},
        [WIRE_ALL_FORBIDDEN] = {END_SANDBOXED, LOSS_OF_ALL_CALLS},
        [WIRE_MAPPING_FORBIDDEN] = {END_SANDBOXED, LOSS_OF_MAPPING},
        [WIRE_PROBING_FORBIDDEN] = {END_SANDBOXED, LOSS_OF_PROBING},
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
        us_per_stamp =
            (double)(now - recorder->created_us + 1) / (double)((stamp - recorder->first_stamp) | 1);
    // A stamp wraps after months; the rate is known well enough long before that.
    if (now - recorder->created_us > 3600000000UL && recorder->scribe.events.scale.us_per_stamp > 0)
        us_per_stamp = recorder->scribe.events.scale.us_per_stamp;
    return (struct time_scale){stamp, elapsed_us(recorder, now), us_per_stamp};
}

static void take_events(struct recorder *recorder)
{
    struct wire_header *header = &recorder->intake.memory->header;
    struct events *events = &recorder->scribe.events;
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
    recorder->scribe.totals.elapsed_us =
        events->scale.time_us - MINIMUM(unrecorded_us, events->scale.time_us);
    recorder->scribe.totals.lost_events = recorder->earlier_lost_events + atomic_load(&header->lost_events);
    if (events->broken)
        return;
    if (recorder->intake.corrupt)
        finish(recorder, END_BAD_EVENTS, 0);
    else if (end != horizon)
        finish_as_failed(recorder, failure);
}

static void start_survey(struct recorder *recorder)
{
    range_list ours = recorder->intake.memory ? intake_library_memory(&recorder->intake) : (range_list){0};
    surveyor_start(&recorder->surveyor, recorder->scribe.gauges.pid, &recorder->scribe.events, ours);
    recorder->awaits_first_survey = false;
}

// Until then, the library's memory is not marked as such, or the process is not yet the program.
static bool has_begun(const struct recorder *recorder)
{
    if (recorder->intake.memory)
        return recorder->intake.memory->header.session_start != 0;
    return recorder->faults && (recorder->faults->files.extents.tree || recorder->faults->samples);
}

static void run_round(struct recorder *recorder)
{
    if (!recorder->scribe.track || recorder->is_cut)
        return;
    uint64_t now = monotonic_us();
    if (recorder->faults) {
        faults_take(recorder->faults, now);
        recorder->scribe.totals.lost_faults = recorder->earlier_lost_faults + recorder->faults->lost_samples;
    }
    if (recorder->intake.memory)
        take_events(recorder);
    else
        recorder->scribe.totals.elapsed_us = elapsed_us(recorder, now);
    if (recorder->scribe.events.broken)
        finish(recorder, recorder->scribe.events.breakage, 0);
    if (recorder->awaits_first_survey && has_begun(recorder))
        start_survey(recorder);
}

static void take_survey(struct recorder *recorder, bool wait)
{
    const uint64_t *account = surveyor_collect(&recorder->surveyor, wait);
    for (unsigned part = 0; account && part < ACCOUNT_PARTS; part++)
        readings_set(&recorder->scribe.readings, READING_ACCOUNT + part, account[part]);
}

static void stop_watching_faults(struct recorder *recorder)
{
    if (!recorder->faults)
        return;
    faults_finish(recorder->faults);
    recorder->scribe.totals.lost_faults = recorder->earlier_lost_faults += recorder->faults->lost_samples;
    faults_free(recorder->faults);
    recorder->faults = NULL;
}

static void start_image(struct recorder *recorder, const struct control_message *message, const int *fds)
{
    if (recorder->scribe.track) {
        run_round(recorder);
        stop_watching_faults(recorder);
        surveyor_deinit(&recorder->surveyor);
        scribe_end_chunk(&recorder->scribe);
        intake_deinit(&recorder->intake);
        recorder->earlier_lost_events = recorder->scribe.totals.lost_events;
    } else {
        recorder->start_us = message->start_us;
    }
    recorder->clock = message->clock;
    recorder->awaits_first_survey = true;
    recorder->chunk_us = monotonic_us();
    scribe_start_image(&recorder->scribe, message, fds, elapsed_us(recorder, message->start_us));
    if (fds[IMAGE_MEMORY] >= 0 && !intake_init(&recorder->intake, fds[IMAGE_MEMORY], fds[IMAGE_PIPE]))
        finish(recorder, END_READER_LIMIT, 0);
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
    if (recorder->scribe.track & TRACK_FAULTS)
        recorder->faults = faults_new(&recorder->scribe.events, &recorder->scribe.gauges, recorder->start_us,
                                      from_exec, &error);
    control_send_text(recorder->scribe.control, CONTROL_ANSWER, error.text);
    if (recorder->faults && recorder->faults->rings.attributes.exclude_kernel)
        scribe_note(&recorder->scribe,
                    "faults that the kernel takes for the program, as in a read() into new memory, are not "
                    "seen; that takes root, or kernel.perf_event_paranoid at 1");
}

static void scan(struct recorder *recorder, const struct control_message *message, int *fds)
{
    struct error error = {""};
    struct lost_blocks_request request = {fds, scribe_note, &recorder->scribe};
    if (message->kind == CONTROL_SCAN_CUT && recorder->intake.memory) {
        run_round(recorder);
        recorder->is_cut = true;
        atomic_store(&recorder->intake.memory->header.finished, true);
    } else if (recorder->is_cut && !recorder->was_scanned) {
        recorder->was_scanned = lost_blocks_find(&recorder->scribe.events.ledger, &request, &error);
        readings_set(&recorder->scribe.readings, READING_SCANNED, recorder->was_scanned);
    }
    for (size_t i = 0; i < IMAGE_FD_COUNT; i++)
        close_fd_at(&fds[i]);
    control_send_text(recorder->scribe.control, CONTROL_ANSWER, error.text);
}

static void take_command(struct recorder *recorder)
{
    struct control_message message;
    int fds[IMAGE_FD_COUNT];
    if (!control_receive(recorder->scribe.control, &message, fds))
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
    if (message.kind == CONTROL_BEGIN) {
        begin(recorder, message.detail);
        return;
    }
    if (message.kind == CONTROL_IMAGE) {
        start_image(recorder, &message, fds);
        return;
    }
    run_round(recorder);
    finish(recorder, message.reason, message.detail);
}

// While the program is busy we come back by the clock, before a ring is full: a write to the pipe, and a
// wake-up through it still more, would cost the program time.
static uint64_t next_busy_wait_us(struct recorder *recorder)
{
    size_t fullest = recorder->intake.most_of_one_stream;
    uint64_t wait_us = recorder->busy_wait_us;
    wait_us = fullest > WIRE_RING_PACKETS / 3 ? wait_us / 2 : wait_us + wait_us / 8;
    recorder->busy_wait_us = MINIMUM(MAXIMUM(wait_us, SHORTEST_WAIT_US), LONGEST_BUSY_WAIT_US);
    return fullest > WIRE_RING_PACKETS / 2 ? 0 : recorder->busy_wait_us;
}

static bool wait_for_work(struct recorder *recorder)
{
    const struct intake *intake = &recorder->intake;
    bool lost_pipe =
        intake->memory && atomic_load_explicit(&intake->memory->header.pipe_lost, memory_order_relaxed);
    if (intake->most_of_one_stream >= WIRE_RING_PACKETS / 4)
        recorder->busy_us = monotonic_us();
    bool busy = !recorder->is_cut && monotonic_us() - recorder->busy_us < STAYS_BUSY_US;
    struct timespec timeout = {0, (lost_pipe || recorder->awaits_first_survey ? 1 : IDLE_WAIT_MS) * 1000000L};
    if (busy)
        timeout.tv_nsec = (long)next_busy_wait_us(recorder) * 1000;
    struct pollfd watched[] = {
        {recorder->scribe.control, POLLIN, 0},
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
        if (!recorder->scribe.track || recorder->is_cut)
            continue;
        run_round(recorder);
        if (monotonic_us() - recorder->chunk_us <
            (events_are_pending(&recorder->scribe.events) ? CHUNK_US : IDLE_CHUNK_US))
            continue;
        if (recorder->faults)
            faults_check_some_pages(recorder->faults);
        take_survey(recorder, false);
        scribe_end_chunk(&recorder->scribe);
        recorder->chunk_us = monotonic_us();
        if (!recorder->awaits_first_survey && surveyor_is_due(&recorder->surveyor))
            start_survey(recorder);
        recorder->scribe.cuts_for_marks = 0;
        tell(recorder, CONTROL_STATUS);
        if (file_writer_failure(&recorder->scribe.writer))
            finish(recorder, END_WRITE_FAILED, (uint32_t)file_writer_failure(&recorder->scribe.writer));
        else if (gauges_reader_is_too_large())
            finish(recorder, END_READER_LIMIT, 0);
    }
}

static void complete_trace(struct recorder *recorder)
{
    // The program must not wait for us meanwhile.
    if (recorder->intake.memory)
        atomic_store(&recorder->intake.memory->header.finished, true);
    // The first account, if no chunk has it yet, must not be overwritten by the last.
    take_survey(recorder, true);
    if (recorder->scribe.readings.table.row_count)
        scribe_end_chunk(&recorder->scribe);
    if (recorder->scribe.track && !end_reason_is_failure(recorder->reason) && recorder->reason != END_EXEC)
        start_survey(recorder);
    take_survey(recorder, true);
    stop_watching_faults(recorder);
    intake_deinit(&recorder->intake);
    tell(recorder, CONTROL_STOPPED);
    scribe_end_trace(&recorder->scribe, recorder->reason, recorder->detail);
}

int recorder_main(int control_fd, int output_fd, int lobby_fd)
{
    static struct recorder recorder = {.intake.pipe = -1, .pipe_folder = -1};
    recorder.created_us = monotonic_us();
    recorder.first_stamp = wire_now(WIRE_CLOCK_COUNTER);
    if (scribe_init(&recorder.scribe, control_fd, output_fd, lobby_fd)) {
        tell(&recorder, CONTROL_READY);
        record(&recorder);
        complete_trace(&recorder);
    }
    int failure = file_writer_deinit(&recorder.scribe.writer);
    if (failure) {
        recorder.reason = END_WRITE_FAILED;
        recorder.detail = (uint32_t)failure;
    }
    // The tables are left to the kernel, which frees gigabytes faster than we would.
    tell(&recorder, CONTROL_DONE);
    return failure != 0;
}
