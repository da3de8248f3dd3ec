// Runs the reader on a frozen program or a core, and shows its progress and notes.
#pragma once

#include "attach/freeze/freeze.h"
#include "share/protocol/snapshot.h"

struct snapshot_job {
    const char *reader;
    struct snapshot_request request;
    const int *fds; // as share/protocol/snapshot.h lists them
    size_t fd_count;
    int trace, signals;
    struct freeze *freeze; // ended as soon as the reader is done with it; NULL for a core
};

// `reply` gets SNAPSHOT_DONE or SNAPSHOT_RETRY.
bool snapshot_run_reader(const struct snapshot_job *job, struct snapshot_reply *reply, struct error *error);
