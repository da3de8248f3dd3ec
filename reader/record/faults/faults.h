// The faults source: each page is a block of the stack that first touched it, for as long as it is resident.
#pragma once

#include "reader/record/events.h"
#include "reader/record/faults/files.h"
#include "reader/record/faults/rings.h"
#include "reader/record/rss/gauges.h"

struct last_sample {
    uint64_t thread, address, event;
};

struct faults {
    struct events *events;
    struct gauges *gauges;
    struct layer *layer;
    uint64_t start_us; // of the recording, on the monotonic clock
    struct rings rings;
    struct mapped_files files;
    struct last_sample *last_samples; // for each ring
    struct id_map thread_ids;
    uint64_t samples, lost_samples;
    bool has_missed_mappings;

    // Stretches of addresses that have had a fault, which are checked in turn.
    struct id_map region_ids;
    VECTOR(uint64_t) regions;
    size_t next_region;
};

// NULL on failure. With `from_exec`, it starts once the process calls exec.
struct faults *faults_new(struct events *events, struct gauges *gauges, uint64_t start_us, bool from_exec,
                          struct error *error);
void faults_free(struct faults *faults);

// Takes the samples from before this moment on the monotonic clock.
void faults_take(struct faults *faults, uint64_t horizon_us);

// Frees the pages, among some, that the program has given up. Once for each chunk.
void faults_check_some_pages(struct faults *faults);

// Takes the last samples, and checks all pages.
void faults_finish(struct faults *faults);
