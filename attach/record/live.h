// Implements --live, which runs memreport --follow on the terminal during the recording.
#pragma once

#include "attach/record/recording_set.h"

#include <termios.h>

// This structure starts zeroed.
struct live {
    bool was_started, was_quit;
    pid_t viewer; // the fields below are valid only while this is not 0
    int terminal, socket;
    struct termios modes; // the terminal's modes before the viewer started
};

// Checks that a view is possible. Call this before attaching to or starting a program.
bool live_check(struct error *error);

// Call this on each turn of the main loop. Returns false once the user has quit the view, which ends the
// recording.
bool live_update(struct live *live, const struct recording_set *set, bool is_stopping);

// Call this for every child that is reaped.
void live_note_exit(struct live *live, pid_t pid, int status);

// Closes the view and waits for the viewer. Call this when the main loop is over.
void live_end(struct live *live);
