#include "reader/analysis/profile.h"

#include "reader/analysis/input.h"
#include "reader/analysis/patterns.h"
#include "share/control.h"
#include "share/util/hash.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <sys/stat.h>

static uint32_t intern_location(struct profile *profile, struct location location)
{
    for (uint64_t key = hash_bytes(0, &location, sizeof location);; key++) {
        uint32_t id = id_map_intern(&profile->location_ids, key, (uint32_t)profile->locations.count);
        if (id == profile->locations.count)
            vector_push(&profile->locations, location);
        if (memcmp(&profile->locations.items[id], &location, sizeof location) == 0)
            return id;
    }
}

void profile_add_location(struct profile *profile, struct frame *frame, struct location location)
{
    location.module = profile->modules.items[frame->module].path;
    if (!location.function) {
        const char *module =
            location.module ? path_file_name(profile_text(profile, location.module)) : "[anonymous]";
        AUTO_FREE char *name = must_asprintf("%s+0x%" PRIx64, module, frame->offset);
        location.function = profile_add_text(profile, name);
    }
    if (frame->first_location + frame->location_count != profile->frame_locations.count)
        *frame = (struct frame){frame->module, (uint32_t)profile->frame_locations.count, 0, frame->offset};
    vector_push(&profile->frame_locations, intern_location(profile, location));
    frame->location_count++;
}

static void add_predefined(struct profile *profile)
{
    static const char *const names[PREDEFINED_FRAMES] = {
        [FRAME_NONE] = "[no stack]", [FRAME_CUT] = "[stack cut]", [FRAME_UNFINISHED] = "[unwinding failed]"};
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
        input->offset_us = input->facts->start_wall_us - start;
    }
}

static bool is_thread(const char *word, const struct thread_name *thread, const struct profile *profile)
{
    uint64_t tid;
    const char *name = profile_text(profile, thread->name);
    // The kernel keeps 15 bytes of a name.
    return (parse_count(word, UINT64_MAX, &tid) && tid == thread->tid) ||
           (*name && (fnmatch(word, name, 0) == 0 || strncmp(word, name, 15) == 0));
}

static bool check_threads(const struct input *inputs, const struct query *query,
                          const struct profile *profile, struct error *error)
{
    enum { LISTED = 12 };
    vector_for_each(word, &query->threads) {
        bool found = false;
        for (size_t i = 0; i < query->files.count; i++) {
            vector_for_each(thread, &inputs[i].thread_names)
                found |= is_thread(*word, thread, profile);
        }
        if (found)
            continue;
        error_set(error, "no thread '%s' allocated; those that did are:", *word);
        for (size_t i = 0; i < MINIMUM(inputs->thread_names.count, LISTED); i++) {
            const struct thread_name *thread = &inputs->thread_names.items[i];
            error_set(error, "%s %" PRIu64 " (%s)", error->text, thread->tid,
                      profile_text(profile, thread->name));
        }
        return fail(error, "%s%s", error->text, inputs->thread_names.count > LISTED ? " and more" : "");
    }
    return true;
}

// Gives each origin that passes the filters the allocating stack that its blocks are counted to.
static void assign_owners(struct input *inputs, const struct query *query, struct profile *profile)
{
    AUTO_FREE uint32_t *focused = patterns_match_stacks(&query->focus, profile);
    AUTO_FREE uint32_t *ignored = patterns_match_stacks(&query->ignore, profile);
    AUTO_FREE uint32_t *owner_of_stack = must_calloc(profile->stacks.count, sizeof(uint32_t)); // + 1
    for (struct input *input = inputs; input < inputs + query->files.count; input++) {
        struct id_map chosen_threads = {0};
        vector_for_each(thread, &input->thread_names) {
            vector_for_each(word, &query->threads) {
                if (is_thread(*word, thread, profile))
                    id_map_intern(&chosen_threads, thread->thread, 0);
            }
        }
        memset(owner_of_stack, 0, PREDEFINED_STACKS * sizeof(uint32_t));
        vector_for_each(origin, &input->origins) {
            if (!origin->is_heap || (query->focus.count && !focused[origin->stack]) ||
                (query->ignore.count && ignored[origin->stack]) ||
                (query->threads.count && id_map_find(&chosen_threads, origin->thread) == ID_NONE))
                continue;
            if (!owner_of_stack[origin->stack]) {
                vector_push(&profile->allocating,
                            (struct allocating_stack){origin->stack, .is_base = input->source->is_base});
                owner_of_stack[origin->stack] = (uint32_t)profile->allocating.count;
            }
            origin->owner = owner_of_stack[origin->stack] - 1;
        }
        id_map_deinit(&chosen_threads);
    }
}

static bool load(struct profile *profile, struct input *inputs, const struct query *query,
                 struct error *error)
{
    struct progress progress = {query};
    size_t count = query->files.count;
    uint64_t end_us = 0;
    vector_for_each(file, &query->files) {
        struct stat status;
        progress.total += fstat(file->fd, &status) == 0 ? 2 * (uint64_t)status.st_size : 0;
        profile->has_base |= file->is_base;
        vector_push(&profile->traces,
                    (struct trace_facts){file->name, file->is_base, .command = must_strdup("")});
    }
    for (size_t i = 0; i < count; i++) {
        inputs[i] = (struct input){&query->files.items[i], &profile->traces.items[i]};
        if (!input_read_definitions(&inputs[i], profile, &progress, error))
            return false;
    }
    if (query->add_symbols)
        query->add_symbols(query->context, profile);
    vector_for_each(frame, &profile->frames) {
        if (!frame->location_count)
            profile_add_location(profile, frame, (struct location){0});
    }
    align_in_time(inputs, count);
    for (size_t i = 0; i < count; i++)
        end_us = inputs[i].source->is_base
                     ? end_us
                     : MAXIMUM(end_us, inputs[i].offset_us + inputs[i].facts->duration_us);
    if (query->from_us && query->from_us >= end_us)
        return fail(error, "--from lies beyond the end of the recording, which lasts %s",
                    human_duration(end_us).text);
    if (!check_threads(inputs, query, profile, error))
        return false;

    assign_owners(inputs, query, profile);
    inputs_read_chunks(inputs, count, true, profile, &progress);
    inputs_read_chunks(inputs, count, false, profile, &progress);
    vector_for_each(trace, &profile->traces)
        profile->lost_events += trace->lost_events;
    return true;
}

bool profile_init(struct profile *profile, const struct query *query, struct error *error)
{
    AUTO_FREE struct input *inputs = must_calloc(query->files.count, sizeof *inputs);
    *profile = (struct profile){.peak_is_exact = true};
    string_pool_init(&profile->strings);
    add_predefined(profile);
    bool loaded = load(profile, inputs, query, error);
    for (size_t i = 0; i < query->files.count; i++) {
        vector_deinit(&inputs[i].origins);
        vector_deinit(&inputs[i].thread_names);
    }
    return loaded;
}

void profile_deinit(struct profile *profile)
{
    vector_for_each(allocating, &profile->allocating)
        free(allocating->changes);
    vector_for_each(trace, &profile->traces)
        free(trace->command);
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
