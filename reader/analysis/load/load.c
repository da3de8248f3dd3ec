#include "reader/analysis/load/load.h"

#include "reader/analysis/load/holdings.h"
#include "reader/analysis/load/selection.h"
#include "reader/analysis/load/sharing.h"
#include "reader/analysis/load/suppressed_buckets.h"
#include "reader/analysis/load/window_bounds.h"
#include "reader/analysis/load/window_sum.h"
#include "reader/analysis/service/lives.h"

// From this length on, reports give the times of the clock.
#define LONG_RECORDING_US ((uint64_t)3600 * 1000000)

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

// Reads the definitions from the index as far as it reaches, and leaves the file positioned there.
static void read_indexed(struct input *input, struct profile *profile, struct file_reader *file,
                         uint64_t budget)
{
    input->segments = index_find(file);
    // A short trace is read without its index, which also reveals all damage.
    if (!plan_is_costly(input, &(struct window){0}, budget)) {
        vector_deinit(&input->segments);
        return;
    }
    vector_for_each(segment, &input->segments) {
        struct cursor records;
        input->has_bad_index |=
            !index_read_part(file, segment->definitions_place, RECORD_DEFINITIONS, &records);
        while (!input->has_bad_index && cursor_left(&records)) {
            uint64_t type = cursor_varint(&records);
            struct cursor record = cursor_counted(&records);
            input_read_record(input, profile, type, &record);
            input->has_bad_index = record.failed;
        }
    }
    input->chunk_count = input->segments.count * SEGMENT_CHUNKS;
    input->facts->duration_us = vector_last(&input->segments)->end_us;
    file_reader_seek(file, vector_last(&input->segments)->end_offset);
}

// The first pass. Returns false if the file is not a trace.
static bool read_definitions(struct input *input, struct profile *profile, struct progress *progress,
                             struct error *error)
{
    struct file_reader file;
    struct cursor record;
    input_begin(input, profile);
    bool is_trace = file_reader_init_mapped(&file, input->source->fd, input->source->mapping, error);
    if (is_trace && !input->source->skips_index)
        read_indexed(input, profile, &file, input->budget);
    for (uint64_t type, reported_offset = 0; is_trace && file_reader_next(&file, &type, &record);
         reported_offset = file.offset) {
        input_read_record(input, profile, type, &record);
        progress_advance(progress, file.offset - reported_offset);
        if (record.failed)
            file.state = FILE_DAMAGED;
    }
    // The apparent damage may be a wrong offset in the index.
    input->has_bad_index |= input->segments.count && file.state == FILE_DAMAGED;
    input->facts->file_state = file.state;
    input->facts->sound_bytes = file.frame_offset;
    file_reader_deinit(&file);
    return is_trace || fail(error, "cannot read %s: %s", input->source->name, error->text);
}

static int compare_starts(const void *first, const void *second)
{
    const struct trace_facts *const *a = first, *const *b = second;
    return COMPARE((*a)->start_wall_us, (*b)->start_wall_us);
}

// A trace that began while another was running keeps its offset in time, as for a server's workers. Other
// traces all start at 0, unless there is a folder or the window is given by the clock.
static void align_in_time(struct profile *profile, struct query *query, bool is_base)
{
    AUTO_FREE VECTOR(struct trace_facts *) traces = {0};
    vector_for_each(trace, &profile->traces) {
        if (trace->is_base == is_base)
            vector_push(&traces, trace);
    }
    if (!traces.count)
        return;
    vector_sort(&traces, compare_starts);
    bool has_folder = query_has_folder(query, is_base);
    bool keeps_clock = has_folder || window_bounds_are_absolute(query, profile, is_base);
    struct clock_span *span = &query->services[is_base].span;
    uint64_t first_us = traces.items[0]->start_wall_us;
    if (has_folder)
        first_us = span->start_us = MINIMUM(span->start_us, first_us ?: UINT64_MAX);
    uint64_t start_us = first_us, end_us = first_us;
    vector_for_each(item, &traces) {
        struct trace_facts *trace = *item;
        if (!keeps_clock && trace->start_wall_us > end_us)
            start_us = trace->start_wall_us;
        trace->offset_us =
            MINIMUM(trace->start_wall_us - MINIMUM(start_us, trace->start_wall_us), TRACE_LATEST_US);
        end_us = MAXIMUM(end_us, trace->start_wall_us + trace->duration_us);
    }
    // A time such as -2h must not move if the folder has grown since it chose the traces.
    if (has_folder && !query->from_mark && !query->to_mark)
        span->end_us = MAXIMUM(span->end_us, first_us + profile_end_us(profile, is_base));
    if (is_base)
        return;
    profile->origin_wall_us = start_us == first_us ? first_us : 0;
    profile->shows_clock =
        profile->origin_wall_us && (keeps_clock || profile_end_us(profile, false) >= LONG_RECORDING_US);
}

static bool read_holders(struct profile *profile, const struct query *query, struct error *error)
{
    for (struct input *input = profile->inputs; input < profile->inputs + profile->traces.count; input++) {
        if (!holdings_read(input, profile))
            vector_push(&input->facts->notes,
                        profile_add_text(profile, "the record of what holds the blocks is damaged"));
        if (query->by_holder && !input->has_holders)
            return fail(error,
                        "%s does not say what holds its blocks; record with --holders and let the recording "
                        "end, take a snapshot, or leave out --by=holder",
                        input->source->name);
    }
    return true;
}

// The snapshot is no part of the sums. If it is damaged, the report does without it.
static void read_snapshot(struct profile *profile, const struct query *query)
{
    const struct service *service = query->services;
    struct trace_facts *facts = &profile->snapshot_facts;
    struct error ignored;
    if (!service->snapshot.name || profile->has_base)
        return;
    *facts = (struct trace_facts){service->snapshot.name, .folder = service->snapshot.folder,
                                  .command = must_strdup("")};
    struct input input = {&service->snapshot, facts, .budget = UNLIMITED_BUDGET};
    static const struct query silent;
    size_t source_count = profile->sources.count;
    bool is_sound = read_definitions(&input, profile, &(struct progress){&silent}, &ignored) &&
                    facts->snapshot.count && holdings_read(&input, profile) && input.has_holders;
    profile->sources.count = source_count;
    facts->offset_us = facts->start_wall_us - MINIMUM(facts->start_wall_us, service->span.start_us);
    if (is_sound)
        profile->snapshot = memcpy(must_calloc(1, sizeof input), &input, sizeof input);
    else
        input_deinit(&input);
}

static uint64_t size_of(const struct trace_file *file)
{
    return file_reader_size(&(struct file_reader){file->fd, file->mapping});
}

// A service's main process may have a longer trace than a thousand workers together.
static uint64_t share_of_budget(const struct query *query, const struct trace_file *file, uint64_t total_size)
{
    // A page's ranges end at time steps, and the long steps of several traces do not line up. So it uses no
    // summaries, unless it is of a folder, which may have a month.
    bool has_folder = query_has_folder(query, false) || query_has_folder(query, true);
    bool needs_chunks =
        query->wants_steps && query->files.count > 1 && (!has_folder || query->reads_every_chunk);
    uint64_t budget = needs_chunks    ? UNLIMITED_BUDGET
                      : query->budget ? query->budget
                                      : DEFAULT_BUDGET,
             even = budget / query->files.count;
    double share = (double)size_of(file) / (double)(total_size + 1);
    return budget == UNLIMITED_BUDGET ? even : MAXIMUM(even, (uint64_t)((double)budget * MINIMUM(share, 1)));
}

static bool fail_for_empty_window(const struct query *query, struct error *error)
{
    struct clock_span span = query->services[0].span;
    struct clock_span window = {span.start_us + query->from_us,
                                query->to_us ? span.start_us + query->to_us : span.end_us};
    return fail(
        error,
        "nothing was recorded from %s; the recording runs from %s, and a report on all of it shows its gaps",
        clock_span_text(window).text, clock_span_text(span).text);
}

static bool load(struct profile *profile, struct query *query, struct error *error)
{
    profile_init_empty(profile);
    profile->keeps_step_ends = query->wants_steps;
    profile->is_by_holder = query->by_holder;
    profile->is_service = query_has_folder(query, false);
    struct input *inputs = profile->inputs = must_calloc(query->files.count, sizeof *inputs);
    struct progress progress = {query};
    size_t count = query->files.count;
    vector_for_each(file, &query->files) {
        progress.total += 2 * size_of(file);
        profile->has_base |= file->is_base;
        vector_push(&profile->traces, (struct trace_facts){file->name, file->is_base, .folder = file->folder,
                                                           .is_being_written = file->is_being_written,
                                                           .command = must_strdup("")});
    }
    AUTO(sharing) sharing = {0};
    for (size_t i = 0; i < count; i++) {
        inputs[i] = (struct input){
            &query->files.items[i], &profile->traces.items[i], .is_by_holder = query->by_holder,
            .budget = share_of_budget(query, &query->files.items[i], progress.total / 2),
            .keeps_interpreter_frames = query->keeps_interpreter_frames || query->suppressed.count};
        if (!read_definitions(&inputs[i], profile, &progress, error) || inputs[i].has_bad_index)
            return false;
        // Each of a snapshot's groups needs a stack of its own.
        if (count > 1 && !inputs[i].facts->snapshot.count)
            sharing_add(&sharing, &inputs[i], profile, query->wants_releases);
    }
    if (!read_holders(profile, query, error))
        return false;
    read_snapshot(profile, query);
    if (query->add_symbols)
        query->add_symbols(query->context, profile);
    vector_for_each(frame, &profile->frames)
        profile_name_by_address(profile, frame);
    suppressed_buckets_mark(query, profile);
    align_in_time(profile, query, false);
    align_in_time(profile, query, true);
    lives_mark_traces(profile, query);
    selection_gather_marks(profile);
    if (!selection_choose_blocks(query, profile, error) ||
        (profile->has_base && !window_bounds_set(query, profile, true, error)))
        return false;
    window_sum_traces(profile, true, &progress, NULL);
    if (!window_bounds_set(query, profile, false, error))
        return false;
    window_sum_traces(profile, false, &progress, NULL);
    if (query->by_holder)
        holdings_sum(profile);
    if (profile->is_service)
        lives_find_history(profile, query);
    if (profile->is_service && !profile->timeline.moments.count && query->from_us)
        return fail_for_empty_window(query, error);
    profile->was_scanned = true;
    vector_for_each(trace, &profile->traces) {
        profile->lost_events += trace->lost_events;
        profile->was_scanned &= trace->was_scanned;
    }
    return true;
}

bool profile_init(struct profile *profile, struct query *query, struct error *error)
{
    for (;;) {
        bool is_loaded = load(profile, query, error), found_bad_index = false;
        for (size_t i = 0; i < query->files.count; i++) {
            found_bad_index |= profile->inputs[i].has_bad_index;
            query->files.items[i].skips_index |= profile->inputs[i].has_bad_index;
        }
        if (!found_bad_index)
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
        window_bounds_set(&own, profile, is_base, &found_before);
        window_sum_traces((struct profile *)profile, is_base, &(struct progress){&own}, &observer);
    }
}

static void trace_facts_deinit(struct trace_facts *trace)
{
    free(trace->command);
    vector_deinit(&trace->notes);
    vector_deinit(&trace->gaps);
    overview_deinit(&trace->overview);
    vector_deinit(&trace->snapshot);
}

void profile_deinit(struct profile *profile)
{
    vector_for_each(allocating, &profile->allocating)
        free(allocating->changes);
    vector_for_each(trace, &profile->traces)
        trace_facts_deinit(trace);
    trace_facts_deinit(&profile->snapshot_facts);
    if (profile->snapshot)
        input_deinit(profile->snapshot);
    free(profile->snapshot);
    vector_deinit(&profile->history.restarts);
    vector_deinit(&profile->history.gaps);
    vector_deinit(&profile->one_process.breakdown.samples);
    for (size_t i = 0; profile->inputs && i < profile->traces.count; i++)
        input_deinit(&profile->inputs[i]);
    free(profile->inputs);
    vector_deinit(&profile->step_ends);
    vector_deinit(&profile->breakdown.samples);
    vector_deinit(&profile->sources);
    vector_deinit(&profile->marks);
    string_pool_deinit(&profile->strings);
    id_map_deinit(&profile->location_ids);
    id_map_deinit(&profile->path_ids);
    vector_deinit(&profile->modules);
    vector_deinit(&profile->locations);
    vector_deinit(&profile->frame_locations);
    vector_deinit(&profile->frames);
    vector_deinit(&profile->stacks);
    vector_deinit(&profile->allocating);
    vector_deinit(&profile->trends);
    vector_deinit(&profile->releases);
    vector_deinit(&profile->traces);
    vector_deinit(&profile->timeline.moments);
}
