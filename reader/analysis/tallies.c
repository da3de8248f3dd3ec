#include "reader/analysis/tallies.h"

void tallies_deinit(struct tallies *tallies)
{
    vector_for_each(tally, &tallies->list)
        free(tally->changes);
    vector_deinit(&tallies->list);
    id_map_deinit(&tallies->indexes);
}

void tallies_add(struct tallies *tallies, uint32_t id, const struct profile *profile,
                 const struct allocating_stack *stack)
{
    uint32_t index = id_map_intern(&tallies->indexes, id, (uint32_t)tallies->list.count);
    if (index == tallies->list.count)
        vector_push(&tallies->list, (struct tally){id, (uint32_t)(stack - profile->allocating.items)});
    struct tally *tally = &tallies->list.items[index];
    // Lines are better taken from the present build than from the base.
    if (profile->allocating.items[tally->member].is_base)
        tally->member = (uint32_t)(stack - profile->allocating.items);
    costs_add(stack->is_base ? &tally->base : &tally->costs, &stack->costs);
    changes_add(&tally->changes, stack->changes, profile->sample_count);
}

static int compare_ranks(const void *first, const void *second)
{
    const struct tally *a = first, *b = second;
    return a->rank_cost != b->rank_cost ? COMPARE(b->rank_cost, a->rank_cost) : COMPARE(a->id, b->id);
}

void tallies_rank(struct tallies *tallies, const struct profile *profile, enum cost_kind kind,
                  bool keep_growing)
{
    size_t kept = 0;
    vector_for_each(tally, &tallies->list) {
        uint64_t cost = tally->costs.of[kind], base = tally->base.of[kind];
        struct samples samples = samples_of(profile, tally->changes);
        tally->rank_cost = MAXIMUM(cost, base) - MINIMUM(cost, base);
        tally->trend = trend_of(&samples, &tally->costs);
        if (tally->rank_cost || (keep_growing && tally->trend.kind == TREND_GROWING))
            tallies->list.items[kept++] = *tally;
        else
            free(tally->changes);
    }
    tallies->list.count = kept;
    vector_sort(&tallies->list, compare_ranks);
}
