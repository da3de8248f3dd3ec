// What one process did as a whole, against which each of its sites is weighed.
#pragma once

#include "reader/analysis/trends/work_clock.h"

// RSS moves by this much for no reason that matters here.
#define RSS_SLACK (256 * 1024.0)

// What a curve gained, and how far it may be off.
struct gain {
    double amount, error;
};

struct process {
    const struct profile *profile; // of this process alone
    struct costs totals;
    bool shuts_down;
    struct work_clock clock; // up to its shutdown
    double seconds, sample_interval;
    bool has_older_blocks; // it held blocks before the first that is counted
    bool counts_older_frees;
    bool has_python, has_collector; // the second frees garbage only now and then
    uint64_t garbage_us; // how long that may take, where the trace does not count collections
    bool has_opaque_heap; // its runtime has objects that are not recorded, and no script frames
    double opaque_gain; // in the resident pages of that heap
    double older_bytes; // resident when counting began
    double resident_gain; // since then
    struct gain resident; // in the later half of the time
};

// The profile must have at least TREND_FEWEST_SAMPLES.
struct process process_of(const struct profile *profile);

// The span must have two points or more.
struct gain gain_of(const struct points *curve, struct span late);

// Returns true if all that the stacks with these costs hold may await the next collection. That is more and
// more where another site leaks, since a larger heap is collected less often.
bool process_may_hold_garbage(const struct process *process, const struct costs *costs);

// Returns true if the stacks with these costs also free some of their lasting blocks, as a cache does and a
// leak does not.
bool process_sees_evictions(const struct process *process, const struct costs *costs);
