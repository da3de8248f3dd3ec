// The first pass over a trace that is to be rewritten. It takes the definitions, and all that decides how the
// trace is cut into steps.
#pragma once

#include "reader/trace/file_reader.h"
#include "reader/trace/overview.h"
#include "reader/trace/rewrite/definitions.h"
#include "reader/trace/rewrite/time_steps.h"
#include "share/protocol/control.h"

// A record that is neither a definition nor a chunk.
struct scanned_annotation {
    uint64_t type, chunks_before;
};

struct bucket_weight {
    uint64_t live_bytes, most_bytes; // at the end, and at any time
};

struct trace_scan {
    struct overview overview;
    chunk_ends ends;
    VECTOR(struct scanned_annotation) annotations;
    uint64_t record_count; // after the overview, as far as the file is sound
    bool is_damaged; // beyond those, as after a power cut
    // These three are the last image's.
    buffer command;
    bool was_attached;
    uint64_t sample_interval;
    uint64_t missed[MISSED_KINDS];
    struct folded_process process;
    VECTOR(struct bucket_weight) weights; // by bucket
};

// `definitions` may be NULL unless the buckets are to be weighed. Call trace_scan_deinit() even after a
// failure.
bool trace_scan_init(struct trace_scan *scan, int fd, struct definitions *definitions, bool weighs,
                     struct error *error);
void trace_scan_deinit(struct trace_scan *scan);

// Whether the process was killed or failed, so that its last minutes matter.
bool process_ended_badly(const struct folded_process *process);
