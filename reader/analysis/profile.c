#include "reader/analysis/profile.h"

#include "reader/analysis/selection.h"
#include "share/protocol/control.h"

#include <sys/stat.h>

struct profile_source *profile_find_source(const struct profile *profile, uint32_t name)
{
    vector_for_each(source, &profile->sources) {
        if (source->name == name)
            return source;
    }
    return NULL;
}

void profile_init_empty(struct profile *profile)
{
    static const char *const names[PREDEFINED_FRAMES] = {
        [FRAME_NONE] = "[no stack]", [FRAME_CUT] = "[stack cut]", [FRAME_UNFINISHED] = "[unwinding failed]"};
    *profile = (struct profile){.peak_is_exact = true};
    string_pool_init(&profile->strings);
    vector_push(&profile->modules, (struct profile_module){0});
    for (uint32_t id = 0; id < PREDEFINED_FRAMES; id++) {
        vector_push(&profile->frames, (struct frame){0});
        profile_add_location(profile, vector_last(&profile->frames),
                             (struct location){profile_add_text(profile, names[id])});
        vector_push(&profile->stacks, (struct stack){STACK_EMPTY, id});
    }
}

// A trace that began while another was running keeps its distance, as a server's workers do.
// Others are laid side by side from 0.
static void align_in_time(struct input *inputs, size_t count)
{
    for (struct input *input = inputs; input < inputs + count; input++) {
        uint64_t start = input->facts->start_wall_us;
        for (bool moved = true; moved;) {
            moved = false;
            for (const struct input *other = inputs; other < inputs + count; other++) {
                uint64_t other_start = other->facts->start_wall_us;
                if (other->source->is_base == input->source->is_base && other_start < start &&
                    start - other_start <= other->facts->duration_us) {
                    start = other_start;
                    moved = true;
                }
            }
        }
        input->facts->offset_us = input->facts->start_wall_us - start;
    }
}

static bool load(struct profile *profile, struct query *query, const bool *distrusted, struct error *error)
{
    profile_init_empty(profile);
    profile->keeps_step_ends = query->wants_steps;
    struct input *inputs = profile->inputs = must_calloc(query->files.count, sizeof *inputs);
    struct progress progress = {query};
    size_t count = query->files.count;
    vector_for_each(file, &query->files) {
        struct stat status;
        progress.total += fstat(file->fd, &status) == 0 ? 2 * (uint64_t)status.st_size : 0;
        profile->has_base |= file->is_base;
        vector_push(&profile->traces,
                    (struct trace_facts){file->name, file->is_base, .command = must_strdup("")});
    }
    for (size_t i = 0; i < count; i++) {
        inputs[i] = (struct input){&query->files.items[i], &profile->traces.items[i],
                                   .keeps_interpreter_frames = query->keeps_interpreter_frames};
        if (!input_read_definitions(&inputs[i], !distrusted[i], profile, &progress, error) ||
            inputs[i].has_false_index)
            return false;
    }
    if (query->add_symbols)
        query->add_symbols(query->context, profile);
    vector_for_each(frame, &profile->frames)
        profile_name_by_address(profile, frame);
    align_in_time(inputs, count);
    selection_gather_marks(inputs, count, profile);
    if (!selection_choose_blocks(inputs, query, profile, error) ||
        (profile->has_base && !selection_set_window(inputs, query, profile, true, error)))
        return false;
    inputs_read_chunks(inputs, count, true, profile, &progress, NULL);
    if (!selection_set_window(inputs, query, profile, false, error))
        return false;
    inputs_read_chunks(inputs, count, false, profile, &progress, NULL);
    profile->was_scanned = true;
    vector_for_each(trace, &profile->traces) {
        profile->lost_events += trace->lost_events;
        profile->was_scanned &= trace->was_scanned;
    }
    return true;
}

bool profile_init(struct profile *profile, struct query *query, struct error *error)
{
    AUTO_FREE bool *distrusted = must_calloc(query->files.count, sizeof(bool));
    for (;;) {
        bool is_loaded = load(profile, query, distrusted, error), was_misled = false;
        for (size_t i = 0; i < query->files.count; i++) {
            was_misled |= profile->inputs[i].has_false_index;
            distrusted[i] |= profile->inputs[i].has_false_index;
        }
        if (!was_misled)
            return is_loaded;
        profile_deinit(profile);
    }
}

void profile_replay(const struct profile *profile, const struct query *query, struct observer observer)
{
    struct query own = *query;
    struct error found_before;
    own.show_progress = NULL;
    for (int is_base = profile->has_base; is_base >= 0; is_base--) {
        selection_set_window(profile->inputs, &own, profile, is_base, &found_before);
        inputs_read_chunks(profile->inputs, profile->traces.count, is_base, (struct profile *)profile,
                           &(struct progress){&own}, &observer);
    }
}

void profile_deinit(struct profile *profile)
{
    vector_for_each(allocating, &profile->allocating)
        free(allocating->changes);
    vector_for_each(trace, &profile->traces) {
        free(trace->command);
        vector_deinit(&trace->notes);
        vector_deinit(&trace->snapshot);
    }
    for (size_t i = 0; profile->inputs && i < profile->traces.count; i++)
        input_deinit(&profile->inputs[i]);
    free(profile->inputs);
    vector_deinit(&profile->step_ends);
    vector_deinit(&profile->account.statements);
    vector_deinit(&profile->sources);
    vector_deinit(&profile->marks);
    string_pool_deinit(&profile->strings);
    id_map_deinit(&profile->location_ids);
    vector_deinit(&profile->modules);
    vector_deinit(&profile->locations);
    vector_deinit(&profile->frame_locations);
    vector_deinit(&profile->frames);
    vector_deinit(&profile->stacks);
    vector_deinit(&profile->allocating);
    vector_deinit(&profile->releases);
    vector_deinit(&profile->traces);
    vector_deinit(&profile->timeline.moments);
}

bool trace_is_complete(const struct trace_facts *trace)
{
    return trace->has_end && trace->file_state == FILE_SOUND && !end_reason_is_failure(trace->end_reason);
}
