#include "attach/record/live.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/record/supervisor.h"
#include "share/protocol/live_host.h"
#include "share/util/files.h"
#include "share/util/text.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

// Under run, ours are gone by the time the view starts.
static bool program_writes_to_terminal;

static char *memreport_path(void)
{
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    return must_asprintf("%s/memreport", self ? dirname(self) : BINDIR);
}

bool live_check(struct error *error)
{
    AUTO_CLOSE int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    AUTO_FREE char *memreport = memreport_path();
    program_writes_to_terminal = isatty(STDOUT_FILENO) || isatty(STDERR_FILENO);
    if (terminal < 0)
        return fail(error, "--live needs a terminal; over ssh use -t, or leave it out");
    if (tcgetpgrp(terminal) != getpgrp())
        return fail(error,
                    "--live needs the terminal, but this is a background job; run it in the foreground");
    return access(memreport, X_OK) == 0 ||
           fail(error, "--live needs %s: %s; install memattach again", memreport, strerror(errno));
}

// Returns an errno.
static int spawn_viewer(struct live *live, int socket, char *trace, bool shares_terminal)
{
    AUTO_FREE char *path = memreport_path();
    char *arguments[] = {path, "--follow", "--", trace, NULL};
    VECTOR(char *) environment = {0};
    vector_push(&environment,
                shares_terminal ? LIVE_HOST_VARIABLE "=" LIVE_SHARED_TERMINAL : LIVE_HOST_VARIABLE "=");
    for (char **entry = environ; *entry; entry++)
        vector_push(&environment, *entry);
    vector_push(&environment, NULL);

    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, live->terminal, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, live->terminal, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, socket, LIVE_HOST_FD);
    int failure = posix_spawn(&live->viewer, path, &actions, &attributes, arguments, environment.items);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    vector_deinit(&environment);
    return failure;
}

static void let_go_of_viewer(struct live *live)
{
    live->viewer = 0;
    close_fd_at(&live->terminal);
    close_fd_at(&live->socket);
    id_map_deinit(&live->shown_pids);
    console_hold(false);
}

static void start_viewer(struct live *live, const struct recording *recording, const struct options *options)
{
    int ends[2] = {-1, -1};
    bool shares_terminal = options->command && program_writes_to_terminal;
    live->was_started = true;
    if (shares_terminal)
        console_say("the view hides what the program writes to this terminal; redirect that to keep it");
    console_hold(true);
    bool is_ready = (live->terminal = open("/dev/tty", O_RDWR | O_CLOEXEC)) >= 0 &&
                    tcgetattr(live->terminal, &live->modes) == 0 &&
                    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0;
    int failure = is_ready ? spawn_viewer(live, ends[1], recording->output.path, shares_terminal) : errno;
    live->socket = ends[0];
    close_fd_at(&ends[1]);
    if (!failure)
        return;
    let_go_of_viewer(live);
    console_say("cannot start the live view: %s; recording goes on without it", strerror(failure));
}

static void show_recording(struct live *live, const struct recording *recording,
                           const struct options *options)
{
    const char *path = recording->output.path;
    if (!live->was_started)
        start_viewer(live, recording, options);
    else if (id_map_find(&live->shown_pids, (uint64_t)recording->target.pid) != ID_NONE ||
             send(live->socket, path, strlen(path), MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        return; // a full socket is tried again on the next turn
    if (live->viewer)
        id_map_intern(&live->shown_pids, (uint64_t)recording->target.pid, 0);
}

bool live_update(struct live *live, const struct supervisor *supervisor)
{
    // Under run the program may go on long after its recording, and should have its terminal back.
    if (!supervisor->recordings.count && supervisor->stopping)
        live_end(live);
    vector_for_each(recording, &supervisor->recordings) {
        if ((*recording)->state == RECORDING_ACTIVE && (live->viewer || !live->was_started))
            show_recording(live, *recording, &supervisor->setup->options);
    }
    return !live->was_quit;
}

void live_note_exit(struct live *live, pid_t pid, int status)
{
    // Leaves the alternate screen and shows the cursor, on every terminal that has either.
    static const char normal_screen[] = "\033[m\033[?1049l\033[?25h\033[?1l\033>";
    if (!live->viewer || pid != live->viewer)
        return;
    if (WIFSIGNALED(status) && tcgetpgrp(live->terminal) == getpgrp()) {
        tcsetattr(live->terminal, TCSANOW, &live->modes);
        write_fully(live->terminal, normal_screen, sizeof normal_screen - 1);
    }
    // Ctrl-C may reach the viewer before it has begun to ignore that.
    bool has_failed = status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGINT);
    bool was_wanted = live->socket >= 0;
    live->was_quit = status == 0;
    let_go_of_viewer(live);
    if (has_failed && was_wanted)
        console_say("the live view has failed; recording goes on without it");
}

void live_end(struct live *live)
{
    int status = 0;
    if (!live->viewer)
        return;
    close_fd_at(&live->socket);
    signals_wake_child(live->viewer);
    TEMP_FAILURE_RETRY(waitpid(live->viewer, &status, 0));
    live_note_exit(live, live->viewer, status);
}
