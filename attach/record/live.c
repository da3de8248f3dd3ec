#include "attach/record/live.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "share/protocol/live_host.h"
#include "share/util/files.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

// This is noted early, because under run memattach's own stdout is gone by the time the view starts.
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

static bool spawn_viewer(struct live *live, const char *trace, bool shares_terminal)
{
    _Static_assert((int)LIVE_HOST_FD == (int)READER_CONTROL_FD, "helper_spawn puts the socket there");
    AUTO_FREE char *path = memreport_path();
    AUTO_CLOSE int its = -1;
    struct error ignored;
    live->socket = -1;
    live->terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (live->terminal < 0 || tcgetattr(live->terminal, &live->modes) != 0 ||
        !helper_make_sockets(&live->socket, &its, &ignored))
        return false;
    struct helper_command command = {path, {path, "--follow", "--", trace}, &its,
                                     1,    POSIX_SPAWN_SETSIGMASK,          live->terminal};
    command.variable = shares_terminal ? LIVE_HOST_VARIABLE "=" LIVE_SHARED_TERMINAL : LIVE_HOST_VARIABLE "=";
    live->viewer = helper_spawn(&command, &ignored);
    return live->viewer != 0;
}

static void let_go_of_viewer(struct live *live)
{
    live->viewer = 0;
    close_fd_at(&live->terminal);
    close_fd_at(&live->socket);
    console_hold(false);
}

static void start_viewer(struct live *live, struct recording *recording, const struct options *options)
{
    bool shares_terminal = options->command && program_writes_to_terminal;
    live->was_started = recording->is_in_live_view = true;
    if (shares_terminal)
        console_say("the view hides what the program writes to this terminal; redirect that to keep it");
    console_hold(true);
    if (spawn_viewer(live, recording->output.path, shares_terminal))
        return;
    console_say("cannot start the live view: %s; recording goes on without it", strerror(errno));
    let_go_of_viewer(live);
}

bool live_update(struct live *live, const struct recording_set *set, bool is_stopping)
{
    // Under run the program may go on long after its recording, and should have its terminal back.
    if (!set->recordings.count && is_stopping)
        live_end(live);
    vector_for_each(recording, &set->recordings) {
        const char *path = (*recording)->output.path;
        if ((*recording)->state != RECORDING_ACTIVE || (*recording)->is_in_live_view)
            continue;
        // If the viewer's socket is full, the path is sent again on the next turn.
        if (!live->was_started)
            start_viewer(live, *recording, &set->setup->options);
        else if (live->viewer)
            (*recording)->is_in_live_view =
                send(live->socket, path, strlen(path), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
    }
    return !live->was_quit;
}

void live_note_exit(struct live *live, pid_t pid, int status)
{
    // This sequence leaves the alternate screen and shows the cursor, on every terminal that has either.
    static const char normal_screen[] = "\033[m\033[?1049l\033[?25h\033[?1l\033>";
    if (!live->viewer || pid != live->viewer)
        return;
    if (WIFSIGNALED(status) && tcgetpgrp(live->terminal) == getpgrp()) {
        tcsetattr(live->terminal, TCSANOW, &live->modes);
        write_fully(live->terminal, normal_screen, sizeof normal_screen - 1);
    }
    // Ctrl-C may reach the viewer before it has begun to ignore SIGINT.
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
