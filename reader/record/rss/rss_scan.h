// The RSS scan, which breaks a program's resident memory down by use. It reads only /proc, and a bounded
// amount of that.
#pragma once

#include "reader/record/rss/memory_managers.h"
#include "share/util/ranges.h"

// A mapping that the recording saw being made, or being made usable.
struct known_mapping {
    uint64_t start, end, caller;
    enum breakdown_part part; // BREAKDOWN_ANONYMOUS unless it is a stack or an allocator's
    bool is_older; // it was reserved before the recording, so it may still be an allocator's
    uint32_t bucket;
    uint64_t own_bytes; // set by the scan: its part of BREAKDOWN_OWN_MAPPINGS
};

// What the scans of one program image remember. Starts zeroed.
struct rss_history {
    struct memory_managers managers;
    bool has_scanned;
    range_list older_blocks; // large blocks with mappings of their own, as the first scan found them
    range_list unknown; // the mappings of no known use; the value is their resident bytes
    uint64_t first_unknown_bytes;
};

struct rss_scan {
    pid_t pid;
    bool knows_mappings; // both the heap and mappings are tracked
    // All three are sorted. `ours` is the library's memory. `blocks` is a sample of addresses outside the
    // known mappings where blocks have been.
    range_list ours, blocks;
    VECTOR(struct known_mapping) known;
    struct rss_history history;
    uint64_t reclassified_bytes; // over all images
    uint64_t breakdown[BREAKDOWN_PARTS];
};

void rss_history_reset(struct rss_history *history);

// Fills in the breakdown, except for the live bytes. Returns false if the program has ended.
bool rss_scan_run(struct rss_scan *scan);
