// The main loop: has programs admitted that ask to join, and ends each recording when its time has come.
#pragma once

#include "attach/base/group_signals.h"
#include "attach/record/joining.h"
#include "attach/record/live.h"

struct supervisor {
    const struct setup *setup;
    struct joining joining;
    struct group_signals group; // under run
    VECTOR(struct recording *) recordings;
    struct live live;
    int signals;
    pid_t symbol_worker; // that the readers share, or 0
    uint64_t start_us;
    bool stopping, failed;

    pid_t program; // under run, until it has ended
    int program_status;
    bool is_refused; // and so was not let start
};

void supervisor_init(struct supervisor *supervisor, const struct setup *setup);
void supervisor_deinit(struct supervisor *supervisor);

// Makes the readers' lobby, and where there may be several, starts the symbol worker behind it.
bool supervisor_open_lobby(struct supervisor *supervisor, int *lobby, struct error *error);

// The recording of this process, or NULL.
struct recording *supervisor_find(const struct supervisor *supervisor, pid_t pid);

// Returns once every trace is complete and, under run, the program has ended.
void supervisor_run(struct supervisor *supervisor);
