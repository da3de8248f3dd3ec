#include "reader/analysis/route.h"

enum {
    // A trend needs some samples, whatever they cost.
    FEWEST_SUMMARIES = 6,
    // What it takes to read a frame at all, as if in bytes.
    FRAME_COST = 256,
};

static uint64_t start_of(const struct input *input, uint64_t leaf)
{
    return input->facts->offset_us + (leaf ? input->leaves.items[leaf - 1].end_us : 0);
}

static uint64_t end_of(const struct input *input, uint64_t leaf)
{
    return start_of(input, leaf + 1);
}

static bool touches(const struct input *input, const struct window *window, uint64_t leaf)
{
    return window_has_begun(window, end_of(input, leaf)) && !window_is_over(window, start_of(input, leaf));
}

bool route_is_costly(const struct input *input, const struct window *window, uint64_t budget)
{
    double cost = 0;
    for (uint64_t leaf = 0; leaf < input->leaves.count; leaf++) {
        if (touches(input, window, leaf))
            cost += (double)input->leaves.items[leaf].chunks_size + LEAF_CHUNKS * FRAME_COST;
    }
    return cost > (double)budget;
}

static double cost_of_summaries(const struct input *input, const struct window *window, unsigned level)
{
    double cost = 0;
    for (uint64_t leaf = 0; leaf < input->leaves.count; leaf++) {
        if (leaf_ends_stretch(leaf, level) && touches(input, window, leaf) &&
            !window_finds_young(window, end_of(input, leaf)))
            cost += (double)input->leaves.items[leaf].summaries[level].size + FRAME_COST;
    }
    return cost;
}

uint64_t route_choose_grain(const struct input *input, const struct window *window, uint64_t budget)
{
    uint64_t leaves = 0;
    unsigned level = 0;
    for (uint64_t leaf = 0; leaf < input->leaves.count; leaf++)
        leaves += touches(input, window, leaf);
    if (leaves < FEWEST_SUMMARIES || !route_is_costly(input, window, budget))
        return 0;
    while (level + 1 < INDEX_LEVELS && leaves / leaves_at_level(level + 1) >= FEWEST_SUMMARIES &&
           cost_of_summaries(input, window, level) > (double)budget)
        level++;
    return leaves_at_level(level);
}

unsigned route_level_within(uint64_t leaf, uint64_t most_leaves)
{
    unsigned level = 0;
    while (level + 1 < INDEX_LEVELS && leaves_at_level(level + 1) <= most_leaves &&
           leaf % leaves_at_level(level + 1) == 0)
        level++;
    return level;
}

struct leg route_leg_at(const struct input *input, const struct window *window, uint64_t grain, uint64_t leaf)
{
    if (!window_has_begun(window, end_of(input, leaf)))
        return (struct leg){LEG_BEFORE, 0, leaf};
    if (!grain || !window_has_begun(window, start_of(input, leaf)))
        return (struct leg){LEG_CHUNKS, 0, leaf};
    if (window_finds_young(window, start_of(input, leaf)))
        return (struct leg){LEG_YOUNG, 0, leaf};
    struct leg leg = {LEG_SUMMARY, route_level_within(leaf, MINIMUM(grain, input->leaves.count - leaf)),
                      leaf};
    for (;; leg.level--) {
        uint64_t end_us = end_of(input, leg_end(&leg) - 1);
        if (!window_is_over(window, end_us) && !window_finds_young(window, end_us))
            return leg;
        if (!leg.level)
            return (struct leg){LEG_CHUNKS, 0, leaf};
    }
}
