#include "attach/freeze/snapshot_reader.h"

#include "attach/base/console.h"
#include "attach/base/reader_process.h"
#include "attach/base/signals.h"
#include "share/util/units.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { TICK_MS = 10, SHOW_EVERY_US = 100000 };

struct progress {
    bool is_wanted, is_shown;
    uint64_t start_us, shown_us;
    struct snapshot_reply last;
};

// It has our signals blocked, and so leaves Ctrl-C to us.
static pid_t start_reader(const struct snapshot_job *job, int *control, struct error *error)
{
    AUTO_CLOSE int its = -1;
    if (!reader_make_sockets(control, &its, error))
        return 0;
    int fds[2 + FROZEN_FD_COUNT] = {its, job->trace};
    memcpy(fds + 2, job->fds, job->fd_count * sizeof *fds);
    return reader_spawn(&(struct reader_command){job->reader, "snapshot", fds, 2 + job->fd_count}, error);
}

static void show_progress(struct progress *progress)
{
    uint64_t now = monotonic_us();
    if (!progress->is_wanted || now - progress->shown_us < SHOW_EVERY_US ||
        tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    fprintf(stderr, "\r%s   %s read   %s\033[K", progress->last.text,
            human_bytes(progress->last.read_bytes).text, human_duration(now - progress->start_us).text);
    progress->is_shown = true;
    progress->shown_us = now;
}

static void end_progress(struct progress *progress)
{
    fputs(progress->is_shown ? "\r\033[K" : "", stderr);
    progress->is_wanted = progress->is_shown = false;
}

static bool is_cancelled(int signals)
{
    struct signalfd_siginfo info;
    bool cancelled = false;
    while (read(signals, &info, sizeof info) == sizeof info)
        cancelled |= signals_is_cancelling((int)info.ssi_signo);
    return cancelled;
}

static void take_news(const struct snapshot_job *job, int control, const struct snapshot_reply *news,
                      struct progress *progress)
{
    struct error leftover;
    if (news->kind == SNAPSHOT_PROGRESS) {
        progress->last = *news;
        return;
    }
    end_progress(progress);
    if (news->kind == SNAPSHOT_NOTE)
        say("%s", news->text);
    else if (news->kind == SNAPSHOT_MAY_PRINT)
        send_with_fds(control, "", 1, NULL, 0);
    else if (job->freeze && !freeze_deinit(job->freeze, &leftover))
        say("%s", leftover.text);
}

static bool await_reply(const struct snapshot_job *job, int control, struct progress *progress,
                        struct snapshot_reply *reply, struct error *error)
{
    for (reply->kind = SNAPSHOT_PROGRESS; reply->kind < SNAPSHOT_RETRY;) {
        struct pollfd watched[] = {{control, POLLIN}, {job->signals, POLLIN}};
        poll(watched, LENGTH(watched), TICK_MS);
        if (is_cancelled(job->signals))
            return fail(error, "cancelled");
        if (job->freeze)
            freeze_keep_watch(job->freeze);
        if (watched[0].revents && recv(control, reply, sizeof *reply, 0) != sizeof *reply)
            return fail(error,
                        "the reader was killed, perhaps for lack of memory; it needs about 50 bytes a block");
        if (watched[0].revents)
            take_news(job, control, reply, progress);
        show_progress(progress);
    }
    return reply->kind != SNAPSHOT_FAILED || fail(error, "%s", reply->text);
}

bool snapshot_run_reader(const struct snapshot_job *job, struct snapshot_reply *reply, struct error *error)
{
    struct progress progress = {console_can_redraw(), false, monotonic_us(), monotonic_us()};
    AUTO_CLOSE int control = -1;
    pid_t reader = start_reader(job, &control, error);
    if (!reader)
        return false;
    send_with_fds(control, &job->request, sizeof job->request, NULL, 0);
    bool replied = await_reply(job, control, &progress, reply, error);
    end_progress(&progress);
    if (!replied && reply->kind != SNAPSHOT_FAILED)
        kill(reader, SIGKILL);
    waitpid(reader, NULL, 0);
    return replied;
}
