// A server leaks with each request, so its curves bend with its load and go flat while it idles. Curves are
// therefore judged on a clock that runs with the process's allocations, most of which serve requests.
#pragma once

#include "reader/analysis/trends/curve.h"

// Its points are about evenly spaced, and span as many seconds as the samples do.
struct work_clock {
    size_t count;
    double seconds[MAX_SAMPLES];
    size_t samples[MAX_SAMPLES]; // the profile's sample for each point
};

// Covers the profile's first `count` samples, of which there must be two or more. `was_running` is false if
// they include the program's start.
struct work_clock work_clock_of(const struct profile *profile, const struct costs *totals, size_t count,
                                bool was_running);

// Takes the clock's points from the first `count` of the values, but at least two.
struct points work_clock_curve(const struct work_clock *clock, const uint64_t *values, size_t count);
