// The source "faults". Each resident page counts as a block of the stack that first touched it.
#pragma once

#include "reader/record/events/events.h"
#include "reader/record/faults/files.h"
#include "reader/record/faults/rings.h"
#include "reader/record/rss/process_info.h"

struct last_sample {
    uint64_t thread, address, event;
};

struct faults {
    struct events *events;
    struct process_info *process;
    struct layer *layer;
    uint64_t start_us; // of the recording, on the monotonic clock
    struct rings rings;
    struct mapped_files files;
    struct last_sample *last_samples; // for each ring
    struct id_map thread_ids;
    uint64_t samples, lost_samples;
    bool has_missed_mappings;

    // The regions are the pagemap windows that have had a fault. They are checked in turn for pages that are
    // gone.
    struct id_map region_ids;
    VECTOR(uint64_t) regions;
    size_t next_region;
};

// Returns NULL on failure. With `from_exec`, sampling starts when the process calls exec.
struct faults *faults_new(struct events *events, struct process_info *process, uint64_t start_us,
                          bool from_exec, struct error *error);
void faults_free(struct faults *faults);

// Processes the samples from before `horizon_us` on the monotonic clock.
void faults_take(struct faults *faults, uint64_t horizon_us);

// Checks the next few regions, and frees the pages that the program has given up. Call it once for each
// chunk.
void faults_check_some_pages(struct faults *faults);

// Takes the last samples, and checks all pages.
void faults_finish(struct faults *faults);
