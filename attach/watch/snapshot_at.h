// Implements watch --snapshot-at. It takes one snapshot of each recorded process that passes a size, or whose
// cgroup passes a percentage of its limit. Page cache does not count, since the kernel can reclaim it.
//
// The snapshots are taken one at a time, the largest process first, by a child that runs memattach snapshot.
#pragma once

#include "attach/record/recording.h"
#include "share/util/id_map.h"

// Set the first four members, and leave the rest zeroed. If the first two are 0, nothing is done.
struct snapshot_at {
    uint64_t bytes;
    double percent;
    int folder;
    bool force;

    struct id_map taken; // one key for each snapshot
    struct ending child; // its pid is 0 while no snapshot is being taken
    uint64_t next_check_us;
    bool said_no_limit;
};

// Call this at least every 250 ms. It never waits. The caller may reap the child.
void snapshot_at_tick(struct snapshot_at *at, struct recording *const *recordings, size_t count);

// Cancels a snapshot that is being taken, and waits until it has let go of its process. Call this before the
// hooks are taken out.
void snapshot_at_deinit(struct snapshot_at *at);
