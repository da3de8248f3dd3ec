#include "attach/record/recording.h"

#include "attach/base/console.h"
#include "attach/base/reader_process.h"
#include "attach/base/signals.h"
#include "attach/process/limits.h"
#include "share/protocol/wire.h"
#include "share/util/units.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/wait.h>

struct recording *recording_new(const struct setup *setup, struct target *target, struct error *error)
{
    const struct options *options = &setup->options;
    struct recording *recording = must_calloc(1, sizeof *recording);
    *recording = (struct recording){
        .target = *target, .control = -1, .readers_end = -1, .shared_memory = -1, .lock = -1};
    char *path = output_name(options->output, target->name, target->pid, options_record_many(options));
    if (output_init(&recording->output, path, error) &&
        reader_make_sockets(&recording->control, &recording->readers_end, error))
        return recording;
    recording_free(recording);
    return NULL;
}

// In a process group of its own, so that Ctrl-C cannot cut a trace short.
bool recording_spawn_reader(struct recording *recording, const struct setup *setup, struct error *error)
{
    const int fds[] = {recording->readers_end, recording->output.fd, setup->symbol_lobby};
    if (recording->readers_end < 0)
        return true;
    recording->reader = reader_spawn(
        &(struct reader_command){setup->helpers.reader, "record", fds, LENGTH(fds), true}, error);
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
    return recording->reader_is_ready ||
           fail(error, "cannot write the trace to %s: %s; choose another file with -o",
                recording->output.path, strerror((int)message.detail));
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
    if (recording->reader)
        waitpid(recording->reader, NULL, 0);
    free(recording);
}

static struct control_message image_message(const struct recording *recording, uint32_t track, bool attached)
{
    struct control_message message = {CONTROL_IMAGE, .start_us = monotonic_us(), .pid = recording->target.pid,
                                      .attached = attached, .track = track};
    AUTO_CLOSE int command = proc_open(target_view(&recording->target), "cmdline", O_RDONLY);
    ssize_t size = read(command, message.command, sizeof message.command);
    message.command_size = size > 0 ? (uint32_t)size : 0;
    return message;
}

bool recording_send_image(struct recording *recording, struct channel *channel,
                          const struct session_settings *settings, struct error *error)
{
    const struct target *target = &recording->target;
    struct control_message message = image_message(recording, settings->track, recording->must_unhook);
    AUTO_CLOSE int program = proc_open(target_view(target), "exe", O_PATH);
    int fds[] = {[IMAGE_ROOT] = target->root,
                 [IMAGE_MEMORY] = channel->memory,
                 [IMAGE_PIPE] = channel->pipe,
                 [IMAGE_PROGRAM] = program};
    message.clock = settings->clock;
    message.sample_interval = settings->sample_interval;
    bool sent = send_with_fds(recording->control, &message, sizeof message, fds, LENGTH(fds) - (program < 0));
    close_fd_at(&recording->shared_memory);
    recording->shared_memory = take_fd(&channel->memory);
    channel_deinit(channel);
    return sent || fail(error, "the reader has ended");
}

bool recording_begin(struct recording *recording, const struct options *options, struct error *error)
{
    bool is_before_exec = !options_need_library(options) && options->command;
    if (!options_need_library(options)) {
        struct control_message message = image_message(recording, options->track, !options->command);
        AUTO_CLOSE int root = proc_open(target_view(&recording->target), "root", O_PATH);
        message.command_size = is_before_exec ? 0 : message.command_size;
        for (char **word = options->command; word && *word; word++) {
            size_t size = MINIMUM(strlen(*word) + 1, sizeof message.command - message.command_size);
            memcpy(message.command + message.command_size, *word, size);
            message.command_size += (uint32_t)size;
        }
        send_with_fds(recording->control, &message, sizeof message, &root, root >= 0);
    }
    // A program that we start has no mappings of its own yet, and is not kept waiting without need.
    return (options->command && !(options->track & TRACK_FAULTS)) ||
           recording_ask(recording, &(struct control_message){CONTROL_BEGIN, .detail = is_before_exec}, NULL,
                         0, NULL, error);
}

static bool tell_library(const struct recording *recording, size_t offset, uint32_t value)
{
    return pwrite(recording->shared_memory, &value, sizeof value, (off_t)offset) == sizeof value;
}

void recording_watch_limits(struct recording *recording, const struct options *options)
{
    enum { EVERY_US = 50000, REST_FACTOR = 200 };
    uint64_t start_us = monotonic_us();
    if (recording->state != RECORDING_ACTIVE || recording->shared_memory < 0 ||
        start_us < recording->next_limits_us)
        return;
    struct limits_news news = limits_watch(&recording->target, options->sample_interval != 0);
    if (news.crowded_fd_limit)
        tell_library(recording, offsetof(struct wire_header, crowded_fd_limit), news.crowded_fd_limit);
    if (news.is_near) {
        recording->near_limit_us = start_us;
        tell_library(recording, offsetof(struct wire_header, wants_memory), true);
        recording_finish(recording, END_NEAR_LIMIT, news.limit);
    }
    // Counting many descriptors is slow on older kernels.
    uint64_t taken_us = MINIMUM(monotonic_us() - start_us, EVERY_US / 5);
    recording->next_limits_us = start_us + MAXIMUM(EVERY_US, taken_us * REST_FACTOR);
}

bool recording_awaits_freeing(const struct recording *recording)
{
    // After that the program is idle, and a detach frees the session.
    enum { PATIENCE_US = 1000000 };
    uint64_t header = 0;
    return recording->near_limit_us && recording->must_unhook &&
           monotonic_us() - recording->near_limit_us < PATIENCE_US &&
           target_read(&recording->target,
                       recording->interface + offsetof(struct library_interface, wire_header), &header,
                       sizeof header) &&
           header;
}

void recording_finish(struct recording *recording, enum end_reason reason, uint32_t detail)
{
    if (recording->state >= RECORDING_FINISHING)
        return;
    struct control_message message = {CONTROL_FINISH, reason, detail};
    recording->state = RECORDING_FINISHING;
    recording->finish_asked_us = monotonic_us();
    send_with_fds(recording->control, &message, sizeof message, NULL, 0);
    // With no reader, this is what ends the stream.
    close_fd_at(&recording->readers_end);
}

static struct control_message receive(struct recording *recording)
{
    struct control_message message;
    if (!control_receive(recording->control, &message, NULL)) {
        close_fd_at(&recording->control);
        message.kind = CONTROL_STOPPED;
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

void recording_receive(struct recording *recording)
{
    receive(recording);
}

bool recording_ask(struct recording *recording, const struct control_message *question, const int *fds,
                   size_t fd_count, const struct errand *meanwhile, struct error *error)
{
    enum { TICK_MS = 10 };
    send_with_fds(recording->control, question, sizeof *question, fds, fd_count);
    while (!recording->reader_stopped) {
        if (poll(&(struct pollfd){recording->control, POLLIN}, 1, TICK_MS) != 1) {
            // One that someone stopped would be waited for for ever, perhaps with the program paused.
            signals_wake_child(recording->reader);
            if (meanwhile)
                meanwhile->run(meanwhile->context);
            continue;
        }
        struct control_message answer = receive(recording);
        if (answer.kind == CONTROL_ANSWER)
            return !answer.command[0] || fail(error, "%s", answer.command);
    }
    return fail(error, "the reader has ended");
}
