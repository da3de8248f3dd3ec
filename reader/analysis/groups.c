#include "reader/analysis/groups.h"

struct tallies groups_of(const struct profile *profile)
{
    struct tallies groups = {0};
    vector_for_each(allocating, &profile->allocating) {
        const struct stack *root = &profile->stacks.items[allocating->stack];
        while (profile->has_groups && root->parent != STACK_EMPTY)
            root = &profile->stacks.items[root->parent];
        const struct frame *frame = &profile->frames.items[root->frame];
        if (frame->kind == FRAME_GROUP)
            tallies_add(&groups, *profile_frame_locations(profile, frame), profile, allocating);
    }
    return groups;
}
