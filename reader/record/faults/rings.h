// Reads perf's records of one process's page faults and new mappings, from one ring buffer for each
// processor.
#pragma once

#include "share/linux/fault_events.h"
#include "share/util/cursor.h"
#include "share/util/memory.h"

struct ring {
    int cpu, fd;
    struct perf_event_mmap_page *page;
    uint64_t head, tail;
};

struct rings {
    struct perf_event_attr attributes;
    VECTOR(struct ring) list;
    VECTOR(int) events;
    size_t page_size, data_size;
    int ready; // readable when a ring is filling up
    bool was_nearly_full;
    uint8_t *unwrapped;
};

// Samples the process's threads, and any that they start. Call rings_deinit() even after a failure.
bool rings_init(struct rings *rings, pid_t pid, bool from_exec, struct error *error);
void rings_deinit(struct rings *rings);

// `ring` is an index into the list of rings. The record is valid only during the call.
typedef void ring_callback(void *context, size_t ring, const struct perf_event_header *header,
                           uint64_t time_ns, struct cursor content);

// Passes on the records from before `horizon_ns` on the monotonic clock, in the order of time.
void rings_drain(struct rings *rings, uint64_t horizon_ns, ring_callback *callback, void *context);

// Ends the sampling, and returns how many faults there were.
uint64_t rings_stop(struct rings *rings);
