// --live: runs memreport --follow on the terminal while recording.
#pragma once

#include "share/util/error.h"
#include "share/util/id_map.h"

#include <sys/types.h>
#include <termios.h>

struct supervisor;

// Starts zeroed.
struct live {
    bool was_started, was_quit;
    pid_t viewer; // the rest counts only while this is not 0
    int terminal, socket;
    struct termios modes; // as the viewer found them
    struct id_map shown_pids;
};

// Before anything is attached to or started: can there be a view?
bool live_check(struct error *error);

// On each turn of the main loop. False once the user has quit the view, which ends the recording.
bool live_update(struct live *live, const struct supervisor *supervisor);

// For every child that is reaped.
void live_note_exit(struct live *live, pid_t pid, int status);

// When the main loop is over.
void live_end(struct live *live);
