// Chooses the process whose RSS breakdown a folder's report judges. Across restarts the sum of all processes
// rises and falls, and its ends belong to different ones, so it says nothing about what grew before a kill.
#pragma once

#include "reader/analysis/profile.h"

// Sets the profile's `one_process`, unless the sum will do.
void one_process_choose(struct profile *profile, const struct query *query);
