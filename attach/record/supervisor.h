// The supervisor runs memattach's main loop. It answers handshakes, forwards signals, and ends each recording
// at the right time.
#pragma once

#include "attach/process/ending.h"
#include "attach/record/handshake/listener.h"
#include "attach/record/live.h"
#include "attach/record/recording_set.h"

struct supervisor {
    struct recording_set set;
    struct listener listener;
    pid_t signal_probe; // see supervisor_start_signal_probe
    int probe_socket;
    struct live live;
    struct oom_watch oom;
    int exit_reports; // -1 unless a watch needs them
    int signals;
    pid_t symbol_worker; // the worker that the readers share, or 0
    uint64_t next_statuses_us; // many readers are listened to only now and then
    uint64_t start_us, shown_us, tidied_us, symbol_worker_us;
    // A watch is told of each child that is reaped, and before the recordings are ended.
    void *context;
    void (*note_exit)(void *context, pid_t pid, int status);
    void (*note_stop)(void *context);
    bool stopping;
    int program_status; // the wait status of the program under run
};

// Sets `setup->symbol_socket`, and starts a shared symbol worker if there may be several readers. Call
// supervisor_deinit even after a failure.
bool supervisor_init(struct supervisor *supervisor, struct setup *setup, struct error *error);
void supervisor_deinit(struct supervisor *supervisor);

// Under run, a signal for the whole process group has already reached the program, and must not be forwarded.
// A signal does not say whom it was sent to, so memattach asks another process in the group, the signal
// probe, whether it got the signal too. Call this before the program runs.
bool supervisor_start_signal_probe(struct supervisor *supervisor, struct error *error);

// Starts the shared symbol worker again if it has ended, for the readers that are still to come.
void supervisor_keep_symbol_worker(struct supervisor *supervisor, struct setup *setup);

// Makes one turn of the main loop, which waits briefly if there is nothing to do.
void supervisor_turn(struct supervisor *supervisor);

// Ends all recordings. supervisor_run completes them.
void supervisor_stop(struct supervisor *supervisor, enum end_reason reason);

// Returns once every trace is complete and, under run, the program has ended.
void supervisor_run(struct supervisor *supervisor);
