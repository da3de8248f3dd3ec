// The curve of live bytes of a stack, or of a sum of stacks, and the name for its shape.
#pragma once

#include "reader/analysis/profile.h"

extern const char *const trend_names[TREND_KINDS];

struct samples {
    size_t count;
    const uint64_t *times_us;
    uint64_t bytes[MAX_SAMPLES];
};

// Returns the curve at the profile's sample times. `changes` may be NULL.
struct samples samples_of(const struct profile *profile, const struct changes *changes);

// Returns the same without the brief blocks. The last BRIEF_SAMPLES still have those that outlived the
// window.
struct samples samples_of_lasting(const struct profile *profile, const struct changes *changes);

// Returns the same with only the blocks that are never freed, or only in what may be a shutdown.
struct samples samples_of_survivors(const struct profile *profile, const struct changes *changes);

void samples_add_to_timeline(const struct samples *samples, struct timeline *timeline);

// Whether it is growing is taken from `trend`.
enum trend_kind trend_kind_of(const struct trend *trend, const struct samples *samples,
                              const struct costs *costs);
