#include "attach/recording.h"

#include "attach/console.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

// In a process group of its own, so that Ctrl-C cannot cut a trace short.
static int spawn_reader(const char *path, int control, int output, pid_t *pid)
{
    // Out of the way first, since either may have the number that the other needs.
    AUTO_CLOSE int high_control = fcntl(control, F_DUPFD_CLOEXEC, READER_OUTPUT_FD + 1);
    AUTO_CLOSE int high_output = fcntl(output, F_DUPFD_CLOEXEC, READER_OUTPUT_FD + 1);
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, high_control, READER_CONTROL_FD);
    posix_spawn_file_actions_adddup2(&actions, high_output, READER_OUTPUT_FD);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    // An LD_PRELOAD that is meant for the program has no business in the reader.
    VECTOR(char *) environment = {0};
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0)
            vector_push(&environment, *entry);
    }
    vector_push(&environment, NULL);
    char *arguments[] = {(char *)path, "record", NULL};
    int error = posix_spawn(pid, path, &actions, &attributes, arguments, environment.items);
    vector_deinit(&environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

static bool start_reader(struct recording *recording, const char *path, struct error *error)
{
    int ends[2];
    struct control_message message;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return fail(error, "cannot start the reader: %s; check ulimit -n", strerror(errno));
    recording->control = ends[0];
    int failure = spawn_reader(path, ends[1], recording->output.fd, &recording->reader);
    close(ends[1]);
    if (failure)
        return fail(error, "cannot start %s: %s", path, strerror(failure));
    if (!control_receive(recording->control, &message, NULL))
        return fail(error, "%s ended as it started; install memattach again", path);
    return message.kind == CONTROL_READY ||
           fail(error, "cannot write the trace to %s: %s; choose another file with -o",
                recording->output.path, strerror((int)message.detail));
}

struct recording *recording_new(const struct setup *setup, struct target *target, struct error *error)
{
    const struct options *options = &setup->options;
    struct recording *recording = must_calloc(1, sizeof *recording);
    *recording = (struct recording){.target = *target, .control = -1, .lock = -1};
    char *path = output_name(options->output, target->name, target->pid,
                             options->follow_forks || options->pids.count > 1);
    if (output_init(&recording->output, path, error) && start_reader(recording, setup->helpers.reader, error))
        return recording;
    recording_free(recording);
    return NULL;
}

void recording_free(struct recording *recording)
{
    target_deinit(&recording->target);
    output_deinit(&recording->output);
    close_fd_at(&recording->control);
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
                         0, error);
}

void recording_finish(struct recording *recording, enum end_reason reason, uint32_t detail)
{
    if (recording->state >= RECORDING_FINISHING)
        return;
    struct control_message message = {CONTROL_FINISH, reason, detail};
    recording->state = RECORDING_FINISHING;
    recording->finish_asked_us = monotonic_us();
    send_with_fds(recording->control, &message, sizeof message, NULL, 0);
    // A reader that someone stopped would otherwise be waited for for ever.
    if (recording->reader)
        kill(recording->reader, SIGCONT);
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
                   size_t fd_count, struct error *error)
{
    send_with_fds(recording->control, question, sizeof *question, fds, fd_count);
    while (!recording->reader_stopped) {
        struct control_message answer = receive(recording);
        if (answer.kind == CONTROL_ANSWER)
            return !answer.command[0] || fail(error, "%s", answer.command);
    }
    return fail(error, "the reader has ended");
}
