// Opens the perf events that sample page faults.
#pragma once

#include "share/util/error.h"

#include <linux/perf_event.h>
#include <sys/types.h>

// Finds the best attributes that this kernel allows this user. If it allows none, the error says why.
bool fault_events_probe(struct perf_event_attr *attributes, struct error *error);

// Returns a descriptor, or -1 with errno set.
int fault_event_open(const struct perf_event_attr *attributes, pid_t tid, int cpu);

// Sets the error to explain the errno `cause`, and returns false.
bool fault_events_explain(int cause, struct error *error);
