// Keeps a profile's time series: the metrics, the timeline, and the sample times of the stacks' curves.
#pragma once

#include "reader/analysis/load/chunk_iterator.h"

// Set the first four fields and zero the rest. From a base it takes only the losses and whether it was
// scanned.
struct series {
    struct profile *profile;
    const struct window *window;
    bool is_base;
    bool is_open_ended; // the trace is still growing, so the samples are kept valid after each chunk
    bool has_begun;
    uint64_t rss;
    // The breakdown starts once it has every process that was running already, or at that time.
    size_t awaited_scans;
    uint64_t last_awaited_us;
    // A window with a known end is cut into MAX_SAMPLES equal parts, and each part in which a time step ends
    // gives one sample. This has a bit for each such part.
    uint64_t sampled_parts;
    // An open-ended window starts a new sample once the last one is this long.
    uint64_t sample_length_us;
};

// Leaves the iterator's chunk after its metrics.
void series_take_metrics(struct series *series, struct chunk_iterator *iterator);

// A process that was running already counts from the start of a merge, although it was attached to later than
// the first. The iterator must stand at its first chunk.
void series_take_first_rss(struct series *series, struct chunk_iterator *iterator);

// Takes an ended process out of the RSS and its breakdown.
void series_end_process(struct series *series, const struct chunk_iterator *iterator);

// Returns the index in the stacks' `changes` for the next chunk, whose time step ends at `step_end_us`.
size_t series_choose_sample(struct series *series, uint64_t step_end_us);

void series_add_moment(struct series *series, uint64_t time_us, uint64_t live_bytes);
void series_end_chunk(struct series *series, const struct chunk_iterator *iterator, size_t sample,
                      uint64_t live_bytes, uint64_t work);

// Closes the gaps between the samples of a window with a known end.
void series_finish(struct series *series);
