// Loads what holds each block. A holder's path becomes a stack, so that patterns and formats work on it.
#pragma once

#include "reader/analysis/load/input.h"

// Decodes the input's record of holders, once all inputs have their definitions. Returns false if it is
// damaged.
bool holdings_read(struct input *input, struct profile *profile);

// Returns true if the holding passes the filters, and was allocated in the window that the input was summed
// for.
bool holding_counts(const struct input *input, const struct holding *holding);

// Returns the holding's blocks and bytes in the source that is counted.
static inline struct held_sum holding_sum(const struct input *input, const struct holding *holding)
{
    return input->counted_source == SOURCE_ALL ? holding->in_all : holding->own;
}

// Under a query by holder, the chunks of a recording count for nothing. This adds its holdings in their
// place.
void holdings_sum(struct profile *profile);
