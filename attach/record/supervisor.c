#include "attach/record/supervisor.h"

#include "attach/base/console.h"
#include "attach/base/reader_process.h"
#include "attach/base/signals.h"
#include "attach/ptrace/tracee.h"
#include "attach/record/admission.h"
#include "attach/record/hooking.h"
#include "attach/record/leak_scan.h"
#include "attach/record/summary.h"
#include "share/util/units.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

enum {
    TICK_MS = 50,
    STATUS_EVERY_US = 250000,
    // The hooks come out after the reader has made its cut, or has had this long to.
    CUT_PATIENCE_US = 1000000,
    // A parent may end before its child has asked to be followed.
    LINGER_US = 250000,
    // After an exec that we agreed to follow, the loader may still ignore the library.
    JOIN_PATIENCE_US = 10000000,
};

void supervisor_init(struct supervisor *supervisor, const struct setup *setup)
{
    *supervisor = (struct supervisor){setup, .signals = signals_init(setup->options.command != NULL)};
    joining_init(&supervisor->joining);
    supervisor->group.socket = -1;
}

void supervisor_deinit(struct supervisor *supervisor)
{
    vector_for_each(recording, &supervisor->recordings)
        recording_free(*recording);
    vector_deinit(&supervisor->recordings);
    joining_deinit(&supervisor->joining);
    group_signals_deinit(&supervisor->group);
    close_fd_at(&supervisor->signals);
    if (supervisor->symbol_worker && kill(supervisor->symbol_worker, SIGKILL) == 0)
        waitpid(supervisor->symbol_worker, NULL, 0);
}

bool supervisor_open_lobby(struct supervisor *supervisor, int *lobby, struct error *error)
{
    const struct setup *setup = supervisor->setup;
    AUTO_CLOSE int workers_end = -1;
    if (!reader_make_sockets(lobby, &workers_end, error))
        return false;
    if (!options_record_many(&setup->options))
        return true;
    supervisor->symbol_worker = reader_spawn(
        &(struct reader_command){setup->helpers.reader, "shared-symbols", &workers_end, 1, true}, error);
    return supervisor->symbol_worker != 0;
}

struct recording *supervisor_find(const struct supervisor *supervisor, pid_t pid)
{
    vector_for_each(recording, &supervisor->recordings) {
        if ((*recording)->target.pid == pid)
            return *recording;
    }
    return NULL;
}

static void serve_applicants(void *supervisor)
{
    admission_serve(supervisor);
}

static void find_leaks(struct supervisor *supervisor, struct recording *recording)
{
    struct error error;
    if (supervisor->setup->options.find_leaks && recording->state == RECORDING_ACTIVE &&
        !recording->was_scanned) {
        recording->was_scanned = true;
        if (!leak_scan_run(recording, supervisor->setup, (struct errand){serve_applicants, supervisor},
                           &error)) {
            console_say("cannot look for lost blocks in %d: %s", recording->target.pid, error.text);
            supervisor->failed = true;
        }
    }
    recording_let_exit(recording);
}

// The first that waits for its scan, or NULL.
static struct recording *find_exiting(const struct supervisor *supervisor)
{
    vector_for_each(recording, &supervisor->recordings) {
        if ((*recording)->exiting_threads.count)
            return *recording;
    }
    return NULL;
}

static void stop_all(struct supervisor *supervisor, enum end_reason reason)
{
    supervisor->stopping = true;
    joining_deinit(&supervisor->joining);
    vector_for_each(recording, &supervisor->recordings) {
        find_leaks(supervisor, *recording);
        recording_finish(*recording, reason, 0);
    }
}

static void note_program_end(struct supervisor *supervisor, int status)
{
    struct recording *recording = supervisor_find(supervisor, supervisor->program);
    supervisor->program = 0;
    supervisor->program_status = supervisor->is_refused ? 0 : status;
    if (recording && recording->state == RECORDING_WAITING) {
        console_say("%s ended before the tracking library started in it; nothing was recorded",
                    recording->target.name);
        supervisor->failed = true;
    }
    if (recording && recording->new_image_us)
        recording_finish(recording, END_EXEC, 0);
    else if (recording && WIFSIGNALED(status))
        recording_finish(recording, END_SIGNALLED, (uint32_t)WTERMSIG(status));
    else if (recording)
        recording_finish(recording, END_EXITED, (uint32_t)WEXITSTATUS(status) + 1);
}

static void reap_children(struct supervisor *supervisor)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, __WALL | WNOHANG)) > 0;) {
        if (WIFSTOPPED(status))
            tracee_reap(pid, status);
        else if (pid == supervisor->program)
            note_program_end(supervisor, status);
        else if (pid == supervisor->symbol_worker)
            supervisor->symbol_worker = 0;
        else
            live_note_exit(&supervisor->live, pid, status);
        vector_for_each(recording, &supervisor->recordings) {
            if ((*recording)->reader == pid)
                (*recording)->reader = 0;
        }
    }
}

static void take_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    while (read(supervisor->signals, &info, sizeof info) == sizeof info) {
        int number = (int)info.ssi_signo;
        if (number == SIGCHLD)
            continue;
        bool has_arrived =
            group_signals_had(&supervisor->group, number) && getpgid(supervisor->program) == getpgrp();
        // Nor is the program sent what it sent, or what the terminal did; but a session's leader gets SIGHUP
        // alone.
        has_arrived |= (pid_t)info.ssi_pid == supervisor->program ||
                       (info.ssi_code > 0 && !(number == SIGHUP && getsid(0) == getpid()));
        if (supervisor->program && !has_arrived)
            kill(supervisor->program, number);
        else if (!supervisor->program && signals_is_cancelling(number))
            stop_all(supervisor, END_DETACHED);
    }
}

static void wait_for_news(struct supervisor *supervisor)
{
    VECTOR(struct pollfd) watched = {0};
    vector_for_each(recording, &supervisor->recordings)
        vector_push(&watched, (struct pollfd){(*recording)->control, POLLIN});
    vector_for_each(listener, &supervisor->joining.listeners)
        vector_push(&watched, (struct pollfd){listener->fd, POLLIN});
    vector_for_each(caller, &supervisor->joining.callers)
        vector_push(&watched, (struct pollfd){*caller, POLLIN});
    vector_push(&watched, (struct pollfd){supervisor->signals, POLLIN});
    poll(watched.items, watched.count, find_exiting(supervisor) ? 0 : TICK_MS);
    for (size_t i = 0; i < supervisor->recordings.count; i++) {
        if (watched.items[i].revents)
            recording_receive(supervisor->recordings.items[i]);
    }
    vector_deinit(&watched);
    admission_serve(supervisor);
    // One on each turn, since others may come for as long as the scans take.
    struct recording *exiting = find_exiting(supervisor);
    if (exiting)
        find_leaks(supervisor, exiting);
    reap_children(supervisor);
    take_signals(supervisor);
}

static void watch_program(const struct supervisor *supervisor, struct recording *recording)
{
    if (recording->state != RECORDING_ACTIVE || target_is_alive(&recording->target))
        return;
    bool has_new_image = proc_live_thread(recording->target.pid) != 0;
    if (has_new_image && !recording->new_image_us)
        recording->new_image_us = monotonic_us();
    if (recording->new_image_us && (!recording->expects_exec || !has_new_image ||
                                    monotonic_us() - recording->new_image_us > JOIN_PATIENCE_US))
        recording_finish(recording, END_EXEC, 0);
    // Of our own child, waitpid will say how it ended.
    else if (!has_new_image && recording->target.pid != supervisor->program)
        recording_finish(recording, END_EXITED, 0);
}

// True once nothing is left to do for it.
static bool advance(struct supervisor *supervisor, struct recording *recording)
{
    struct error error;
    watch_program(supervisor, recording);
    recording_watch_limits(recording, &supervisor->setup->options);
    if (recording->state != RECORDING_FINISHING)
        return false;
    signals_wake_child(recording->reader);
    signals_wake_child(supervisor->symbol_worker);
    if (recording_awaits_freeing(recording))
        return false;
    if ((recording->reader_stopped || monotonic_us() - recording->finish_asked_us > CUT_PATIENCE_US) &&
        !hooking_detach(recording, &error)) {
        console_say("cannot take the hooks out of %d: %s. They are idle, and the next attach removes them",
                    recording->target.pid, error.text);
        supervisor->failed = true;
    }
    if (!recording->reader_finished && recording->control >= 0)
        return false;
    if (recording->output.fd < 0 && !summary_print(recording, &supervisor->setup->options))
        supervisor->failed = true;
    return true;
}

static void advance_all(struct supervisor *supervisor)
{
    size_t kept = 0;
    for (size_t i = 0; i < supervisor->recordings.count; i++) {
        struct recording *recording = supervisor->recordings.items[i];
        if (advance(supervisor, recording))
            recording_free(recording);
        else
            supervisor->recordings.items[kept++] = recording;
    }
    supervisor->recordings.count = kept;
}

static void show_status(const struct supervisor *supervisor, uint64_t now)
{
    uint64_t live_bytes = 0, allocations_per_s = 0;
    vector_for_each(recording, &supervisor->recordings) {
        live_bytes += (*recording)->totals.live_bytes;
        allocations_per_s += (*recording)->allocations_per_s;
    }
    if (supervisor->recordings.count && !supervisor->stopping)
        summary_show_status(&supervisor->setup->options, now - supervisor->start_us, live_bytes,
                            allocations_per_s, supervisor->recordings.count);
}

void supervisor_run(struct supervisor *supervisor)
{
    const struct options *options = &supervisor->setup->options;
    uint64_t now = monotonic_us(), shown_us = now, linger_until = 0;
    supervisor->start_us = now;
    while (supervisor->recordings.count || supervisor->program || now < linger_until) {
        wait_for_news(supervisor);
        now = monotonic_us();
        if (options->duration_us && !supervisor->stopping &&
            now - supervisor->start_us >= options->duration_us)
            stop_all(supervisor, END_DURATION);
        if (options->live && !live_update(&supervisor->live, supervisor) && !supervisor->stopping)
            stop_all(supervisor, END_DETACHED);
        if (supervisor->recordings.count)
            linger_until = options->follow_forks && !supervisor->stopping ? now + LINGER_US : 0;
        advance_all(supervisor);
        if (now - shown_us >= STATUS_EVERY_US) {
            show_status(supervisor, now);
            shown_us = now;
        }
    }
    live_end(&supervisor->live);
    console_clear_status();
}
