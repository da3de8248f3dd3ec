// memattach: attaches to programs, or starts one, and hands them to the supervisor.
#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/freeze/snapshot.h"
#include "attach/record/hooking.h"
#include "attach/record/launch.h"
#include "attach/record/summary.h"
#include "attach/record/supervisor.h"
#include "share/util/fault_events.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>

// Else the trace could become descriptor 2, and get our messages.
static void occupy_closed_standard_fds(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close_fd_at(&fd);
}

// So that the other end of a pipe notices when the program closes it. Ours are all close-on-exec.
static void let_go_of_inherited_descriptors(void)
{
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    AUTO_FREE char *status = proc_read(getpid(), "status", NULL);
    dup2(null, STDIN_FILENO);
    dup2(null, STDOUT_FILENO);
    for (int fd = (int)proc_status_number(status, "FDSize"); fd > STDERR_FILENO; fd--) {
        if (fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
}

static struct recording *recording_with_reader(const struct setup *setup, struct target *target,
                                               struct error *error)
{
    struct recording *recording = recording_new(setup, target, error);
    if (!recording || recording_start_reader(recording, setup, error))
        return recording;
    recording_free(recording);
    return NULL;
}

// `has_new_image` tells that an exec is what made it fail.
static bool attach_once(struct supervisor *supervisor, pid_t pid, bool *has_new_image, struct error *error)
{
    const struct setup *setup = supervisor->setup;
    struct target target;
    struct error warning = {""}, ignored;
    char join_address[JOIN_ADDRESS_SIZE] = "";
    bool needs_library = options_need_library(&setup->options);
    if (!target_init(&target, pid, needs_library, error))
        return fail(error, "cannot attach to %d%s%s%s: %s", pid, *target.name ? " (" : "", target.name,
                    *target.name ? ")" : "", error->text);
    struct recording *recording = recording_with_reader(setup, &target, error);
    if (!recording)
        return false;
    bool listens =
        needs_library && joining_listen_for(&supervisor->joining, target_view(&target), join_address, error);
    bool attached =
        (listens || !setup->options.follow_forks) &&
        (!needs_library || hooking_attach(recording, setup, listens ? join_address : "", &warning, error)) &&
        recording_begin(recording, &setup->options, error);
    if (!attached)
        error_set(error, "cannot attach to %d (%s): %s", pid, target.name, error->text);
    if (!attached || !output_publish(&recording->output, error)) {
        *has_new_image = !target_is_alive(&target) && proc_live_thread(pid);
        hooking_detach(recording, &ignored);
        recording_free(recording);
        return false;
    }
    if (warning.text[0])
        say("in %d, %s", pid, warning.text);
    recording->state = RECORDING_ACTIVE;
    vector_push(&supervisor->recordings, recording);
    return true;
}

// `./server & memattach -p $!` may find the shell, or a wrapper, that is about to become the server.
static bool attach_to(struct supervisor *supervisor, pid_t pid, struct error *error)
{
    enum { MOST_EXECS = 4 };
    bool has_new_image = true;
    for (int execs = 0; execs <= MOST_EXECS && has_new_image; execs++) {
        has_new_image = false;
        if (attach_once(supervisor, pid, &has_new_image, error))
            return true;
    }
    return false;
}

static int attach(struct supervisor *supervisor)
{
    const struct options *options = &supervisor->setup->options;
    allow_many_descriptors();
    vector_for_each(pid, &options->pids) {
        struct error error;
        if (!attach_to(supervisor, *pid, &error)) {
            say("%s", error.text);
            supervisor->failed = true;
        }
    }
    vector_for_each(recording, &supervisor->recordings)
        summary_announce(*recording, options);
    supervisor_run(supervisor);
    return W_EXITCODE(supervisor->failed ? EXIT_OWN_FAILURE : 0, 0);
}

static bool start_program(struct supervisor *supervisor, struct launch *launch, struct error *error)
{
    const struct setup *setup = supervisor->setup;
    char join_address[JOIN_ADDRESS_SIZE] = "";
    bool needs_library = options_need_library(&setup->options);
    if ((needs_library && !joining_listen_for(&supervisor->joining, getpid(), join_address, error)) ||
        !launch_init(launch, setup, join_address, error))
        return false;
    // Only after the fork, since the program must keep its own limit.
    allow_many_descriptors();
    if (!group_signals_init(&supervisor->group, setup->helpers.reader, error))
        return false;
    // It is examined once the library in it asks to join.
    struct target target = {.pid = launch->pid, .memory = -1, .root = -1};
    snprintf(target.name, sizeof target.name, "%s", path_file_name(setup->options.command[0]));
    struct recording *recording = recording_with_reader(setup, &target, error);
    if (!recording)
        return false;
    vector_push(&supervisor->recordings, recording);
    recording->is_started_by_us = true;
    if (needs_library)
        return launch_go(launch, setup, error);
    if (!recording_begin(recording, &setup->options, error) || !launch_go(launch, setup, error))
        return false;
    // The program runs by now, and is left to.
    recording->state = RECORDING_ACTIVE;
    if (output_publish(&recording->output, error)) {
        summary_announce(recording, &setup->options);
    } else {
        say("%s", error->text);
        supervisor->failed = true;
        recording_finish(recording, END_DETACHED, 0);
    }
    return true;
}

static int run(struct supervisor *supervisor)
{
    struct launch launch = {.go = -1, .exit_status = EXIT_OWN_FAILURE};
    struct error error;
    bool started = start_program(supervisor, &launch, &error);
    launch_deinit(&launch);
    if (!started) {
        say("%s", error.text);
        return W_EXITCODE(launch.exit_status, 0);
    }
    let_go_of_inherited_descriptors();
    supervisor->program = launch.pid;
    supervisor_run(supervisor);
    return supervisor->program_status == 0 && supervisor->failed ? W_EXITCODE(EXIT_OWN_FAILURE, 0)
                                                                 : supervisor->program_status;
}

// Before any program is touched.
static bool can_work_here(const struct options *options, struct error *error)
{
    struct perf_event_attr attributes;
    return (!options->live || live_check(error)) &&
           (!(options->track & TRACK_FAULTS) || fault_events_probe(&attributes, error));
}

int main(int argc, char **argv)
{
    struct setup setup = {.symbol_lobby = -1};
    struct error error;
    int status = W_EXITCODE(EXIT_OWN_FAILURE, 0);
    out_of_memory_status = EXIT_OWN_FAILURE;
    occupy_closed_standard_fds();
    if (argc > 1 && text_equal(argv[1], "snapshot"))
        return snapshot_main(argc - 1, argv + 1);
    if (options_init(&setup.options, argc, argv, &error) && can_work_here(&setup.options, &error) &&
        helpers_init(&setup.helpers, &error)) {
        struct supervisor supervisor;
        console_init(setup.options.command != NULL);
        supervisor_init(&supervisor, &setup);
        if (supervisor_open_lobby(&supervisor, &setup.symbol_lobby, &error))
            status = setup.options.command ? run(&supervisor) : attach(&supervisor);
        else
            say("%s", error.text);
        supervisor_deinit(&supervisor);
    } else {
        say("%s", error.text);
    }
    helpers_deinit(&setup.helpers);
    options_deinit(&setup.options);
    signals_exit_like(status);
}
