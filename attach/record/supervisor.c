#include "attach/record/supervisor.h"

#include "attach/base/console.h"
#include "attach/base/signals.h"
#include "attach/process/exit_reports.h"
#include "attach/ptrace/tracee.h"
#include "attach/record/handshake_queue.h"
#include "attach/record/headroom.h"
#include "attach/record/hooking.h"
#include "attach/record/leak_scan.h"
#include "attach/record/program_watch.h"
#include "attach/record/summary.h"
#include "share/util/units.h"

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
    TICK_MS = 50,
    // A watch may rest this long, or with many recordings the second time.
    CALM_TICK_MS = 100,
    CROWDED_TICK_MS = 250,
    STATUS_EVERY_US = 250000,
    // The hooks are removed once the reader has stopped taking events, or after this long.
    CUT_TIMEOUT_US = 1000000,
    TIDY_EVERY_US = 500000,
};

static bool start_symbol_worker(struct supervisor *supervisor, struct setup *setup, struct error *error)
{
    const char *reader = setup->helpers.reader;
    AUTO_CLOSE int workers_end = -1;
    supervisor->symbol_worker_us = monotonic_us();
    if (!helper_make_sockets(&setup->symbol_socket, &workers_end, error))
        return false;
    if (!options_record_many(&setup->options))
        return true;
    supervisor->symbol_worker = helper_spawn(
        &(struct helper_command){reader, {reader, "shared-symbols"}, &workers_end, 1, POSIX_SPAWN_SETPGROUP},
        error);
    return supervisor->symbol_worker != 0;
}

bool supervisor_init(struct supervisor *supervisor, struct setup *setup, struct error *error)
{
    *supervisor = (struct supervisor){{setup},
                                      {.name = random_id(), .secret = random_id(), .proof = random_id()},
                                      .probe_socket = -1,
                                      .signals = signals_init(setup->options.command != NULL)};
    supervisor->exit_reports = setup->options.is_watch ? exit_reports_open() : -1;
    oom_watch_update(&supervisor->oom);
    return start_symbol_worker(supervisor, setup, error);
}

void supervisor_keep_symbol_worker(struct supervisor *supervisor, struct setup *setup)
{
    enum { REST_US = 10000000 };
    struct error ignored;
    int old = setup->symbol_socket;
    if (supervisor->symbol_worker || monotonic_us() - supervisor->symbol_worker_us < REST_US)
        return;
    start_symbol_worker(supervisor, setup, &ignored);
    if (setup->symbol_socket != old)
        close(old);
}

void supervisor_deinit(struct supervisor *supervisor)
{
    handshake_queue_close(&supervisor->set, &supervisor->listener);
    vector_for_each(recording, &supervisor->set.recordings)
        recording_free(*recording);
    vector_deinit(&supervisor->set.recordings);
    id_map_deinit(&supervisor->set.known_pids);
    close_fd_at(&supervisor->probe_socket);
    close_fd_at(&supervisor->signals);
    exit_reports_close(&supervisor->exit_reports);
    if (supervisor->symbol_worker && kill(supervisor->symbol_worker, SIGKILL) == 0)
        waitpid(supervisor->symbol_worker, NULL, 0);
}

// The probe has another name, so that a kill of every "memattach" is not taken for a signal to the group.
bool supervisor_start_signal_probe(struct supervisor *supervisor, struct error *error)
{
    AUTO_CLOSE int its = -1;
    struct helper_command command = {
        supervisor->set.setup->helpers.reader, {"signal-witness", "signal-probe"}, &its, 1};
    if (helper_make_sockets(&supervisor->probe_socket, &its, error))
        supervisor->signal_probe = helper_spawn(&command, error);
    return supervisor->signal_probe != 0;
}

// This must be called exactly once for each signal that memattach gets.
static bool probe_got_signal(const struct supervisor *supervisor, int number)
{
    enum { WAKE_EVERY_MS = 10 };
    bool answer = false;
    if (!supervisor->signal_probe ||
        send(supervisor->probe_socket, &number, sizeof number, MSG_NOSIGNAL) != sizeof number)
        return false;
    while (poll(&(struct pollfd){supervisor->probe_socket, POLLIN}, 1, WAKE_EVERY_MS) == 0)
        signals_wake_child(supervisor->signal_probe);
    return recv(supervisor->probe_socket, &answer, sizeof answer, 0) == sizeof answer && answer;
}

// Returns the first recording whose program waits for its scan, or NULL.
static struct recording *find_exiting(const struct supervisor *supervisor)
{
    vector_for_each(recording, &supervisor->set.recordings) {
        if ((*recording)->exiting_threads.count)
            return *recording;
    }
    return NULL;
}

void supervisor_stop(struct supervisor *supervisor, enum end_reason reason)
{
    if (supervisor->note_stop && !supervisor->stopping)
        supervisor->note_stop(supervisor->context);
    supervisor->stopping = true;
    vector_for_each(recording, &supervisor->set.recordings)
        program_watch_end(&supervisor->set, &supervisor->oom, *recording);
    handshake_queue_close(&supervisor->set, &supervisor->listener);
    vector_for_each(recording, &supervisor->set.recordings) {
        leak_scan_run(&supervisor->set, &supervisor->listener, *recording);
        recording_finish(*recording, reason, 0);
        recording_send_finish(*recording, false);
    }
}

static void note_program_end(struct supervisor *supervisor, int status)
{
    struct recording *recording = recording_set_numbered(&supervisor->set, FIRST_RECORDING_NUMBER);
    supervisor->set.program = 0;
    supervisor->program_status = supervisor->set.is_refused ? 0 : status;
    if (recording && recording->state == RECORDING_WAITING && !recording->is_in_handshake) {
        console_say("%s ended before the tracking library started in it; nothing was recorded",
                    recording->target.name);
        supervisor->set.failed = true;
    }
    if (recording)
        program_watch_note_end(&supervisor->oom, recording, status);
}

// /proc tells of the program's children only until it is reaped. Returns 0 if no child has news.
static pid_t reap_child(struct supervisor *supervisor, int *status)
{
    siginfo_t news = {0};
    if (waitid(P_ALL, 0, &news, WEXITED | __WALL | WNOHANG | WNOWAIT) != 0 || !news.si_pid)
        return 0;
    struct recording *first = recording_set_numbered(&supervisor->set, FIRST_RECORDING_NUMBER);
    if (first && news.si_pid == supervisor->set.program)
        program_watch_children(&supervisor->set, first, true);
    return waitpid(news.si_pid, status, __WALL | WNOHANG);
}

static void reap_children(struct supervisor *supervisor)
{
    int status;
    for (pid_t pid; (pid = reap_child(supervisor, &status)) > 0;) {
        if (WIFSTOPPED(status))
            tracee_reap(pid, status);
        else if (pid == supervisor->set.program)
            note_program_end(supervisor, status);
        else if (pid == supervisor->symbol_worker)
            supervisor->symbol_worker = 0;
        else if (supervisor->note_exit)
            supervisor->note_exit(supervisor->context, pid, status);
        else
            live_note_exit(&supervisor->live, pid, status);
        vector_for_each(recording, &supervisor->set.recordings) {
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
            probe_got_signal(supervisor, number) && getpgid(supervisor->set.program) == getpgrp();
        // A signal from the program itself or from the terminal is not forwarded either. The exception is
        // SIGHUP when memattach leads the session, because only the leader gets it.
        has_arrived |= (pid_t)info.ssi_pid == supervisor->set.program ||
                       (info.ssi_code > 0 && !(number == SIGHUP && getsid(0) == getpid()));
        if (supervisor->set.program && !has_arrived)
            kill(supervisor->set.program, number);
        else if (!supervisor->set.program && signals_is_cancelling(number))
            supervisor_stop(supervisor, END_DETACHED);
    }
}

static void take_exit_reports(struct supervisor *supervisor)
{
    int status;
    for (pid_t pid; exit_reports_next(supervisor->exit_reports, &pid, &status);) {
        vector_for_each(recording, &supervisor->set.recordings) {
            if ((*recording)->target.pid == pid) {
                (*recording)->ending.has_report = true;
                (*recording)->ending.reported_status = status;
            }
        }
    }
}

// Each recording has two entries at the start of the list.
static void watch_recordings(const struct supervisor *supervisor, bool takes_statuses, poll_list *watched,
                             int *timeout_ms)
{
    vector_for_each(each, &supervisor->set.recordings) {
        const struct recording *recording = *each;
        // A handshake reads its reader's answer itself.
        bool is_active = recording->state == RECORDING_ACTIVE && !recording->is_in_handshake;
        bool is_heard = is_active ? takes_statuses : !recording->is_in_handshake;
        vector_push(watched, (struct pollfd){is_heard ? recording->control : -1, POLLIN});
        // Older kernels forget a process's status when its parent reaps it, so its end must be seen at once.
        bool may_end =
            is_active || (recording_is_ahead_of_reader(recording) && !recording->early_end.is_over);
        vector_push(watched, (struct pollfd){may_end ? recording->ending.pidfd : -1, POLLIN});
        if (!is_active || recording->has_memory_limit)
            *timeout_ms = MINIMUM(*timeout_ms, TICK_MS);
        if (recording->exiting_threads.count || program_watch_is_urgent(recording))
            *timeout_ms = MINIMUM(*timeout_ms, !recording->exiting_threads.count);
    }
}

static int longest_rest_ms(const struct recording_set *set)
{
    if (set->has_work)
        return 0;
    if (!recording_set_is_watch(set) || set->handshakes.count)
        return TICK_MS;
    return set->recordings.count <= FEW_RECORDINGS ? CALM_TICK_MS : CROWDED_TICK_MS;
}

static void wait_for_events(struct supervisor *supervisor)
{
    AUTO_FREE poll_list watched = {0};
    int timeout_ms = longest_rest_ms(&supervisor->set);
    bool takes_statuses =
        supervisor->set.recordings.count <= FEW_RECORDINGS || monotonic_us() >= supervisor->next_statuses_us;
    watch_recordings(supervisor, takes_statuses, &watched, &timeout_ms);
    handshake_queue_watch(&supervisor->set, &supervisor->listener, &watched);
    vector_push(&watched, (struct pollfd){supervisor->signals, POLLIN});
    poll(watched.items, watched.count, timeout_ms);
    if (takes_statuses)
        supervisor->next_statuses_us = monotonic_us() + STATUS_EVERY_US;
    for (size_t i = 0; i < supervisor->set.recordings.count; i++) {
        struct recording *recording = supervisor->set.recordings.items[i];
        if (watched.items[2 * i].revents)
            recording_receive(recording);
        if (watched.items[2 * i + 1].revents || program_watch_is_urgent(recording))
            recording->next_watch_us = 0;
    }
    handshake_queue_serve(&supervisor->set, &supervisor->listener);
    // Only one program is scanned on each turn, because others may keep arriving during the scans.
    struct recording *exiting = find_exiting(supervisor);
    if (exiting)
        leak_scan_run(&supervisor->set, &supervisor->listener, exiting);
    reap_children(supervisor);
    take_exit_reports(supervisor);
    take_signals(supervisor);
}

// Returns true once nothing is left to do for the recording.
static bool advance(struct supervisor *supervisor, struct recording *recording, uint64_t now)
{
    const struct options *options = &supervisor->set.setup->options;
    struct error error;
    // A pidfd tells of an end at once, so with many recordings only an unannounced exec is seen later.
    if (now >= recording->next_watch_us) {
        size_t ticks = recording->ending.pidfd < 0 ? 1
                                                   : (1 + supervisor->set.recordings.count / FEW_RECORDINGS) *
                                                         recording_slowdown(options, 5);
        recording->next_watch_us = now + ticks * TICK_MS * 1000;
        recording->ending.awaits_report = supervisor->exit_reports >= 0;
        program_watch(&supervisor->set, &supervisor->listener, &supervisor->oom, recording);
    }
    if (!recording->is_in_handshake) {
        recording_watch_limits(recording, options);
        recording_tell_missed(recording, options);
        if (recording->state == RECORDING_ACTIVE &&
            rehook_watch(&recording->rehook, &recording->target, recording->interface, options,
                         recording_slowdown(options, 30)))
            control_send_text(recording->control, CONTROL_NOTE, LOST_HOOK_NOTE);
    }
    if (recording->state != RECORDING_FINISHING || recording->is_in_handshake)
        return false;
    handshake_queue_remind(&supervisor->set, &supervisor->listener);
    recording_send_finish(recording, true);
    signals_wake_child(recording->reader);
    signals_wake_child(supervisor->symbol_worker);
    if (recording_awaits_freeing(recording))
        return false;
    if ((recording->reader_stopped || monotonic_us() - recording->finish_asked_us > CUT_TIMEOUT_US) &&
        !hooking_detach(recording, &error)) {
        console_say("cannot take the hooks out of %d: %s. They are idle, and the next attach removes them",
                    recording->target.pid, error.text);
        supervisor->set.failed = true;
    }
    // Waiting for the reader to exit would hold up the others.
    if ((!recording->reader_finished && recording->control >= 0) || recording->reader)
        return false;
    missed_read(&recording->missed, recording->shared_memory);
    if (recording_set_is_watch(&supervisor->set))
        supervisor->set.watcher.note_end(supervisor->set.watcher.context, recording);
    else if (recording->output.fd < 0 && !summary_print(recording, options))
        supervisor->set.failed = true;
    return true;
}

static void advance_all(struct supervisor *supervisor, uint64_t now)
{
    for (size_t i = 0; i < supervisor->set.recordings.count;) {
        struct recording *recording = supervisor->set.recordings.items[i];
        if (advance(supervisor, recording, now)) {
            vector_remove(&supervisor->set.recordings, i);
            recording_free(recording);
        } else {
            i++;
        }
    }
}

void supervisor_turn(struct supervisor *supervisor)
{
    struct recording_set *set = &supervisor->set;
    const struct options *options = &set->setup->options;
    if (!supervisor->start_us)
        supervisor->start_us = supervisor->shown_us = supervisor->tidied_us = monotonic_us();
    wait_for_events(supervisor);
    oom_watch_update(&supervisor->oom);
    uint64_t now = monotonic_us(), elapsed_us = now - supervisor->start_us;
    if (options->duration_us && !supervisor->stopping && elapsed_us >= options->duration_us)
        supervisor_stop(supervisor, END_DURATION);
    if (options->live && !live_update(&supervisor->live, set, supervisor->stopping) && !supervisor->stopping)
        supervisor_stop(supervisor, END_DETACHED);
    advance_all(supervisor, now);
    if (now - supervisor->tidied_us >= TIDY_EVERY_US) {
        handshake_queue_tidy(set, &supervisor->listener);
        program_watch_forget_pids(set);
        supervisor->tidied_us = now;
    }
    if (!supervisor->stopping && !options->is_watch && now - supervisor->shown_us >= STATUS_EVERY_US) {
        summary_show_status(set, elapsed_us);
        supervisor->shown_us = now;
    }
}

void supervisor_run(struct supervisor *supervisor)
{
    const struct recording_set *set = &supervisor->set;
    while (set->recordings.count || set->handshakes.count || set->program)
        supervisor_turn(supervisor);
    live_end(&supervisor->live);
    console_clear_status();
}
