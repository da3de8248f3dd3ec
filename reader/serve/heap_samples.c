#include "reader/serve/heap_samples.h"

struct heap_baseline {
    uint64_t generation;
    size_t stack_count, count;
    struct pprof_sample total;
    struct pprof_sample samples[]; // of the largest stacks, with their indexes in place of their ids
};

static struct pprof_sample sample_of(uint32_t stack, struct stack_sums sums)
{
    return (struct pprof_sample){stack,
                                 {sums.allocations, sums.allocated_bytes, sums.live_blocks, sums.live_bytes}};
}

static void subtract(struct pprof_sample *sample, struct pprof_sample part)
{
    for (size_t i = 0; i < PPROF_VALUES; i++)
        sample->values[i] -= part.values[i];
}

static pprof_samples all_samples(const struct running_totals *totals)
{
    pprof_samples samples = {0};
    vector_for_each(stack, &totals->stacks)
        vector_push(&samples, sample_of(stack->stack, stack->sums));
    return samples;
}

// Adds the sample that makes the others add up to `total`.
static void add_rest(pprof_samples *samples, struct pprof_sample total)
{
    vector_for_each(sample, samples)
        subtract(&total, *sample);
    vector_push(samples, total);
}

pprof_samples heap_samples_now(struct running_totals *totals)
{
    pprof_samples samples = all_samples(totals);
    AUTO_FREE bool *is_chosen = pprof_choose(&samples, PPROF_MOST_SAMPLES);
    samples.count = 0;
    for (size_t i = 0; i < totals->stacks.count; i++) {
        struct running_stack *stack = &totals->stacks.items[i];
        if (is_chosen[i]) {
            vector_push(&samples, sample_of(stack->stack, stack->sums));
            subtract(vector_last(&samples), sample_of(0, stack->unlisted));
        } else {
            stack->unlisted = (struct stack_sums){stack->sums.allocations, stack->sums.allocated_bytes};
        }
    }
    add_rest(&samples, sample_of(PPROF_OTHER_STACKS, running_totals_sum(totals)));
    return samples;
}

struct heap_baseline *heap_baseline_new(const struct running_totals *totals)
{
    AUTO_FREE pprof_samples samples = all_samples(totals);
    AUTO_FREE bool *is_chosen = pprof_choose(&samples, PPROF_MOST_SAMPLES);
    struct heap_baseline *baseline =
        must_calloc(1, sizeof *baseline + MINIMUM(samples.count, PPROF_MOST_SAMPLES) * sizeof *samples.items);
    *baseline = (struct heap_baseline){totals->generation, samples.count, 0,
                                       sample_of(0, running_totals_sum(totals))};
    for (uint32_t i = 0; i < samples.count; i++) {
        if (is_chosen[i])
            baseline->samples[baseline->count++] = sample_of(i, totals->stacks.items[i].sums);
    }
    return baseline;
}

// The change of a stack that the baseline has left out is known only as part of the rest.
pprof_samples heap_samples_since(const struct running_totals *totals, const struct heap_baseline *baseline)
{
    pprof_samples samples = {0};
    bool has_same_indexes = baseline->generation == totals->generation;
    for (size_t i = 0; has_same_indexes && i < baseline->count; i++) {
        const struct running_stack *stack = &totals->stacks.items[baseline->samples[i].stack];
        vector_push(&samples, sample_of(stack->stack, stack->sums));
        subtract(vector_last(&samples), baseline->samples[i]);
    }
    for (size_t i = baseline->stack_count; has_same_indexes && i < totals->stacks.count; i++)
        vector_push(&samples, sample_of(totals->stacks.items[i].stack, totals->stacks.items[i].sums));
    pprof_fold(&samples, PPROF_MOST_SAMPLES);
    samples.count--;
    struct pprof_sample change = sample_of(PPROF_OTHER_STACKS, running_totals_sum(totals));
    subtract(&change, baseline->total);
    add_rest(&samples, change);
    return samples;
}
