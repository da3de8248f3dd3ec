// A timeline of the live bytes and the RSS. Its size is bounded however long the trace is.
#pragma once

#include "share/util/memory.h"

#include <stdint.h>

enum curve { CURVE_HEAP, CURVE_RSS, CURVE_COUNT };

struct moment {
    uint64_t time_us, bytes[CURVE_COUNT];
};

// Starts zeroed.
struct timeline {
    VECTOR(struct moment) moments;
    uint64_t resolution_us; // moments closer than this are merged, keeping the highest values
    struct moment last;
};

void timeline_add(struct timeline *timeline, struct moment moment);

// Brings the curves down to 0 between two times that have no moment between them, so that no line joins
// those on either side.
void timeline_add_gap(struct timeline *timeline, uint64_t start_us, uint64_t end_us);

// Fills `values` with the curve's highest value in each of `count` equal parts of the time.
void timeline_sample(const struct timeline *timeline, enum curve curve, uint64_t *values, size_t count);
