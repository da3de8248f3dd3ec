// Steps through one trace chunk by chunk. Where the read plan allows, it gives the chunk's totals from the
// index instead of the chunk.
#pragma once

#include "reader/analysis/load/read_plan.h"
#include "reader/trace/series_reader.h"

// Set the first five fields and zero the rest. Its fields refer to one another, so it must not be moved.
struct chunk_iterator {
    struct input *input;
    const struct window *window;
    uint64_t resolution; // see plan_choose_resolution
    bool reads_every_chunk; // of the window, whatever the resolution
    bool saves_memory; // holds no more than its next records between chunks, as one of many traces must

    struct file_reader file;
    struct series_reader series;
    struct read_step read_step;
    bool has_chunk, awaits_scan;
    struct cursor chunk; // the next chunk or its totals, from the metrics on
    uint64_t index, start_us, end_us, reported_offset;
    // Blocks count if they were allocated in the `counted` chunks from `first_counted` on.
    uint64_t first_counted, counted;
    // For blocks that were allocated before this chunk, frees come from the late frees and not from the
    // summary.
    uint64_t late_frees_end;
    VECTOR(uint64_t) chunk_ends; // for an observer: when each chunk outside a long step ended
    uint64_t metrics[METRIC_KINDS], first_own_mappings;
    uint64_t *held; // each bucket's counted live bytes, if they must leave the curves when the process ends
};

void iterator_init(struct chunk_iterator *iterator, struct progress *progress);
void iterator_deinit(struct chunk_iterator *iterator);

// Moves to the next chunk, once this one has been counted. If this one's cursor has failed, the trace ends
// here.
void iterator_advance(struct chunk_iterator *iterator, struct progress *progress);

static inline bool iterator_ends_read_step(const struct chunk_iterator *iterator)
{
    return iterator->index + 1 == read_step_end(&iterator->read_step) * SEGMENT_CHUNKS;
}

static inline bool iterator_is_in_long_step(const struct chunk_iterator *iterator, uint64_t chunk)
{
    return iterator->resolution && chunk / SEGMENT_CHUNKS < iterator->input->segments.count;
}

// Returns when the current chunk's time step ends. A time step is a span as long as the resolution, or the
// chunk alone if the resolution is 0.
uint64_t iterator_step_end(const struct chunk_iterator *iterator);

// Returns a time within the time step of a counted chunk, or at its end. This needs `chunk_ends`.
uint64_t iterator_time_of(const struct chunk_iterator *iterator, uint64_t chunk);

// These three invalidate `chunk` if it is a real chunk, but not if it came from the index. The cursor that
// they return has failed if the file is damaged.
struct cursor iterator_read_summary(struct chunk_iterator *iterator, const struct read_step *read_step);
void iterator_seek_chunks(struct chunk_iterator *iterator, uint64_t segment);
struct cursor iterator_read_chunk(struct chunk_iterator *iterator);
