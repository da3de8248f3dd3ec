#include "reader/analysis/tallies.h"

void tallies_deinit(struct tallies *tallies)
{
    vector_deinit(&tallies->list);
    id_map_deinit(&tallies->indexes);
}

void tallies_add(struct tallies *tallies, uint32_t id, const struct costs *costs)
{
    uint32_t index = id_map_intern(&tallies->indexes, id, (uint32_t)tallies->list.count);
    if (index == tallies->list.count)
        vector_push(&tallies->list, (struct tally){id});
    costs_add(&tallies->list.items[index].costs, costs);
}

static int compare_ranks(const void *first, const void *second)
{
    const struct tally *a = first, *b = second;
    return a->rank_cost != b->rank_cost ? COMPARE(b->rank_cost, a->rank_cost) : COMPARE(a->id, b->id);
}

void tallies_rank(struct tallies *tallies, enum cost_kind kind)
{
    size_t kept = 0;
    vector_for_each(tally, &tallies->list) {
        tally->rank_cost = tally->costs.of[kind];
        if (tally->rank_cost)
            tallies->list.items[kept++] = *tally;
    }
    tallies->list.count = kept;
    vector_sort(&tallies->list, compare_ranks);
}
