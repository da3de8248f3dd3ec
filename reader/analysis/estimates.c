#include "reader/analysis/estimates.h"

#include <math.h>

uint64_t estimates_interval(const struct profile *profile)
{
    uint64_t interval = 0;
    vector_for_each(trace, &profile->traces)
        interval = MAXIMUM(interval, trace->sample_interval);
    return profile_find_source(profile, profile->source)->is_from_kernel ? 0 : interval;
}

// Each byte in blocks of size s adds s / (e^(s / interval) - 1) to the variance, which the smallest size
// bounds.
uint64_t estimates_error(const struct profile *profile, const struct costs *costs, enum cost_kind kind)
{
    double interval = (double)estimates_interval(profile),
           size = (double)MAXIMUM(costs_smallest_size(costs), 1);
    double error = interval > 0 ? 2 * sqrt((double)costs->of[kind] * size / expm1(size / interval)) : 0;
    return error < 0x1p63 ? (uint64_t)error : INT64_MAX;
}
