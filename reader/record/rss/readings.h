// The figures that a chunk holds beside its blocks. Each is written only when it has changed.
#pragma once

#include "reader/record/events.h"

// Starts zeroed.
struct readings {
    uint64_t written[READING_KINDS];
    struct table_writer table; // for the next chunk
};

void readings_set(struct readings *readings, unsigned kind, uint64_t value);

// All that the ledgers know.
void readings_take_from(struct readings *readings, const struct events *events);
