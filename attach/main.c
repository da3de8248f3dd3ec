// The entry point of memattach attaches to programs or starts one, and hands them to the supervisor.
#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/freeze/snapshot.h"
#include "attach/record/attaching.h"
#include "attach/record/launch.h"
#include "attach/record/summary.h"
#include "attach/record/supervisor.h"
#include "attach/watch/watch.h"
#include "share/linux/fault_events.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>

// If descriptor 2 were closed, the trace could get that number and receive our messages.
static void occupy_closed_standard_fds(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close_fd_at(&fd);
}

// Closes the descriptors that the program has inherited too, so that the other end of a pipe notices when the
// program closes it. memattach's own descriptors are all close-on-exec.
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

static int attach(struct supervisor *supervisor)
{
    allow_many_descriptors();
    attach_all(&supervisor->set, &supervisor->listener);
    supervisor_run(supervisor);
    return W_EXITCODE(supervisor->set.failed ? EXIT_OWN_FAILURE : 0, 0);
}

static bool start_program(struct supervisor *supervisor, struct launch *launch, struct error *error)
{
    const struct setup *setup = supervisor->set.setup;
    char handshake_address[HANDSHAKE_ADDRESS_SIZE] = "";
    bool needs_library = options_need_library(&setup->options);
    if ((needs_library && !listener_open_for(&supervisor->listener, getpid(), FIRST_RECORDING_NUMBER,
                                             handshake_address, error)) ||
        !launch_init(launch, setup, handshake_address, error))
        return false;
    // The limit is raised only after the fork, because the program must keep its own.
    allow_many_descriptors();
    if (!supervisor_start_signal_probe(supervisor, error))
        return false;
    // The target is opened properly when the library in it starts its handshake.
    struct target target = {.pid = launch->pid, .memory = -1, .root = -1};
    snprintf(target.name, sizeof target.name, "%s", path_file_name(setup->options.command[0]));
    struct recording *recording = recording_new(setup, &target, error);
    if (!recording)
        return false;
    vector_push(&supervisor->set.recordings, recording);
    recording->is_started_by_us = true;
    if (!recording_start_reader(recording, setup, error))
        return false;
    if (needs_library)
        return launch_go(launch, setup, error);
    if (!recording_begin(recording, &setup->options, error) || !launch_go(launch, setup, error))
        return false;
    // The program is running by now, and a failure no longer stops it.
    recording->state = RECORDING_ACTIVE;
    if (output_publish(&recording->output, error)) {
        summary_announce(recording, &setup->options);
    } else {
        say("%s", error->text);
        supervisor->set.failed = true;
        recording_finish(recording, END_DETACHED, 0);
    }
    return true;
}

static int run(struct supervisor *supervisor)
{
    struct launch launch = {.go = -1, .exit_status = EXIT_OWN_FAILURE};
    struct error error;
    bool started = start_program(supervisor, &launch, &error);
    close_fd_at(&launch.go);
    if (!started) {
        say("%s", error.text);
        return W_EXITCODE(launch.exit_status, 0);
    }
    let_go_of_inherited_descriptors();
    supervisor->set.program = launch.pid;
    supervisor_run(supervisor);
    return supervisor->program_status == 0 && supervisor->set.failed ? W_EXITCODE(EXIT_OWN_FAILURE, 0)
                                                                     : supervisor->program_status;
}

// These checks come before any program is touched.
static bool can_work_here(const struct options *options, struct error *error)
{
    struct perf_event_attr attributes;
    return (!options->live || live_check(error)) &&
           (!(options->track & TRACK_FAULTS) || fault_events_probe(&attributes, error));
}

int main(int argc, char **argv)
{
    static struct setup setup;
    struct supervisor supervisor;
    struct error error;
    int status = W_EXITCODE(EXIT_OWN_FAILURE, 0);
    out_of_memory_status = EXIT_OWN_FAILURE;
    occupy_closed_standard_fds();
    if (argc > 1 && text_equal(argv[1], "snapshot"))
        return snapshot_main(argc - 1, argv + 1);
    if (!options_init(&setup.options, argc, argv, &error) || !can_work_here(&setup.options, &error) ||
        !helpers_init(&setup.helpers, &error)) {
        say("%s", error.text);
        return EXIT_OWN_FAILURE;
    }
    if (setup.options.is_watch)
        return watch_main(&setup);
    console_init(setup.options.command != NULL);
    if (supervisor_init(&supervisor, &setup, &error))
        status = setup.options.command ? run(&supervisor) : attach(&supervisor);
    else
        say("%s", error.text);
    supervisor_deinit(&supervisor);
    signals_exit_like(status);
}
