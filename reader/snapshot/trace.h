// Writes a census as a trace of one chunk, whose stacks are its groups.
#pragma once

#include "reader/snapshot/census.h"

// `time` is when the memory was as counted. 0 or an errno.
int snapshot_trace_write(const struct census *census, const struct snapshot_request *program, time_t time,
                         int fd);
