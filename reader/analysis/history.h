// What happened to a service's processes within the window: restarts, kills and times without a recording.
// service/lives.h works it out. Times are on the clock of --from.
#pragma once

#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

// The graver causes come later.
enum restart_cause {
    CAUSE_EXIT,
    CAUSE_UNSEEN, // the process was gone when a watch began again
    CAUSE_SIGNAL,
    CAUSE_OOM_KILL,
    RESTART_CAUSES,
};

// The end of the service's main process, or a worker's end that is not routine.
struct restart {
    uint64_t time_us;
    enum restart_cause cause;
    int detail; // the signal, or the exit status, which is -1 if unknown
    bool is_worker; // an older process outlived it
    uint64_t pid, age_us, rss; // the last is 0 if unknown
    const char *folder; // set only if the report has several
    uint64_t others; // processes that ended in the same way at the same time; this one is the largest
    // A folded trace may know only that so many more ended alike before this one. The pid is then
    // the first one's, and the age is their mean.
    uint64_t repeats;
    uint64_t next_us; // when the next process started, or 0 if none was recorded
    uint32_t trace; // its index in the profile, or ID_NONE if the trace has other processes too
};

// A time in which no process of a folder was recorded.
struct service_gap {
    uint64_t start_us, end_us;
    bool is_unwatched; // the service is known to have run; otherwise its last process had ended
    bool is_empty; // nothing else was recorded then, as it may have been in another folder
};

// Both lists are in order of time. All is empty unless the report is on a folder.
struct history {
    VECTOR(struct restart) restarts;
    VECTOR(struct service_gap) gaps;
    uint64_t processes, worker_exits; // the second are those with status 0, or by a signal that asks to stop
    uint32_t main_trace; // of the latest process that is no worker
};
