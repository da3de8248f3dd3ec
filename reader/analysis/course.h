// Keeps a profile's figures over time: the readings, the timeline, and the times of the stacks' samples.
#pragma once

#include "reader/analysis/player.h"

// Starts zeroed but for the first three. Of a base it takes only what was lost and whether it was scanned.
struct course {
    struct profile *profile;
    const struct window *window;
    bool is_base;
    bool has_begun;
    uint64_t rss;
    // The window is cut into MAX_SAMPLES equal parts, and each part in which a step ends gives one sample.
    uint64_t sampled_parts; // a bit for each
};

// Leaves the chunk after its readings.
void course_take_readings(struct course *course, struct player *player);

// Where among its `changes` a stack keeps those of a step that ends then.
size_t course_part_at(const struct course *course, uint64_t step_end_us);

void course_add_moment(struct course *course, uint64_t time_us, uint64_t live_bytes);
void course_end_chunk(struct course *course, const struct player *player, uint64_t live_bytes);

// Closes the gaps between the samples.
void course_finish(struct course *course);
