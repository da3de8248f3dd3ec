// Puts a service's history into words, which the text report and the page share. The caller frees each text.
#pragma once

#include "reader/report/report.h"

// As in "OOM kill", "exit with status 3" or "signal 11 (Segmentation fault)".
char *restart_cause_text(const struct restart *restart);

// As in "pid 4312 after 5 h 1 min, at an RSS of 512 MiB".
char *restart_details_text(const struct restart *restart);

// As in "3 OOM kills, 1 exit; 412 routine exits of workers; unwatched for 12 min".
char *history_text(const struct history *history);

// As in "the snapshot of pid 4312 at 2026-12-29 03:00:01 (approximate)". The profile must have a snapshot.
char *snapshot_text(const struct profile *profile);
