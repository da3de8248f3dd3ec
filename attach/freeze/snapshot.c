#include "attach/freeze/snapshot.h"

#include "attach/base/helpers.h"
#include "attach/base/output.h"
#include "attach/base/signals.h"
#include "attach/freeze/snapshot_reader.h"
#include "attach/options/options.h"
#include "attach/options/snapshot_options.h"
#include "share/util/files.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

enum { EXIT_OVER_LIMIT = 1 };

struct snapshot {
    struct snapshot_options options;
    struct helpers helpers;
    struct snapshot_job job;
    struct snapshot_reply reply;
    struct output output;
    uint64_t pause_us;
};

static bool open_output(struct snapshot *snapshot, const char *program, pid_t pid, struct error *error)
{
    const char *pattern = snapshot->options.output;
    return !pattern || output_init(&snapshot->output, output_name(pattern, program, pid, false), error);
}

static bool examine_once(struct snapshot *snapshot, const struct target *target, struct error *error)
{
    struct freeze_request request = {snapshot->options.pause, snapshot->options.force, "--pause"};
    struct snapshot_job job = snapshot->job;
    struct freeze freeze;
    struct error leftover;
    job.freeze = &freeze;
    job.fds = freeze.fds;
    job.fd_count = LENGTH(freeze.fds);
    bool examined =
        freeze_init(&freeze, target, &request, error) && snapshot_run_reader(&job, &snapshot->reply, error);
    if (!freeze_deinit(&freeze, &leftover))
        say("%s", leftover.text);
    snapshot->pause_us += freeze.pause_us;
    return examined;
}

static bool examine_target(struct snapshot *snapshot, const struct target *target, struct error *error)
{
    enum { TRIES = 5 };
    struct snapshot_request *request = &snapshot->job.request;
    AUTO_CLOSE int command = proc_open(target_view(target), "cmdline", O_RDONLY);
    AUTO_FREE char *status = proc_read(target_view(target), "status", NULL);
    ssize_t size = read(command, request->command, sizeof request->command);
    request->command_size = size > 0 ? (uint32_t)size : 0;
    request->rss = proc_status_bytes(status, "VmRSS");
    request->pid = target->pid;
    snapshot->reply.kind = SNAPSHOT_RETRY;
    for (int try = 1; snapshot->reply.kind == SNAPSHOT_RETRY; try++) {
        request->may_retry = try < TRIES;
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
    // Before the program is disturbed.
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
    struct snapshot_job job = snapshot->job;
    const int fds[] = {[SNAPSHOT_CORE] = core, [SNAPSHOT_SYSROOT] = root};
    job.fds = fds;
    job.fd_count = LENGTH(fds);
    job.request.is_core = true;
    if (!snapshot_run_reader(&job, &snapshot->reply, error))
        return fail(error, "cannot examine %s: %s", options->core, error->text);
    return open_output(snapshot, *snapshot->reply.text ? snapshot->reply.text : "core", snapshot->reply.pid,
                       error);
}

static bool save_trace(struct snapshot *snapshot, struct error *error)
{
    size_t size;
    if (!snapshot->options.output)
        return true;
    AUTO_FREE char *name = must_asprintf("/proc/self/fd/%d", snapshot->job.trace);
    AUTO_FREE char *bytes = read_file_at(AT_FDCWD, name, &size);
    if (!bytes || !write_fully(snapshot->output.fd, bytes, size))
        return fail(error, "cannot write the trace to %s: %s; choose another file with -o",
                    snapshot->output.path, strerror(errno));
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
    if (options->output) {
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
    struct snapshot_job *job = &snapshot->job;
    AUTO_CLOSE int signals = job->signals = signals_init(false);
    AUTO_CLOSE int trace = job->trace = memfd_create("trace", MFD_CLOEXEC);
    if (signals < 0 || trace < 0)
        return fail(error, "cannot start: %s; check ulimit -n", strerror(errno));
    job->reader = snapshot->helpers.reader;
    stpcpy(job->request.list, snapshot->options.list);
    stpcpy(job->request.why, snapshot->options.why);
    return (snapshot->options.pid ? examine_process : examine_core)(snapshot, error) &&
           save_trace(snapshot, error);
}

int snapshot_main(int count, char **arguments)
{
    struct snapshot snapshot = {.output.fd = -1};
    struct error error;
    int status = EXIT_OWN_FAILURE;
    if (snapshot_options_init(&snapshot.options, count, arguments, &error) &&
        helpers_init(&snapshot.helpers, &error) && take_snapshot(&snapshot, &error))
        status = summarise(&snapshot);
    else
        say("%s", error.text);
    output_deinit(&snapshot.output);
    helpers_deinit(&snapshot.helpers);
    return status;
}
