// A curve of a few points, and the arithmetic on it that the judgements of trends share.
#pragma once

#include "reader/analysis/stacks/samples.h"

struct points {
    size_t count;
    double seconds[MAX_SAMPLES], bytes[MAX_SAMPLES];
};

// The points from `first` to `last`, inclusive.
struct span {
    size_t first, last;
};

// Returns how many of the samples come before a final collapse, as when a program frees everything on exit.
size_t count_before_shutdown(const struct samples *samples);

void sort_values(double *values, size_t count);

// Sorts the values, of which there must be some.
double quantile(double *values, size_t count, double share);

// Interpolates linearly.
double value_at(const struct points *curve, double seconds);

static inline struct span whole(const struct points *curve)
{
    return (struct span){0, curve->count - 1};
}

static inline struct span later_half(const struct points *curve)
{
    return (struct span){(curve->count - 1) / 2, curve->count - 1};
}

static inline struct span after_start_up(const struct points *curve)
{
    return (struct span){curve->count / 10, curve->count - 1};
}

static inline double length_of(const struct points *curve, struct span span)
{
    return MAXIMUM(curve->seconds[span.last] - curve->seconds[span.first], 1e-6);
}

static inline double rise_of(const struct points *curve, struct span span)
{
    return curve->bytes[span.last] - curve->bytes[span.first];
}

// Returns the span from a high to the later low that lies furthest beneath it.
struct span deepest_fall(const struct points *curve, struct span span);

static inline double depth_of(const struct points *curve, struct span span)
{
    return -rise_of(curve, deepest_fall(curve, span));
}

// A least-squares line.
struct line {
    double slope, mean_s, mean_bytes;
    double spread; // the sum of the squared distances of the times from their mean
    double variance, correlation; // of the residuals; the second is between neighbours
};

struct line fit_line(const struct points *curve, struct span span);

static inline double residual_at(const struct points *curve, const struct line *line, size_t i)
{
    return curve->bytes[i] - line->mean_bytes - line->slope * (curve->seconds[i] - line->mean_s);
}
