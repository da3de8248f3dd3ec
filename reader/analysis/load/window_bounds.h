// Turns the marks and clock times of --from and --to into times since the start of the recording.
#pragma once

#include "reader/analysis/load/input.h"

// Returns true if one of the two is a date or a time of day. A mark of that name comes first, except in a
// folder, whose traces are chosen by the window.
bool window_bounds_are_absolute(const struct query *query, const struct profile *profile, bool is_base);

// Sets and checks the query's window, either for the base or for the other traces. The traces must have been
// aligned. For a folder, `profile` may be NULL unless a mark is named.
bool window_bounds_set(struct query *query, const struct profile *profile, bool is_base, struct error *error);
