// Decides whether a curve keeps rising, and how fast. It looks at nothing but the curve.
#pragma once

#include "reader/analysis/trends/curve.h"

// Lazy initialisation and high-water marks rise in a few small steps.
#define SMALLEST_RISE_IN_FEW_STEPS (64 * 1024.0)

enum growth_kind {
    GROWTH_NONE,
    GROWTH_DOUBTFUL, // it rises, but more and more slowly, or by no more than its noise might
    GROWTH_DOUBLED_TWICE, // too few steps to tell an array that grows from one that has reached its size
    GROWTH_STEADY,
};

struct growth {
    enum growth_kind kind;
    double bytes_per_s;
    double last_step_s; // of a curve that doubles
};

// How often noise alone may be taken for growth, and how often for a doubtful rise.
struct odds {
    double growth, doubt;
};

struct growth growth_of(const struct points *curve, struct odds odds);
