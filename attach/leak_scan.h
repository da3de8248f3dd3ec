// memattach's side of --find-leaks: holds the program still while its reader scans it.
#pragma once

#include "attach/recording.h"

// `exiting_thread` is 0, or the id, as the program sees it, of the thread that waits for us in _exit.
bool leak_scan_run(struct recording *recording, const struct setup *setup, pid_t exiting_thread,
                   struct error *error);
