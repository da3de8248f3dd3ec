#include "reader/trace/rewrite/time_steps.h"

enum {
    UNTOUCHED_US = 300000000,
    UNTOUCHED_FROM_STEPS = 64, // with fewer steps in an age, less time is untouched
    // A trend is judged by 64 samples of a process's life.
    STEPS_IN_LIFE = 128,
    SHORTEST_FOLDED_STEP_US = 1 << 18,
};

// Steps are powers of two on the wall clock, so that those of a later rewrite consist of whole earlier ones.
static uint64_t step_at(const struct time_rule *rule, uint64_t before_end_us, uint64_t life_us)
{
    uint64_t steps = steps_in_age(rule->coarseness), age_us = before_end_us + rule->since_end_us;
    uint64_t step_us = (rule->keeps_end_fine ? before_end_us : age_us) / steps;
    if (rule->is_fold)
        step_us = MAXIMUM(step_us, SHORTEST_FOLDED_STEP_US);
    else if (age_us < UNTOUCHED_US / UNTOUCHED_FROM_STEPS * MINIMUM(steps, UNTOUCHED_FROM_STEPS))
        step_us = 0;
    else
        step_us = MINIMUM(step_us, life_us / MINIMUM(STEPS_IN_LIFE, 16 * steps));
    return (uint64_t)1 << (63 - __builtin_clzll(step_us | 1));
}

// A step that would hide a rise and fall is cut at its top.
static void keep_top(struct chunk_end *before, const struct chunk_end *last)
{
    struct chunk_end *top = before;
    for (struct chunk_end *end = before; end < last; end++)
        top = end->bytes > top->bytes ? end : top;
    top->ends_step |= top->bytes - top->bytes / 8 > MAXIMUM(before->bytes, last->bytes);
}

void time_steps_choose(chunk_ends *ends, const struct time_rule *rule)
{
    if (!ends->count)
        return;
    struct chunk_end *first = ends->items, *last = vector_last(ends), *before = first;
    first->ends_step = last->ends_step = true;
    for (struct chunk_end *end = first + 1; end <= last; end++) {
        uint64_t step_us = step_at(rule, last->wall_us - end->wall_us, last->wall_us - first->wall_us);
        if (!end->ends_step && end->wall_us / step_us == end[1].wall_us / step_us)
            continue;
        end->ends_step = true;
        keep_top(before, end);
        before = end;
    }
}
