// --live: runs memreport --follow on the terminal while recording.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct supervisor;

// Starts zeroed.
struct live {
    pid_t viewer;
};

// On each turn of the main loop. False once the user has quit the view, which ends the recording.
bool live_update(struct live *live, const struct supervisor *supervisor);

// For every child that is reaped.
void live_note_exit(struct live *live, pid_t pid, int status);

// When the main loop is over.
void live_end(struct live *live);
