// Applies a query to the traces' definitions: which source, which blocks and which stretch of time count.
#pragma once

#include "reader/analysis/input.h"

// Once the inputs have their offsets.
void selection_gather_marks(const struct input *inputs, size_t count, struct profile *profile);

// Gives each origin that counts its owner. A group becomes the outermost frame of its origins' stacks.
bool selection_choose_blocks(struct input *inputs, const struct query *query, struct profile *profile,
                             struct error *error);

// Turns the query's marks into times, for the base or for the others.
bool selection_set_window(const struct input *inputs, struct query *query, const struct profile *profile,
                          bool is_base, struct error *error);
