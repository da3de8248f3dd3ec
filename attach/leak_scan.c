#include "attach/leak_scan.h"

#include "attach/console.h"
#include "attach/freeze.h"

static bool make_cut(void *recording, struct error *error)
{
    return recording_ask(recording, &(struct control_message){CONTROL_SCAN_CUT}, NULL, 0, error);
}

bool leak_scan_run(struct recording *recording, const struct setup *setup, pid_t exiting_thread,
                   struct error *error)
{
    // Above this a scan takes long enough to need a word.
    enum { NOTABLE_RSS = 256 << 20 };
    // A program that is about to end gains nothing from a copy.
    struct freeze_request request = {setup->options.scan_paused || exiting_thread, setup->options.force,
                                     "--find-leaks=paused", make_cut, recording};
    struct freeze freeze;
    struct error leftover;
    if (!target_is_alive(&recording->target))
        return fail(error, "it has ended, or called exec");
    if (recording->totals.rss > NOTABLE_RSS)
        console_say("looking for lost blocks in %d (%s)", recording->target.pid, recording->target.name);
    bool scanned =
        freeze_init(&freeze, &recording->target, &request, error) &&
        recording_ask(recording, &(struct control_message){CONTROL_SCAN}, freeze.fds, FROZEN_FD_COUNT, error);
    if (!freeze_deinit(&freeze, &leftover))
        console_say("in %d, %s", recording->target.pid, leftover.text);
    return scanned;
}
