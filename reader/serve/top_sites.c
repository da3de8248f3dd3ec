#include "reader/serve/top_sites.h"

// A name an hour, and up to 200 at once.
#define NAME_COST_US ((uint64_t)3600000000)
#define NAME_ADVANCE_US (200 * NAME_COST_US)

struct candidate {
    struct top_site top;
    double weight;
};

static int by_weight(const void *a, const void *b)
{
    const struct candidate *first = a, *second = b;
    return COMPARE(second->weight, first->weight) ?: COMPARE(first->top.key, second->top.key);
}

static bool may_name(struct top_sites *top, uint64_t key, uint64_t now_us)
{
    if (id_map_find(&top->named, key) != ID_NONE)
        return true;
    if (top->paid_until_us >= now_us + NAME_ADVANCE_US)
        return false;
    top->paid_until_us = MAXIMUM(top->paid_until_us, now_us) + NAME_COST_US;
    return id_map_add(&top->named, key);
}

void top_sites_choose(struct top_sites *top, const struct running_totals *totals, uint64_t now_us)
{
    AUTO(id_map) shown = {0};
    AUTO_FREE VECTOR(struct candidate) candidates = {0};
    vector_for_each(site, &top->list)
        id_map_add(&shown, site->key);
    top->others.bytes = 0;
    vector_for_each(site, &totals->sites) {
        uint32_t index = id_map_find(&shown, site->key);
        // A site that swings keeps its place, and one that has just caused a kill gets one. An old release's
        // sites give way to the new one's.
        double weight =
            (double)site->level.high + (double)(int64_t)site->level.bytes + (double)site->restarted_bytes / 4;
        if (index != ID_NONE)
            vector_push(&candidates,
                        (struct candidate){{site->key, top->list.items[index].growth, site}, 2 * weight});
        else if (weight > 0)
            vector_push(&candidates, (struct candidate){{site->key, 0, site}, weight});
        top->others.bytes += site->level.bytes;
    }
    vector_sort(&candidates, by_weight);
    uint64_t growth = totals->growth - top->growth;
    top->list.count = 0;
    vector_for_each(candidate, &candidates) {
        const struct level *level = &candidate->top.site->level;
        if (top->list.count == MOST_TOP_SITES || !may_name(top, candidate->top.key, now_us))
            continue;
        growth -= MINIMUM(level->growth - candidate->top.growth, growth);
        top->others.bytes -= level->bytes;
        vector_push(&top->list, (struct top_site){candidate->top.key, level->growth, candidate->top.site});
    }
    top->others.growth += growth;
    top->growth = totals->growth;
}

void top_sites_deinit(struct top_sites *top)
{
    vector_deinit(&top->list);
    id_map_deinit(&top->named);
}
