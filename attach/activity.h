// What a thread is doing, as far as /proc tells without stopping it.
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum activity_kind {
    ACTIVITY_GONE,
    ACTIVITY_RUNNING,
    ACTIVITY_WAITING,
    ACTIVITY_TRANSFER, // a stop would cut a write or a MSG_WAITALL read short
    ACTIVITY_UNINTERRUPTIBLE,
};

struct activity {
    enum activity_kind kind;
    uint64_t fingerprint; // equal while it is in the same call
};

struct activity thread_activity(pid_t tid);
