#include "reader/analysis/load/single_process.h"

#include "reader/analysis/load/window_sum.h"

static void renumber_owners(struct single_process *process, const struct profile *merged,
                            const struct input *input)
{
    AUTO(id_map) known = {0};
    vector_for_each(bucket, &input->buckets) {
        uint32_t owner = input_owner(input, bucket), own = owner;
        if (owner != ID_NONE)
            own = id_map_intern(&known, owner, (uint32_t)process->owners.count);
        if (own == process->owners.count) {
            vector_push(&process->owners, owner);
            vector_push(&process->profile.allocating,
                        (struct allocating_stack){merged->allocating.items[owner].stack});
        }
        struct bucket copy = *bucket;
        copy.owner = copy.owner_in_all = own;
        vector_push(&process->input.buckets, copy);
    }
}

void single_process_init(struct single_process *process, const struct profile *merged,
                         const struct query *query, size_t trace)
{
    const struct input *input = &merged->inputs[trace];
    uint64_t offset_us = input->facts->offset_us;
    *process = (struct single_process){{merged->strings, .locations = merged->locations,
                                        .traces = {&process->facts, 1}, .source = merged->source,
                                        .inputs = &process->input},
                                       .facts = *input->facts,
                                       .input = *input};
    process->facts.offset_us = 0;
    process->input.facts = &process->facts;
    process->input.buckets = (typeof(input->buckets)){0};
    if (query->from_us >= offset_us + input->facts->duration_us ||
        (query->to_us && query->to_us <= offset_us))
        return;
    vector_for_each(source, &merged->sources) {
        for (size_t id = 0; id < MAX_SOURCES; id++) {
            if (input->source_names[id] == source->name)
                vector_push(&process->profile.sources,
                            (struct profile_source){source->name, source->is_from_kernel});
        }
    }
    renumber_owners(process, merged, input);
    struct query own = *query;
    own.from_us -= MINIMUM(own.from_us, offset_us);
    own.to_us -= own.to_us ? offset_us : 0;
    own.wants_releases = own.is_about_peak = false;
    own.show_progress = NULL;
    window_sum_traces(&process->profile, false, &(struct progress){&own}, NULL);
}

void single_process_deinit(struct single_process *process)
{
    struct profile *profile = &process->profile;
    vector_for_each(stack, &profile->allocating)
        free(stack->changes);
    vector_deinit(&profile->allocating);
    vector_deinit(&profile->sources);
    vector_deinit(&profile->timeline.moments);
    vector_deinit(&profile->breakdown.samples);
    vector_deinit(&process->input.buckets);
    vector_deinit(&process->owners);
}
