// Keeps each of the service's processes recorded, and logs what becomes of it.
//
// The children of a recorded process ask to be recorded, as under -f. All other processes are found in the
// table and attached to, one on each turn of the main loop. An attach waits only briefly for a safe point,
// and is tried again after a pause that doubles. So is a process whose recording has ended before it has.
#pragma once

#include "attach/record/supervisor.h"
#include "attach/watch/churn.h"
#include "share/protocol/serve.h"

// The supervisor points to this structure, so it must not be moved.
struct coverage {
    struct supervisor *supervisor;
    struct processes *processes;
    // A script's children must not delay the attach to a restarted service that has the script's name.
    struct churn children, others;
    struct watch_health health;
    uint64_t next_retry_us, next_forgiving_us;
    uint64_t restart_until_us; // a main process has ended, and another is expected by then
    bool has_more; // another process may be due at once
    bool said_waiting;
};

void coverage_init(struct coverage *coverage, struct supervisor *supervisor, struct processes *processes);

// Call this on each turn of the main loop. Returns false once only -p has selected processes, and none is
// left.
bool coverage_tick(struct coverage *coverage);
