// Matches the user's suppressions against stacks as LeakSanitizer would see them: with the frames of
// interpreters, and with the allocation function as the innermost frame.
#pragma once

#include "reader/analysis/load/input.h"

// Sets each bucket's `suppressed_by`. If the query has suppressions, the stacks must have been read with
// their interpreters' frames. Those are then folded away, unless the query keeps them.
void suppressed_buckets_mark(const struct query *query, struct profile *profile);
