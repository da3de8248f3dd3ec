// The read plan decides how each part of an indexed trace is read, so that a long window takes little more
// time than a short one.
#pragma once

#include "reader/analysis/load/input.h"

// All times are on the clock of --from.
struct window {
    uint64_t from_us, to_us, older_than_us; // as in the query
    uint64_t end_us;
};

static inline bool window_has_begun(const struct window *window, uint64_t chunk_end_us)
{
    return !window->from_us || chunk_end_us > window->from_us;
}

static inline bool window_is_over(const struct window *window, uint64_t chunk_start_us)
{
    return window->to_us && chunk_start_us >= window->to_us;
}

static inline bool window_finds_young(const struct window *window, uint64_t chunk_end_us)
{
    return window->older_than_us && chunk_end_us + window->older_than_us > window->end_us;
}

enum read_step_kind {
    READ_CHUNKS,
    READ_METRICS, // the window has not begun, so only metrics count
    READ_SUMMARY,
    READ_LATE_FREES, // new blocks are too young to count, so only late frees do
};

// One step of the read plan: a span of index segments, and how it is read.
struct read_step {
    enum read_step_kind kind;
    unsigned level;
    uint64_t first_segment;
};

static inline uint64_t read_step_end(const struct read_step *read_step)
{
    return read_step->first_segment + segments_at_level(read_step->level);
}

// Returns whether reading the window's chunks would cost more than `budget` bytes.
bool plan_is_costly(const struct input *input, const struct window *window, uint64_t budget);

// Returns the resolution, which is the length in segments of the longest summaries to read, or 0 to read the
// chunks. It is the finest that fits the budget, because curves get samples only where summaries end.
uint64_t plan_choose_resolution(const struct input *input, const struct window *window, uint64_t budget);

// Returns the read step that starts at `segment`. With a resolution of 0, all chunks in the window are read.
struct read_step plan_step_at(const struct input *input, const struct window *window, uint64_t resolution,
                              uint64_t segment);

// Returns the highest level of a span that starts at `segment` and has at most `most_segments`.
unsigned plan_level_within(uint64_t segment, uint64_t most_segments);
