// Opens the kernel's samples of page faults.
#pragma once

#include "share/util/error.h"

#include <linux/perf_event.h>
#include <sys/types.h>

// What this kernel offers to this user. The error says why it offers nothing.
bool fault_events_probe(struct perf_event_attr *attributes, struct error *error);

// -1 and errno on failure.
int fault_event_open(const struct perf_event_attr *attributes, pid_t tid, int cpu);

// Sets the error for that errno, and is false.
bool fault_events_explain(int cause, struct error *error);
