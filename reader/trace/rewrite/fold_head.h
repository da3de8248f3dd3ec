// The table of processes in a folded trace's overview.
#pragma once

#include "reader/trace/rewrite/trace_scan.h"

// Adds the processes of a recording or of a folded trace.
void fold_add_processes(struct overview *overview, const struct trace_scan *scan);

// Sorts the processes. While there are more than `most`, older ones that ended alike share a row.
void fold_limit_processes(struct overview *overview, size_t most);
