// Sums the curves of some stacks of one site, and judges that sum by itself.
#pragma once

#include "reader/analysis/trends/growth.h"
#include "reader/analysis/trends/process.h"

// A sampled curve must gain this many sampling intervals.
enum { FEWEST_INTERVALS = 8 };

struct member {
    uint32_t site, owner;
};

// Stacks of one site that are judged together.
struct part {
    uint32_t site;
    struct costs costs;
    struct points curve; // up to its own shutdown
    double blocks[MAX_SAMPLES]; // the same curve in blocks, estimated from each stack's mean size
    struct growth growth;
    bool is_under_noise; // survivors show its rise, and their noise would hide it in the process's totals
    bool adds_blocks; // those survivors far outnumber the older blocks that were freed meanwhile
    bool replaces_older;
    bool may_displace; // it may rather be a leak that takes the room of another's cache
};

struct part part_of(const struct process *process, const struct member *members, size_t count);

// `peak` is that of all sites.
struct growth judge_curve(const struct points *curve, double peak, double sample_interval);

struct points curve_before_shutdown(const struct process *process, const struct samples *samples);

// Where all has been freed, this is a guess from what was allocated.
double mean_held_size(const struct allocating_stack *stack);
