#include "attach/record/leak_scan.h"

#include "attach/base/console.h"
#include "attach/freeze/freeze.h"

struct leak_scan {
    struct recording *recording;
    struct freeze freeze;
    struct errand callers;
};

static void keep_watch(void *context)
{
    struct leak_scan *scan = context;
    freeze_keep_watch(&scan->freeze);
    scan->callers.run(scan->callers.context);
}

static bool ask_reader(struct leak_scan *scan, enum control_kind kind, size_t fd_count, struct error *error)
{
    return recording_ask(scan->recording, &(struct control_message){kind}, scan->freeze.fds, fd_count,
                         &(struct errand){keep_watch, scan}, error);
}

static bool make_cut(void *scan, struct error *error)
{
    return ask_reader(scan, CONTROL_SCAN_CUT, 0, error);
}

bool leak_scan_run(struct recording *recording, const struct setup *setup, struct errand meanwhile,
                   struct error *error)
{
    // Above this a scan takes long enough to need a word.
    enum { NOTABLE_RSS = 256 << 20 };
    struct leak_scan scan = {recording, .callers = meanwhile};
    // A program that is about to end gains nothing from a copy.
    struct freeze_request request = {setup->options.scan_paused || recording->exiting_threads.count,
                                     setup->options.force, "--find-leaks=paused", make_cut, &scan};
    struct error leftover;
    if (!target_is_alive(&recording->target))
        return fail(error, "it has ended, or called exec");
    if (recording->totals.rss > NOTABLE_RSS)
        console_say("looking for lost blocks in %d (%s)", recording->target.pid, recording->target.name);
    bool scanned = freeze_init(&scan.freeze, &recording->target, &request, error) &&
                   ask_reader(&scan, CONTROL_SCAN, FROZEN_FD_COUNT, error);
    if (!freeze_deinit(&scan.freeze, &leftover))
        console_say("in %d, %s", recording->target.pid, leftover.text);
    return scanned;
}
