// Merges the verdicts on several processes, such as a server's workers. A site is growing if it grows in
// enough of them or, under sampling, in their sum with each on its own clock.
#pragma once

#include "reader/analysis/trends/verdicts.h"

struct workers {
    double window_s;
    double typical_s; // how long a typical process was recorded, which is the length of the summed curves
    double peak, sample_interval; // of the merged profile
    bool is_service;
    double resident_bytes_per_s; // what the processes that count no older frees have gained, summed
    VECTOR(struct merged_site) sites;
    struct id_map indexes;
};

struct workers workers_of(const struct profile *profile, double typical_s);
void workers_deinit(struct workers *workers);

// `start_s` is when the process's curves begin, on the merge's clock.
void workers_add(struct workers *workers, const struct verdicts *verdicts, double start_s);

// The result lacks `grew_to`.
struct trend workers_trend(const struct workers *workers, uint32_t site);
