// Tells a leak from a cache, by the curve of live bytes.
#pragma once

#include "reader/analysis/profile.h"

enum trend_kind { TREND_GROWING, TREND_LEVELLED, TREND_CHURNING, TREND_RELEASED, TREND_KINDS };

extern const char *const trend_names[TREND_KINDS];

struct trend {
    enum trend_kind kind;
    uint64_t bytes_per_s; // 0 unless it is growing
};

// With fewer samples, nothing is found growing.
enum { TREND_FEWEST_SAMPLES = 5 };

struct samples {
    size_t count;
    const uint64_t *times_us;
    uint64_t bytes[MAX_SAMPLES];
};

// `changes` may be NULL.
struct samples samples_at(const uint64_t *times_us, size_t count, const struct changes *changes);

static inline struct samples samples_of(const struct profile *profile, const struct changes *changes)
{
    return samples_at(profile->sample_times, profile->sample_count, changes);
}

struct trend trend_of(const struct samples *samples, const struct costs *costs);
