// Implements memattach's side of --find-leaks, which holds the program still while its reader scans it.
#pragma once

#include "attach/record/handshake/listener.h"
#include "attach/record/recording_set.h"

// Scans the program if --find-leaks was given and it has not been scanned yet, and then lets its exiting
// threads go on. Other programs' requests are answered meanwhile.
void leak_scan_run(struct recording_set *set, struct listener *listener, struct recording *recording);
