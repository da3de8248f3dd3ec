// Writes a heap profile as a trace with a table of its groups, and one chunk that allocates their blocks.
#pragma once

#include "reader/snapshot/heap_profile.h"

// `time_us` is when the memory was captured. Returns 0 or an errno.
int snapshot_trace_write(const struct heap_profile *profile, const struct snapshot_request *program,
                         uint64_t time_us, int fd);
