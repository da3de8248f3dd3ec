// A recording sees the blocks that a full cache gains, but not the older ones that they replace. This weighs
// what the sites have gained against what the whole process has, and decides which of them account for that.
#pragma once

#include "reader/analysis/trends/part.h"

// Sets `replaces_older` in those of the process's parts that rise only as other blocks are freed, and
// `may_displace` in some of those.
void turnover_weigh(const struct process *process, struct part *parts, size_t count);
