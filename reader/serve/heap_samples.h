// The samples of /debug/pprof/heap and /debug/pprof/allocs. As in Go, allocations are counters, which
// scrapers subtract from one another, so a stack that leaves or enters the largest takes none along.
#pragma once

#include "reader/analysis/running/totals.h"
#include "reader/report/pprof.h"

pprof_samples heap_samples_now(struct running_totals *totals);

// What a later difference is taken from. It is one block, which the caller frees.
struct heap_baseline;

struct heap_baseline *heap_baseline_new(const struct running_totals *totals);
pprof_samples heap_samples_since(const struct running_totals *totals, const struct heap_baseline *baseline);
