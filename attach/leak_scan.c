#include "attach/leak_scan.h"

bool leak_scan_run(struct recording *recording, const struct setup *setup, pid_t exiting_thread,
                   struct error *error)
{
    (void)recording, (void)setup, (void)exiting_thread;
    return fail(error, "no scan");
}
