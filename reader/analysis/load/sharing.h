// Lets merged traces share their equal modules, frames and stacks, so that a profile of a server's many
// workers is little larger than that of one.
#pragma once

#include "reader/analysis/load/input.h"

// The ids of the definitions so far, by their contents. Starts zeroed.
struct sharing {
    struct id_map modules, frames, stacks;
};

void sharing_deinit(struct sharing *sharing);

// Drops those of the input's definitions that the profile already had, and renumbers the rest. The input must
// be the last that added any, and must have finished. `keeps_stack_ids` is needed to read the stacks of
// frees.
void sharing_add(struct sharing *sharing, struct input *input, struct profile *profile, bool keeps_stack_ids);
