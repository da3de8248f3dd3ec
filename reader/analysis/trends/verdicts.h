// Judges the sites of one process. A site is growing if its curve keeps rising (growth.h), and that adds to
// what the process holds (turnover.h).
#pragma once

#include "reader/analysis/trends/process.h"

struct verdict {
    uint32_t site;
    struct trend trend; // without `grew_to`
    uint64_t allocations;
    struct points curve; // up to the shutdown
    double bytes_per_s; // how fast the curve rises, whatever the verdict
    bool may_be_cache; // it rises, but in a way that is no evidence of a leak
};

struct verdicts {
    struct process process;
    VECTOR(struct verdict) list; // of the sites that ever held a block
    double *gains; // for each allocating stack, how much it has lately added to its site's rise
};

// `site_of_owner` has the location of each allocating stack's site. The profile must have one trace and at
// least TREND_FEWEST_SAMPLES.
struct verdicts verdicts_of(const struct profile *profile, const uint32_t *site_of_owner);
void verdicts_deinit(struct verdicts *verdicts);

// Judges a curve that sums several processes. `peak` is the most that they held together.
struct trend verdict_on_sum(const struct points *curve, double peak, double sample_interval);
