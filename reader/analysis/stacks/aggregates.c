#include "reader/analysis/stacks/aggregates.h"

void aggregates_deinit(struct aggregates *aggregates)
{
    vector_for_each(aggregate, &aggregates->list)
        free(aggregate->changes);
    vector_deinit(&aggregates->list);
    id_map_deinit(&aggregates->indexes);
}

struct aggregate *aggregates_add(struct aggregates *aggregates, uint64_t key, const struct profile *profile,
                                 const struct allocating_stack *stack)
{
    uint32_t owner = (uint32_t)(stack - profile->allocating.items);
    uint32_t index = id_map_intern(&aggregates->indexes, key, (uint32_t)aggregates->list.count);
    if (index == aggregates->list.count)
        vector_push(&aggregates->list, (struct aggregate){(uint32_t)key, owner});
    struct aggregate *aggregate = &aggregates->list.items[index];
    // Prefer a member that is not from the base, whose lines may be those of another build.
    if (profile->allocating.items[aggregate->member].is_base)
        aggregate->member = owner;
    costs_add(stack->is_base ? &aggregate->base : &aggregate->costs, &stack->costs);
    changes_add(&aggregate->changes, stack->changes);
    if (owner < profile->trends.count)
        trend_add(&aggregate->trend, &profile->trends.items[owner]);
    return aggregate;
}

enum trend_kind aggregate_trend_kind(const struct aggregate *aggregate, const struct profile *profile)
{
    struct samples samples = samples_of(profile, aggregate->changes);
    return trend_kind_of(&aggregate->trend, &samples, &aggregate->costs);
}

static int compare_ranks(const void *first, const void *second)
{
    const struct aggregate *a = first, *b = second;
    return a->rank_cost != b->rank_cost ? COMPARE(b->rank_cost, a->rank_cost) : COMPARE(a->id, b->id);
}

static int compare_growth(const void *first, const void *second)
{
    const struct aggregate *a = first, *b = second;
    if (a->trend.site_bytes_per_s != b->trend.site_bytes_per_s)
        return COMPARE(b->trend.site_bytes_per_s, a->trend.site_bytes_per_s);
    return a->trend.bytes_per_s != b->trend.bytes_per_s ? COMPARE(b->trend.bytes_per_s, a->trend.bytes_per_s)
                                                        : compare_ranks(a, b);
}

void aggregates_rank(struct aggregates *aggregates, enum cost_kind kind, bool keep_growing)
{
    size_t kept = 0;
    vector_for_each(aggregate, &aggregates->list) {
        uint64_t cost = aggregate->costs.of[kind], base = aggregate->base.of[kind];
        aggregate->rank_cost = MAXIMUM(cost, base) - MINIMUM(cost, base);
        if (aggregate->rank_cost || (keep_growing && aggregate->trend.bytes_per_s))
            aggregates->list.items[kept++] = *aggregate;
        else
            free(aggregate->changes);
    }
    aggregates->list.count = kept;
    vector_sort(&aggregates->list, keep_growing ? compare_growth : compare_ranks);
}

struct aggregates aggregates_by_group(const struct profile *profile, enum cost_kind kind)
{
    struct aggregates groups = {0};
    bool has_group_frames = false;
    vector_for_each(frame, &profile->frames)
        has_group_frames |= frame->kind == FRAME_GROUP;
    if (!has_group_frames)
        return groups;
    vector_for_each(allocating, &profile->allocating) {
        const struct stack *root = &profile->stacks.items[allocating->stack];
        while (profile->has_groups && root->parent != STACK_EMPTY)
            root = &profile->stacks.items[root->parent];
        const struct frame *frame = &profile->frames.items[root->frame];
        if (frame->kind == FRAME_GROUP)
            aggregates_add(&groups, *profile_frame_locations(profile, frame), profile, allocating);
    }
    aggregates_rank(&groups, kind, false);
    return groups;
}
