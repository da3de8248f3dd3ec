// The metrics that a chunk holds beside its allocations, such as the RSS. Each is written only when it has
// changed.
#pragma once

#include "reader/record/events/events.h"

// A zeroed structure is ready for use.
struct metrics {
    uint64_t written[METRIC_KINDS];
    struct table_writer table; // for the next chunk
};

void metrics_set(struct metrics *metrics, unsigned kind, uint64_t value);

// Sets all the metrics that come from the trackers.
void metrics_take_from(struct metrics *metrics, const struct events *events);
