#include "reader/analysis/stacks/holder_paths.h"

#include "reader/analysis/load/holdings.h"

struct path_builder {
    const struct profile *profile;
    struct holder_paths *paths;
    uint32_t *path_of_stack; // 0 until the path is needed
    struct held_sum *lost_left; // by owner: the lost blocks that no suppression has taken, less those so far
    bool has_suppressions;
};

static void add(struct held_sum *sum, struct held_sum part)
{
    sum->bytes += part.bytes;
    sum->blocks += part.blocks;
}

bool holder_paths_are_known(const struct profile *profile)
{
    for (size_t i = 0; i < profile->traces.count && !profile->snapshot; i++) {
        if (!profile->inputs[i].has_holders)
            return false;
    }
    return !profile_counts_kernel(profile);
}

static uint32_t path_of(struct path_builder *builder, uint32_t stack)
{
    const struct profile *profile = builder->profile;
    AUTO_FREE VECTOR(uint32_t) missing = {0};
    for (uint32_t at = stack; at != STACK_EMPTY && !builder->path_of_stack[at];
         at = profile->stacks.items[at].parent)
        vector_push(&missing, at);
    while (missing.count) {
        uint32_t at = missing.items[--missing.count];
        const struct frame *frame = &profile->frames.items[profile->stacks.items[at].frame];
        builder->path_of_stack[at] = (uint32_t)builder->paths->list.count;
        vector_push(&builder->paths->list,
                    (struct holder_path){
                        builder->path_of_stack[profile->stacks.items[at].parent],
                        profile->locations.items[*profile_frame_locations(profile, frame)].function});
    }
    return builder->path_of_stack[stack];
}

// A suppression also takes the lost blocks that its own lead to, which only their owners' costs show.
static struct held_sum take_lost(struct held_sum *left, struct held_sum sum)
{
    sum = (struct held_sum){MINIMUM(sum.bytes, left->bytes), MINIMUM(sum.blocks, left->blocks)};
    add(left, (struct held_sum){-sum.bytes, -sum.blocks});
    return sum;
}

static void add_holding(struct path_builder *builder, const struct input *input,
                        const struct holding *holding)
{
    const struct bucket *bucket = holding->bucket == ID_NONE ? NULL : &input->buckets.items[holding->bucket];
    const struct path_holder *holder = &input->holders.items[holding->holder];
    struct holder_link link = {0,
                               holding->stack,
                               holding->owner,
                               input->facts->is_base,
                               reachability_is_lost(holding->reachability),
                               input->facts->offset_us + holding->allocated_us,
                               holding_sum(input, holding)};
    if (bucket && bucket->suppressed_by)
        return;
    if (link.is_lost && bucket && link.owner != ID_NONE && builder->has_suppressions &&
        input->facts->was_scanned)
        link.sum = take_lost(&builder->lost_left[link.owner], link.sum);
    if (!link.sum.bytes && !link.sum.blocks)
        return;
    link.path = path_of(builder, holder->path);
    struct holder_path *path = &builder->paths->list.items[link.path];
    path->has_mixed_types |= (path->own.blocks || path->base.blocks) && path->type != holder->type;
    path->type = path->has_mixed_types ? 0 : holder->type;
    add(link.is_base ? &path->base : &path->own, link.sum);
    vector_push(&builder->paths->links, link);
}

struct holder_paths holder_paths_of(const struct profile *profile, enum cost_kind kind)
{
    struct holder_paths paths = {0};
    vector_push(&paths.list, (struct holder_path){0});
    if (!holder_paths_are_known(profile))
        return paths;
    AUTO_FREE uint32_t *path_of_stack = must_calloc(profile->stacks.count, sizeof *path_of_stack);
    AUTO_FREE struct held_sum *lost_left = must_calloc(profile->allocating.count, sizeof *lost_left);
    struct path_builder builder = {profile, &paths, path_of_stack, lost_left};
    for (size_t owner = 0; owner < profile->allocating.count; owner++) {
        const struct costs *costs = &profile->allocating.items[owner].costs;
        lost_left[owner] = (struct held_sum){costs->of[COST_UNREACHABLE], costs->unreachable_blocks};
    }
    const struct input *inputs = profile->snapshot ? profile->snapshot : profile->inputs;
    for (const struct input *input = inputs; input < inputs + (profile->snapshot ? 1 : profile->traces.count);
         input++) {
        builder.has_suppressions = false;
        vector_for_each(bucket, &input->buckets)
            builder.has_suppressions |= bucket->suppressed_by != 0;
        vector_for_each(holding, &input->holdings) {
            if ((profile->snapshot ? holding->passes_filters : holding_counts(input, holding)) &&
                (kind != COST_UNREACHABLE || reachability_is_lost(holding->reachability)))
                add_holding(&builder, input, holding);
        }
    }
    for (struct holder_path *path = vector_last(&paths.list); path > paths.list.items; path--) {
        add(&path->held, path->own);
        add(&path->base_held, path->base);
        add(&paths.list.items[path->parent].held, path->held);
        add(&paths.list.items[path->parent].base_held, path->base_held);
    }
    return paths;
}

void holder_paths_deinit(struct holder_paths *paths)
{
    vector_deinit(&paths->list);
    vector_deinit(&paths->links);
}
