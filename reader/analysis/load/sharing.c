#include "reader/analysis/load/sharing.h"

#include "share/util/hash.h"

// The new ids of an input's definitions of one kind, which had the ids from `first` on.
struct renumbering {
    uint32_t first;
    VECTOR(uint32_t) ids;
};

static void renumbering_deinit(struct renumbering *renumbering)
{
    vector_deinit(&renumbering->ids);
}

static uint32_t renumbered(const struct renumbering *renumbering, uint32_t id)
{
    size_t index = (size_t)id - renumbering->first;
    return index < renumbering->ids.count ? renumbering->ids.items[index] : id;
}

// Gives the next definition the id of its equal. Returns true if it has none, and so takes `fresh_id`.
static bool renumber_next(struct renumbering *renumbering, struct id_map *known, uint64_t key,
                          uint32_t fresh_id)
{
    vector_push(&renumbering->ids, id_map_intern(known, key, fresh_id));
    return *vector_last(&renumbering->ids) == fresh_id;
}

void sharing_deinit(struct sharing *sharing)
{
    id_map_deinit(&sharing->modules);
    id_map_deinit(&sharing->frames);
    id_map_deinit(&sharing->stacks);
}

static void share_modules(struct sharing *sharing, struct profile *profile, struct renumbering *modules)
{
    uint32_t count = modules->first;
    for (size_t id = modules->first; id < profile->modules.count; id++) {
        struct profile_module module = profile->modules.items[id];
        uint64_t key = hash_bytes(hash_pair(module.path, 0), module.build_id.bytes, module.build_id.size);
        if (renumber_next(modules, &sharing->modules, key, count))
            profile->modules.items[count++] = module;
    }
    profile->modules.count = count;
}

static void share_frames(struct sharing *sharing, struct profile *profile, const struct renumbering *modules,
                         struct renumbering *frames, uint32_t first_location)
{
    AUTO_FREE VECTOR(uint32_t) kept = {0};
    uint32_t count = frames->first;
    for (size_t id = frames->first; id < profile->frames.count; id++) {
        struct frame frame = profile->frames.items[id];
        const uint32_t *locations = profile_frame_locations(profile, &frame);
        frame.module = renumbered(modules, frame.module);
        uint64_t key = hash_bytes(hash_pair((uint64_t)frame.module << 32 | frame.kind, frame.offset),
                                  locations, frame.location_count * sizeof *locations);
        if (!renumber_next(frames, &sharing->frames, key, count))
            continue;
        frame.first_location = frame.location_count ? first_location + (uint32_t)kept.count : 0;
        for (uint32_t i = 0; i < frame.location_count; i++)
            vector_push(&kept, locations[i]);
        profile->frames.items[count++] = frame;
    }
    profile->frames.count = count;
    profile->frame_locations.count = first_location;
    vector_for_each(location, &kept)
        vector_push(&profile->frame_locations, *location);
}

static void share_stacks(struct sharing *sharing, struct profile *profile, const struct renumbering *frames,
                         struct renumbering *stacks)
{
    uint32_t count = stacks->first;
    for (size_t id = stacks->first; id < profile->stacks.count; id++) {
        struct stack stack = {renumbered(stacks, profile->stacks.items[id].parent),
                              renumbered(frames, profile->stacks.items[id].frame)};
        if (renumber_next(stacks, &sharing->stacks, (uint64_t)stack.parent << 32 | stack.frame, count))
            profile->stacks.items[count++] = stack;
    }
    profile->stacks.count = count;
}

void sharing_add(struct sharing *sharing, struct input *input, struct profile *profile, bool keeps_stack_ids)
{
    AUTO(renumbering) modules = {input->first_module};
    AUTO(renumbering) frames = {input->first_frame};
    AUTO(renumbering) stacks = {input->first_stack};
    share_modules(sharing, profile, &modules);
    share_frames(sharing, profile, &modules, &frames, input->first_location);
    share_stacks(sharing, profile, &frames, &stacks);
    vector_for_each(bucket, &input->buckets) {
        bucket->stack = renumbered(&stacks, bucket->stack);
        bucket->group = renumbered(&frames, bucket->group);
    }
    for (uint32_t id = 0; keeps_stack_ids && id < input->stack_count; id++)
        vector_push(&input->stack_ids, renumbered(&stacks, merged_id(id, PREDEFINED_STACKS, stacks.first)));
}
