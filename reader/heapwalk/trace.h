// Writes a survey as a trace of one chunk, whose stacks are its groups.
#pragma once

#include "reader/heapwalk/survey.h"

// `time` is when the memory was as surveyed. 0 or an errno.
int snapshot_trace_write(const struct survey *survey, const struct snapshot_request *program, time_t time,
                         int fd);
