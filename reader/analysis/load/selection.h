// Applies a query to the traces' definitions, to decide which source and which buckets count.
#pragma once

#include "reader/analysis/load/input.h"

// Merges the traces' marks in order of time. The traces must have been aligned first.
void selection_gather_marks(struct profile *profile);

// Gives each bucket that counts an allocating stack as its owner. A bucket's group becomes the outermost
// frame of its stack.
bool selection_choose_blocks(const struct query *query, struct profile *profile, struct error *error);
