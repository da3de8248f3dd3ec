#include "attach/record/leak_scan.h"

#include "attach/base/console.h"
#include "attach/freeze/freeze.h"
#include "attach/record/handshake_queue.h"

struct leak_scan {
    struct recording_set *set;
    struct listener *listener;
    struct recording *recording;
    struct freeze freeze;
};

static void tick(void *context)
{
    struct leak_scan *scan = context;
    freeze_tick(&scan->freeze);
    handshake_queue_serve(scan->set, scan->listener);
}

static bool ask_reader(struct leak_scan *scan, enum control_kind kind, size_t fd_count, struct error *error)
{
    return recording_ask(scan->recording,
                         &(struct control_message){kind, .detail = scan->set->setup->options.find_leaks},
                         scan->freeze.fds, fd_count, tick, scan, error);
}

static const char *sought(const struct options *options)
{
    return options->find_leaks ? "lost blocks" : "holders";
}

static bool make_cut(void *scan, struct error *error)
{
    return ask_reader(scan, CONTROL_SCAN_CUT, 0, error);
}

static bool scan_program(struct leak_scan *scan, struct error *error)
{
    // The scan of a larger program takes long enough to be announced.
    enum { NOTABLE_RSS = 256 << 20 };
    const struct options *options = &scan->set->setup->options;
    const struct target *target = &scan->recording->target;
    // A program that is about to end gains nothing from a copy.
    struct freeze_request request = {
        options->scan_paused || scan->recording->exiting_threads.count ? FREEZE_BY_PAUSE : FREEZE_BY_COPY,
        options->force, options->find_leaks ? "--find-leaks=paused" : "--holders=paused", make_cut, scan};
    struct error leftover;
    if (!target_is_alive(target))
        return fail(error, "it has ended, or called exec");
    if (scan->recording->totals.rss > NOTABLE_RSS)
        console_say("looking for %s in %d (%s)", sought(options), target->pid, target->name);
    bool scanned = freeze_init(&scan->freeze, target, &request, error) &&
                   ask_reader(scan, CONTROL_SCAN, FROZEN_FD_COUNT, error);
    if (!scanned)
        freeze_lost_copy(&scan->freeze, error);
    if (!freeze_deinit(&scan->freeze, &leftover))
        console_say("in %d, %s", target->pid, leftover.text);
    return scanned;
}

void leak_scan_run(struct recording_set *set, struct listener *listener, struct recording *recording)
{
    struct error error;
    if (set->setup->options.holders && recording->state == RECORDING_ACTIVE && !recording->was_scanned) {
        recording->was_scanned = true;
        if (!scan_program(&(struct leak_scan){set, listener, recording}, &error)) {
            console_say("cannot look for %s in %d: %s", sought(&set->setup->options), recording->target.pid,
                        error.text);
            set->failed = true;
        }
    }
    recording_let_exit(recording);
}
