#include "attach/record/recording.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/process/limits.h"
#include "attach/record/headroom.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>

static size_t recording_count;

static bool open_output(struct recording *recording, const struct setup *setup, struct error *error)
{
    const struct options *options = &setup->options;
    const struct target *target = &recording->target;
    struct folder_name name;
    if (!options->is_watch)
        return output_init_for(&recording->output, options->output, target->name, target->pid,
                               options_record_many(options), error);
    return output_init_in_folder(&recording->output, setup->folder, options->output, target->pid, &name,
                                 error) &&
           (folder_tell_reader(recording->control, setup->folder, &name, setup->service,
                               options->watch.keep_bytes) ||
            output_cannot_write(&recording->output, errno, error));
}

struct recording *recording_new(const struct setup *setup, struct target *target, struct error *error)
{
    static uint32_t next_number = FIRST_RECORDING_NUMBER;
    const struct options *options = &setup->options;
    struct recording *recording = must_calloc(1, sizeof *recording);
    *recording = (struct recording){.number = next_number++,
                                    .target = *target,
                                    .output.fd = -1,
                                    .is_watched = options->is_watch,
                                    .timeout_us = ATTACH_TIMEOUT_US,
                                    .control = -1,
                                    .readers_end = -1,
                                    .shared_memory = -1,
                                    .lock = -1,
                                    .ends_at_exec = getenv(API_STATUS_VARIABLE) != NULL,
                                    .missed.follows_forks = options->follow_forks};
    recording_count++;
    ending_init(&recording->ending, target->pid);
    if (helper_make_sockets(&recording->control, &recording->readers_end, error) &&
        open_output(recording, setup, error))
        return recording;
    recording_free(recording);
    return NULL;
}

// The reader gets its own process group, so that Ctrl-C cannot cut a trace short.
bool recording_spawn_reader(struct recording *recording, const struct setup *setup, struct error *error)
{
    const char *path = setup->helpers.reader;
    const int fds[] = {recording->readers_end, recording->output.fd, setup->symbol_socket};
    if (recording->readers_end < 0)
        return true;
    recording->reader = helper_spawn(
        &(struct helper_command){path, {path, "record"}, fds, LENGTH(fds), POSIX_SPAWN_SETPGROUP}, error);
    if (recording->reader)
        close_fd_at(&recording->readers_end);
    return recording->reader != 0;
}

bool recording_start_reader(struct recording *recording, const struct setup *setup, struct error *error)
{
    struct control_message message;
    if (recording->reader_is_ready)
        return true;
    if (!recording_spawn_reader(recording, setup, error))
        return false;
    if (!control_receive(recording->control, &message, NULL))
        return fail(error, "%s ended as it started; install memattach again", setup->helpers.reader);
    recording->reader_is_ready = message.kind == CONTROL_READY;
    return recording->reader_is_ready || output_cannot_write(&recording->output, (int)message.detail, error);
}

void recording_replace_target(struct recording *recording, const struct target *target)
{
    target_deinit(&recording->target);
    recording->target = *target;
    recording->must_unhook = false;
    recording->new_image_us = 0;
    recording->ending.has_report = false;
    recording->early_end = (struct early_end){0};
}

void recording_let_exit(struct recording *recording)
{
    vector_for_each(socket, &recording->exiting_threads)
        close(*socket);
    vector_deinit(&recording->exiting_threads);
}

void recording_free(struct recording *recording)
{
    target_deinit(&recording->target);
    output_deinit(&recording->output);
    recording_let_exit(recording);
    close_fd_at(&recording->control);
    close_fd_at(&recording->readers_end);
    close_fd_at(&recording->shared_memory);
    close_fd_at(&recording->lock);
    ending_deinit(&recording->ending);
    child_count_deinit(&recording->missed.child_count);
    free(recording->refused_exec);
    recording_count--;
    if (recording->reader)
        waitpid(recording->reader, NULL, 0);
    free(recording);
}

struct session_settings recording_settings(const struct target *target, uint64_t loader_debug,
                                           const struct options *options)
{
    struct session_settings settings = channel_settings(target, loader_debug, options);
    settings.wants_huge_pages = !options->sample_interval && recording_count <= FEW_RECORDINGS;
    return settings;
}

static void describe_image(const struct recording *recording, struct image *image, uint32_t track,
                           bool attached)
{
    image_init(image, &recording->target);
    image->message.attached = attached;
    image->message.beginning = attached ? BEGINNING_RUNNING : BEGINNING_NEW;
    image->message.track = track;
    image->message.is_one_of_many = recording_count > FEW_RECORDINGS;
}

void recording_prepare_image(const struct recording *recording, struct image *image,
                             const struct channel *channel, const struct session_settings *settings)
{
    describe_image(recording, image, settings->track, recording->must_unhook);
    if (settings->came_by_handshake)
        image->message.beginning = recording->is_forked ? BEGINNING_FORKED : BEGINNING_NEW;
    image->message.clock = settings->clock;
    image->message.sample_interval = settings->sample_interval;
    // A failure does no harm, since a small pipe only means more waiting.
    fcntl(channel->pipe, F_SETPIPE_SZ, headroom_pipe_size(recording_count - 1));
}

bool recording_hand_over(struct recording *recording, struct image *image, struct channel *channel,
                         struct error *error)
{
    image->message.end_us = image->message.is_late ? recording->early_end.seen_us : 0;
    bool sent = image_send(image, recording->control, recording->target.root, channel);
    missed_end_image(&recording->missed, recording->shared_memory);
    close_fd_at(&recording->shared_memory);
    recording->shared_memory = take_fd(&channel->memory);
    channel_deinit(channel);
    return sent || fail(error, "the reader has ended");
}

bool recording_send_image(struct recording *recording, struct channel *channel,
                          const struct session_settings *settings, struct error *error)
{
    struct image image;
    recording_prepare_image(recording, &image, channel, settings);
    bool sent = recording_hand_over(recording, &image, channel, error);
    image_deinit(&image);
    return sent;
}

bool recording_begin(struct recording *recording, const struct options *options, struct error *error)
{
    bool is_before_exec = !options_need_library(options) && options->command;
    if (!options_need_library(options)) {
        struct image image;
        describe_image(recording, &image, options->track, !options->command);
        struct control_message message = image.message;
        image_deinit(&image);
        AUTO_CLOSE int root = proc_open(target_view(&recording->target), "root", O_PATH);
        message.command_size = is_before_exec ? 0 : message.command_size;
        for (char **word = options->command; word && *word; word++) {
            size_t size = MINIMUM(strlen(*word) + 1, sizeof message.command - message.command_size);
            memcpy(message.command + message.command_size, *word, size);
            message.command_size += (uint32_t)size;
        }
        send_with_fds(recording->control, &message, sizeof message, &root, root >= 0);
    }
    return recording_ask(recording, &(struct control_message){CONTROL_BEGIN, .detail = is_before_exec}, NULL,
                         0, NULL, NULL, error);
}

static bool tell_library(const struct recording *recording, size_t offset, uint32_t value)
{
    return pwrite(recording->shared_memory, &value, sizeof value, (off_t)offset) == sizeof value;
}

unsigned recording_slowdown(const struct options *options, unsigned most)
{
    enum { RECORDINGS_PER_STEP = 5 };
    return options->is_watch ? (unsigned)MINIMUM(1 + recording_count / RECORDINGS_PER_STEP, most) : 1;
}

void recording_watch_limits(struct recording *recording, const struct options *options)
{
    enum { EVERY_US = 50000, REST_FACTOR = 200, LONGEST_REST_US = 2000000 };
    uint64_t start_us = monotonic_us();
    if (recording->state != RECORDING_ACTIVE || recording->shared_memory < 0 ||
        start_us < recording->next_limits_us)
        return;
    struct limits_state latest = limits_watch(&recording->target, options->sample_interval != 0);
    if (latest.crowded_fd_limit)
        tell_library(recording, offsetof(struct wire_header, crowded_fd_limit), latest.crowded_fd_limit);
    if (latest.is_near) {
        recording->near_limit_us = start_us;
        tell_library(recording, offsetof(struct wire_header, wants_memory), true);
        recording_finish(recording, END_NEAR_LIMIT, latest.limit);
    }
    // Counting many descriptors is slow on older kernels. Programs without a limit on memory are in less of a
    // hurry, and share one allowance of time.
    uint64_t taken_us = MINIMUM(monotonic_us() - start_us, EVERY_US / 5);
    uint64_t rest_us = taken_us * REST_FACTOR * (latest.has_memory_limit ? 1 : recording_count);
    unsigned slowdown = latest.has_memory_limit ? 1 : recording_slowdown(options, 5);
    recording->has_memory_limit = latest.has_memory_limit;
    recording->next_limits_us = start_us + MINIMUM(MAXIMUM(EVERY_US, rest_us), LONGEST_REST_US) * slowdown;
}

void recording_tell_missed(struct recording *recording, const struct options *options)
{
    enum { EVERY_US = 1000000 };
    if (recording->state != RECORDING_ACTIVE || monotonic_us() < recording->next_missed_us)
        return;
    recording->next_missed_us = monotonic_us() + (uint64_t)EVERY_US * recording_slowdown(options, 10);
    missed_read(&recording->missed, recording->shared_memory);
    missed_tell(&recording->missed, recording->control, false);
}

bool recording_awaits_freeing(const struct recording *recording)
{
    // After this long the program counts as idle, and a detach frees the session.
    enum { TIMEOUT_US = 1000000 };
    uint64_t header = 0;
    return recording->near_limit_us && recording->must_unhook &&
           monotonic_us() - recording->near_limit_us < TIMEOUT_US &&
           target_read(&recording->target,
                       recording->interface + offsetof(struct library_interface, wire_header), &header,
                       sizeof header) &&
           header;
}

void recording_send_finish(struct recording *recording, bool awaits_children)
{
    // A child that was killed at once never asks.
    enum { FORK_TIMEOUT_US = 2000000 };
    if (!recording->owes_finish)
        return;
    missed_read(&recording->missed, recording->shared_memory);
    if (awaits_children &&
        (recording->children_in_handshake || (missed_expects_forks(&recording->missed) &&
                                              monotonic_us() - recording->finish_asked_us < FORK_TIMEOUT_US)))
        return;
    recording->owes_finish = false;
    missed_tell(&recording->missed, recording->control, true);
    control_send(recording->control,
                 &(struct control_message){CONTROL_FINISH, recording->reason, recording->detail});
    // If the reader was never spawned, closing its end is what ends the control stream.
    close_fd_at(&recording->readers_end);
}

void recording_finish(struct recording *recording, enum end_reason reason, uint32_t detail)
{
    if (recording->state >= RECORDING_FINISHING)
        return;
    recording->state = RECORDING_FINISHING;
    recording->finish_asked_us = monotonic_us();
    recording->owes_finish = true;
    recording->reason = reason;
    recording->detail = detail;
    recording_send_finish(recording, true);
    if (recording->owes_finish)
        control_send(recording->control, &(struct control_message){CONTROL_SCAN_CUT});
}

void recording_finish_at_exec(struct recording *recording)
{
    if (recording->state == RECORDING_ACTIVE && !recording->ends_at_exec)
        recording->missed.own[MISSED_PROGRAM] = 1;
    recording_finish(recording, END_EXEC, 0);
}

struct control_message recording_receive(struct recording *recording)
{
    struct control_message message;
    if (!control_receive(recording->control, &message, NULL)) {
        // A reader that dies before it has mapped the rings cannot leave word of that in them.
        tell_library(recording, offsetof(struct wire_header, finished), true);
        close_fd_at(&recording->control);
        message.kind = CONTROL_STOPPED;
    } else if (message.kind == CONTROL_READY) {
        recording->reader_is_ready = true;
        return message;
    } else if (message.kind == CONTROL_NOTE || message.kind == CONTROL_ANSWER) {
        if (message.kind == CONTROL_NOTE)
            console_say("in %d, %s", recording->target.pid, message.command);
        return message;
    } else if (message.kind != CONTROL_STOPPED) {
        const struct control_totals *before = &recording->totals, *now = &message.totals;
        if (now->elapsed_us > before->elapsed_us)
            recording->allocations_per_s = (uint64_t)((double)(now->allocations - before->allocations) * 1e6 /
                                                      (double)(now->elapsed_us - before->elapsed_us));
        recording->totals = *now;
    }
    if (message.kind == CONTROL_DONE) {
        recording->reader_finished = true;
        memcpy(recording->findings, message.command, sizeof recording->findings - 1);
        recording->reason = message.reason;
        recording->detail = message.detail;
    }
    if (message.kind == CONTROL_STOPPED && recording->control >= 0 && message.reason == END_NEAR_LIMIT)
        recording->near_limit_us = monotonic_us();
    if (message.kind != CONTROL_STATUS) {
        recording->reader_stopped = true;
        recording->state = MAXIMUM(recording->state, RECORDING_FINISHING);
    }
    return message;
}

bool recording_ask(struct recording *recording, const struct control_message *question, const int *fds,
                   size_t fd_count, void (*while_waiting)(void *), void *context, struct error *error)
{
    enum { TICK_MS = 10 };
    send_with_fds(recording->control, question, sizeof *question, fds, fd_count);
    while (!recording->reader_stopped) {
        if (poll(&(struct pollfd){recording->control, POLLIN}, 1, TICK_MS) != 1) {
            // A stopped reader would be waited for indefinitely, perhaps with the program paused.
            signals_wake_child(recording->reader);
            if (while_waiting)
                while_waiting(context);
            continue;
        }
        struct control_message answer = recording_receive(recording);
        if (answer.kind == CONTROL_ANSWER)
            return !answer.command[0] || fail(error, "%s", answer.command);
    }
    return fail(error, "the reader has ended");
}
