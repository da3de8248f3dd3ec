#include "reader/analysis/load/read_plan.h"

enum {
    // A trend needs several samples, so this many summaries are read whatever they cost.
    FEWEST_SUMMARIES = 6,
    // The fixed cost of reading one compressed frame, expressed in bytes.
    FRAME_COST = 256,
};

static uint64_t start_of(const struct input *input, uint64_t segment)
{
    return input->facts->offset_us + (segment ? input->segments.items[segment - 1].end_us : 0);
}

static uint64_t end_of(const struct input *input, uint64_t segment)
{
    return start_of(input, segment + 1);
}

static bool touches(const struct input *input, const struct window *window, uint64_t segment)
{
    return window_has_begun(window, end_of(input, segment)) &&
           !window_is_over(window, start_of(input, segment));
}

bool plan_is_costly(const struct input *input, const struct window *window, uint64_t budget)
{
    double cost = 0;
    for (uint64_t segment = 0; segment < input->segments.count; segment++) {
        if (touches(input, window, segment))
            cost += (double)input->segments.items[segment].chunks_size + SEGMENT_CHUNKS * FRAME_COST;
    }
    return cost > (double)budget;
}

static double cost_of_summaries(const struct input *input, const struct window *window, unsigned level)
{
    double cost = 0;
    for (uint64_t segment = 0; segment < input->segments.count; segment++) {
        if (segment_ends_span(segment, level) && touches(input, window, segment) &&
            !window_finds_young(window, end_of(input, segment)))
            cost += (double)input->segments.items[segment].summaries[level].size + FRAME_COST;
    }
    return cost;
}

uint64_t plan_choose_resolution(const struct input *input, const struct window *window, uint64_t budget)
{
    uint64_t segments = 0;
    unsigned level = 0;
    for (uint64_t segment = 0; segment < input->segments.count; segment++)
        segments += touches(input, window, segment);
    if (segments < FEWEST_SUMMARIES || !plan_is_costly(input, window, budget))
        return 0;
    while (level + 1 < INDEX_LEVELS && segments / segments_at_level(level + 1) >= FEWEST_SUMMARIES &&
           cost_of_summaries(input, window, level) > (double)budget)
        level++;
    return segments_at_level(level);
}

unsigned plan_level_within(uint64_t segment, uint64_t most_segments)
{
    unsigned level = 0;
    while (level + 1 < INDEX_LEVELS && segments_at_level(level + 1) <= most_segments &&
           segment % segments_at_level(level + 1) == 0)
        level++;
    return level;
}

struct read_step plan_step_at(const struct input *input, const struct window *window, uint64_t resolution,
                              uint64_t segment)
{
    if (!window_has_begun(window, end_of(input, segment)))
        return (struct read_step){READ_METRICS, 0, segment};
    if (!resolution || !window_has_begun(window, start_of(input, segment)))
        return (struct read_step){READ_CHUNKS, 0, segment};
    if (window_finds_young(window, start_of(input, segment)))
        return (struct read_step){READ_LATE_FREES, 0, segment};
    struct read_step read_step = {
        READ_SUMMARY, plan_level_within(segment, MINIMUM(resolution, input->segments.count - segment)),
        segment};
    for (;; read_step.level--) {
        uint64_t end_us = end_of(input, read_step_end(&read_step) - 1);
        if (!window_is_over(window, end_us) && !window_finds_young(window, end_us))
            return read_step;
        if (!read_step.level)
            return (struct read_step){READ_CHUNKS, 0, segment};
    }
}
