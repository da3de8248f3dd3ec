// How far the figures of a sampled trace may be off.
#pragma once

#include "reader/analysis/profile.h"

// The mean bytes between samples; 0 where the source that is counted has every block.
uint64_t estimates_interval(const struct profile *profile);

// Two standard deviations, so 19 in 20 estimates lie within it. For a cost in bytes.
uint64_t estimates_error(const struct profile *profile, const struct costs *costs, enum cost_kind kind);
