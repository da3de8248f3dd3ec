// Joins a folder's traces into the lives of its processes, and tells restarts from workers' exits and from a
// watch that has attached again.
#pragma once

#include "reader/analysis/profile.h"

// Marks the traces that go on with an earlier one's process, and those that the recording has left behind.
// The traces must have been aligned, and not yet summed.
void lives_mark_traces(struct profile *profile, const struct query *query);

// Fills the profile's history once it has been summed, and brings its timeline down in the gaps.
void lives_find_history(struct profile *profile, const struct query *query);
