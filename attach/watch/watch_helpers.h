// Runs the two helpers that last as long as a watch does, and starts them again if they end: the store, which
// keeps the folder within its bound, and the server of --listen.
#pragma once

#include "attach/record/recording.h"
#include "share/protocol/serve.h"

struct lasting_helper {
    const char *job; // for messages
    pid_t pid;
    int control; // the helper ends when this is closed
    uint64_t started_us, next_start_us;
    unsigned failures; // in a row
};

struct watch_helpers {
    const struct setup *setup;
    struct lasting_helper store, server;
    char server_path[PATH_MAX];
    int listener; // -1 without --listen
    struct watch_health told;
    bool has_told;
    bool has_failed; // the server cannot run here, and has said why
};

// Binds the socket of --listen. Call watch_helpers_deinit even after a failure.
bool watch_helpers_init(struct watch_helpers *helpers, const struct setup *setup, struct error *error);
// Waits until both have ended.
void watch_helpers_deinit(struct watch_helpers *helpers);

// Call this periodically.
void watch_helpers_tick(struct watch_helpers *helpers, const struct watch_health *health);

// Call this for every child that is reaped.
void watch_helpers_note_exit(struct watch_helpers *helpers, pid_t pid, int status);
