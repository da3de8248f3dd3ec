#include "attach/freeze/snapshot.h"

#include "attach/base/console.h"
#include "attach/base/helpers.h"
#include "attach/base/output.h"
#include "attach/base/signals.h"
#include "attach/freeze/freeze.h"
#include "attach/options/options.h"
#include "attach/options/snapshot_options.h"
#include "share/util/files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { EXIT_OVER_LIMIT = 1, TICK_MS = 10, SHOW_EVERY_US = 100000 };

struct snapshot {
    struct snapshot_options options;
    struct helpers helpers;
    struct snapshot_request request;
    struct snapshot_reply reply;
    struct output output;
    struct freeze *freeze; // NULL for a core
    int trace, signals;
    uint64_t pause_us;
    bool is_cancelled;
};

static bool is_cancelled(int signals)
{
    struct signalfd_siginfo info;
    bool cancelled = false;
    while (read(signals, &info, sizeof info) == sizeof info)
        cancelled |= signals_is_cancelling((int)info.ssi_signo);
    return cancelled;
}

static void unfreeze(struct freeze *freeze)
{
    struct error leftover;
    if (freeze && !freeze_deinit(freeze, &leftover))
        say("%s", leftover.text);
}

// Acts on a reply other than a progress report. The program is unfrozen as soon as the reader is done with
// it.
static void take_reply(const struct snapshot *snapshot, int control)
{
    console_clear_status();
    if (snapshot->reply.kind == SNAPSHOT_NOTE)
        say("%s", snapshot->reply.text);
    else if (snapshot->reply.kind == SNAPSHOT_MAY_PRINT)
        send_with_fds(control, "", 1, NULL, 0);
    else if (snapshot->reply.kind != SNAPSHOT_FAILED)
        unfreeze(snapshot->freeze);
}

// Shows the reader's progress until its first other reply, and returns after its last.
static bool await_last_reply(struct snapshot *snapshot, int control, struct error *error)
{
    struct snapshot_reply *reply = &snapshot->reply;
    uint64_t start_us = monotonic_us(), next_status_us = start_us + SHOW_EVERY_US;
    for (*reply = (struct snapshot_reply){.kind = SNAPSHOT_PROGRESS}; reply->kind < SNAPSHOT_RETRY;) {
        struct pollfd watched[] = {{control, POLLIN}, {snapshot->signals, POLLIN}};
        poll(watched, LENGTH(watched), TICK_MS);
        snapshot->is_cancelled = is_cancelled(snapshot->signals);
        if (snapshot->is_cancelled)
            return fail(error, "cancelled");
        if (snapshot->freeze)
            freeze_tick(snapshot->freeze);
        if (watched[0].revents && recv(control, reply, sizeof *reply, 0) != sizeof *reply)
            return fail(
                error, "the reader was killed, perhaps for lack of memory; it needs about 100 bytes a block");
        if (watched[0].revents && reply->kind != SNAPSHOT_PROGRESS) {
            next_status_us = UINT64_MAX;
            take_reply(snapshot, control);
        }
        if (monotonic_us() >= next_status_us) {
            AUTO_FREE char *line =
                must_asprintf("%s   %s read   %s", reply->text, human_bytes(reply->read_bytes).text,
                              human_duration(monotonic_us() - start_us).text);
            console_show_status(line);
            next_status_us = monotonic_us() + SHOW_EVERY_US;
        }
    }
    return reply->kind != SNAPSHOT_FAILED || fail(error, "%s", reply->text);
}

// `inputs` are the descriptors that share/protocol/snapshot.h lists. On success the reply is SNAPSHOT_DONE or
// SNAPSHOT_RETRY. The reader inherits our blocked signals, and so leaves Ctrl-C to us.
static bool run_reader(struct snapshot *snapshot, const int *inputs, int count, struct error *error)
{
    const char *path = snapshot->helpers.reader;
    AUTO_CLOSE int control = -1;
    int fds[2 + FROZEN_FD_COUNT] = {-1, snapshot->trace};
    memcpy(fds + 2, inputs, (size_t)count * sizeof *fds);
    if (!helper_make_sockets(&control, &fds[0], error))
        return false;
    pid_t reader = helper_spawn(&(struct helper_command){path, {path, "snapshot"}, fds, 2 + count}, error);
    close(fds[0]);
    if (!reader)
        return false;
    send_with_fds(control, &snapshot->request, sizeof snapshot->request, NULL, 0);
    bool replied = await_last_reply(snapshot, control, error);
    console_clear_status();
    if (!replied && snapshot->reply.kind != SNAPSHOT_FAILED)
        kill(reader, SIGKILL);
    waitpid(reader, NULL, 0);
    return replied;
}

static bool open_output(struct snapshot *snapshot, const char *program, pid_t pid, struct error *error)
{
    const char *pattern = snapshot->options.output;
    return !pattern || output_init(&snapshot->output, output_name(pattern, program, pid, false), error);
}

// After a success, the reply may be SNAPSHOT_RETRY.
static bool examine_once(struct snapshot *snapshot, const struct target *target, struct error *error)
{
    const struct snapshot_options *options = &snapshot->options;
    char *why_running = snapshot->request.why_running;
    struct freeze_request request = {options->pause ? FREEZE_BY_PAUSE
                                     : *why_running ? FREEZE_REGISTERS_ONLY
                                                    : FREEZE_BY_COPY,
                                     options->force, options->approximate ? NULL : "--pause"};
    struct freeze freeze;
    snapshot->freeze = &freeze;
    bool is_frozen = freeze_init(&freeze, target, &request, error);
    bool examined = is_frozen && run_reader(snapshot, freeze.fds, LENGTH(freeze.fds), error);
    bool lacks_copy = !examined && (freeze_lost_copy(&freeze, error) || !is_frozen);
    unfreeze(&freeze);
    snapshot->freeze = NULL;
    snapshot->pause_us += freeze.pause_us;
    if (!lacks_copy || !options->approximate || *why_running || snapshot->is_cancelled ||
        signals_cancel_pending())
        return examined;
    memcpy(why_running, error->text, sizeof snapshot->request.why_running);
    snapshot->reply.kind = SNAPSHOT_RETRY;
    return true;
}

static bool examine_target(struct snapshot *snapshot, const struct target *target, struct error *error)
{
    enum { TRIES = 5 };
    struct snapshot_request *request = &snapshot->request;
    AUTO_CLOSE int command = proc_open(target_view(target), "cmdline", O_RDONLY);
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    ssize_t size = read(command, request->command, sizeof request->command);
    request->command_size = size > 0 ? (uint32_t)size : 0;
    request->rss = proc_status_bytes(status, "VmRSS");
    request->pid = target->pid;
    snapshot->reply.kind = SNAPSHOT_RETRY;
    for (int try = 1; snapshot->reply.kind == SNAPSHOT_RETRY; try++) {
        request->may_retry = try < TRIES && !*request->why_running;
        if (!examine_once(snapshot, target, error))
            return false;
    }
    return true;
}

static bool examine_process(struct snapshot *snapshot, struct error *error)
{
    struct target target;
    pid_t pid = snapshot->options.pid;
    bool is_open = target_init(&target, pid, true, error);
    // The output is opened before the program is disturbed.
    bool can_write = !is_open || open_output(snapshot, target.name, pid, error);
    bool examined = is_open && can_write && examine_target(snapshot, &target, error);
    if (!examined && can_write)
        error_set(error, "cannot examine %d%s%s%s: %s", pid, *target.name ? " (" : "", target.name,
                  *target.name ? ")" : "", error->text);
    memcpy(snapshot->reply.text, target.name, sizeof target.name);
    target_deinit(&target);
    return examined;
}

static bool examine_core(struct snapshot *snapshot, struct error *error)
{
    const struct snapshot_options *options = &snapshot->options;
    const char *sysroot = options->sysroot ? options->sysroot : "/";
    uint64_t number;
    bool is_number = parse_count(options->core, UINT32_MAX, &number);
    AUTO_CLOSE int core = open(options->core, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (core < 0)
        return fail(error, "cannot read %s: %s; %s", options->core, strerror(errno),
                    is_number ? "for a process, write -p before its id" : "check its name and permissions");
    AUTO_CLOSE int root = open(sysroot, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return fail(error, "cannot use %s as --sysroot: %s", sysroot, strerror(errno));
    AUTO_CLOSE int output = options->output ? open(options->output, O_PATH | O_CLOEXEC) : -1;
    if (same_file(core, output))
        return fail(error, "%s is the core itself; choose another file with -o", options->output);
    const int fds[] = {[SNAPSHOT_CORE] = core, [SNAPSHOT_SYSROOT] = root};
    snapshot->request.is_core = true;
    if (!run_reader(snapshot, fds, LENGTH(fds), error))
        return fail(error, "cannot examine %s: %s", options->core, error->text);
    return open_output(snapshot, *snapshot->reply.text ? snapshot->reply.text : "core", snapshot->reply.pid,
                       error);
}

static bool save_trace(struct snapshot *snapshot, struct error *error)
{
    size_t size;
    if (!snapshot->options.output)
        return true;
    AUTO_FREE char *name = must_asprintf("/proc/self/fd/%d", snapshot->trace);
    AUTO_FREE char *bytes = read_file_at(AT_FDCWD, name, &size);
    if (!bytes || !write_fully(snapshot->output.fd, bytes, size))
        return output_cannot_write(&snapshot->output, errno, error);
    return output_publish(&snapshot->output, error);
}

static int summarise(const struct snapshot *snapshot)
{
    const struct snapshot_reply *reply = &snapshot->reply;
    const struct snapshot_options *options = &snapshot->options;
    AUTO_FREE char *lost =
        must_asprintf("; %s unreachable in %s block%s", human_bytes(reply->unreachable.bytes).text,
                      human_count(reply->unreachable.blocks).text, reply->unreachable.blocks == 1 ? "" : "s");
    say("%s%d (%s): %s used in %s block%s, %s free%s", reply->is_partial ? "part of the heap of " : "",
        reply->pid, reply->text, human_bytes(reply->used.bytes).text, human_count(reply->used.blocks).text,
        reply->used.blocks == 1 ? "" : "s", human_bytes(reply->free_bytes).text,
        reply->finds_lost ? lost : "");
    if (options->pid)
        say("it was paused for %s", human_duration(snapshot->pause_us).text);
    if (options->output && !text_starts_with(options->output, "/dev/fd/")) {
        AUTO_FREE char *path = text_shell_word(snapshot->output.path);
        say("next: memreport %s%s", path[0] == '-' ? "./" : "", path);
    }
    if (reply->is_partial)
        return EXIT_OWN_FAILURE;
    if (!options->has_limit || reply->unreachable.bytes <= options->limit)
        return 0;
    say("unreachable bytes: %s, over the limit of %s", human_count(reply->unreachable.bytes).text,
        human_count(options->limit).text);
    return EXIT_OVER_LIMIT;
}

static bool take_snapshot(struct snapshot *snapshot, struct error *error)
{
    AUTO_CLOSE int signals = snapshot->signals = signals_init(false);
    AUTO_CLOSE int trace = snapshot->trace = memfd_create("trace", MFD_CLOEXEC);
    if (signals < 0 || trace < 0)
        return fail(error, "cannot start: %s; check ulimit -n", strerror(errno));
    console_init(false);
    stpcpy(snapshot->request.list, snapshot->options.list);
    stpcpy(snapshot->request.why, snapshot->options.why);
    return (snapshot->options.pid ? examine_process : examine_core)(snapshot, error) &&
           save_trace(snapshot, error);
}

int snapshot_main(int count, char **arguments)
{
    static struct snapshot snapshot;
    struct error error;
    if (snapshot_options_init(&snapshot.options, count, arguments, &error) &&
        helpers_init(&snapshot.helpers, &error) && take_snapshot(&snapshot, &error))
        return summarise(&snapshot);
    say("%s", error.text);
    return EXIT_OWN_FAILURE;
}
