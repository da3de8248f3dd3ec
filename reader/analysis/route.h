// Decides how each part of an indexed trace is read, so that a long window takes little more than a short
// one.
#pragma once

#include "reader/analysis/input.h"

// Times are as --from counts.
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

enum leg_kind {
    LEG_CHUNKS,
    LEG_BEFORE, // the window has not begun, so only readings count
    LEG_SUMMARY,
    LEG_YOUNG, // no new block counts, so only elders do
};

// A stretch, and how it is read.
struct leg {
    enum leg_kind kind;
    unsigned level;
    uint64_t first_leaf;
};

static inline uint64_t leg_end(const struct leg *leg)
{
    return leg->first_leaf + leaves_at_level(leg->level);
}

// Whether the chunks cost more to read than `budget`, which is in bytes.
bool route_is_costly(const struct input *input, const struct window *window, uint64_t budget);

// The length in leaves of the longest summaries to read. It is the least that keeps to the budget, since a
// stack's curve gets a sample only at their ends. 0 where the chunks are to be read.
uint64_t route_choose_grain(const struct input *input, const struct window *window, uint64_t budget);

// With a `grain` of 0, the window's own chunks are all read.
struct leg route_leg_at(const struct input *input, const struct window *window, uint64_t grain,
                        uint64_t leaf);

// The highest level of a stretch that starts with `leaf`, and has at most so many.
unsigned route_level_within(uint64_t leaf, uint64_t most_leaves);
