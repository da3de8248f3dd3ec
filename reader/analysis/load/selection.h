// Applies a query to the traces' definitions, to decide which source, which buckets and which window count.
#pragma once

#include "reader/analysis/load/input.h"

// Merges the traces' marks in order of time. The traces must have been aligned first.
void selection_gather_marks(struct profile *profile);

// Gives each bucket that counts an allocating stack as its owner. A bucket's group becomes the outermost
// frame of its stack.
bool selection_choose_blocks(const struct query *query, struct profile *profile, struct error *error);

// Turns the query's marks into times and checks the window, either for the base or for the other traces.
bool selection_set_window(struct query *query, const struct profile *profile, bool is_base,
                          struct error *error);
