// memattach's side of --find-leaks: holds the program still while its reader scans it.
#pragma once

#include "attach/record/recording.h"

bool leak_scan_run(struct recording *recording, const struct setup *setup, struct errand meanwhile,
                   struct error *error);
