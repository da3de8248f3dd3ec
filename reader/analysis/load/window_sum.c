#include "reader/analysis/load/window_sum.h"

// With more than this many at once, each trace gives up its buffers between chunks.
enum { MANY_TRACES = 16 };

// Records a new peak, which lies within or at the end of `current`'s chunk. The other traces have not added
// their next chunks yet.
static void note_peak(struct window_sum *sum, const struct merged_trace *current, uint64_t time_us,
                      bool is_within)
{
    accumulator_note_peak(&sum->accumulator);
    sum->highest_bytes = window_sum_live_bytes(sum);
    if (!sum->accumulator.is_base)
        sum->profile->peak_us = time_us;
    vector_for_each(item, &sum->running) {
        struct merged_trace *trace = *item;
        const struct chunk_iterator *iterator = &trace->iterator;
        // A peak within a chunk is noted before the summary is added, and one at its end after that.
        bool is_up_to_date = trace == current
                                 ? !is_within && iterator_ends_read_step(iterator)
                                 : !iterator->has_chunk ||
                                       iterator->index == iterator->read_step.first_segment * SEGMENT_CHUNKS;
        trace->peak_is_spike = trace == current && is_within && !sum->peak_is_exact;
        trace->peak_number = sum->accumulator.peak_number;
        trace->peak_read_step = iterator->read_step;
        trace->peak_late_frees_end = iterator->late_frees_end;
        trace->peak_end = iterator->read_step.kind == READ_SUMMARY && !is_up_to_date
                              ? iterator->index + (trace == current)
                              : 0;
    }
}

static struct batch batch_of(const struct read_step *read_step)
{
    return (struct batch){read_step->first_segment * SEGMENT_CHUNKS,
                          segments_at_level(read_step->level) * SEGMENT_CHUNKS};
}

// Adds to the peak costs what lies between the start of the read step and the peak, first from shorter
// summaries and then from chunks.
static bool complete_peak(struct window_sum *sum, struct merged_trace *trace)
{
    struct chunk_iterator *iterator = &trace->iterator;
    uint64_t last_segment = (trace->peak_end - 1) / SEGMENT_CHUNKS;
    struct cursor rows = {0};
    for (struct read_step read_step = trace->peak_read_step;
         read_step.first_segment < last_segment && !rows.failed;
         read_step.first_segment = read_step_end(&read_step)) {
        read_step.level = plan_level_within(read_step.first_segment, last_segment - read_step.first_segment);
        rows = iterator_read_summary(iterator, &read_step);
        accumulator_read(&sum->accumulator, iterator, &rows);
        accumulator_add_to_peak(&sum->accumulator, iterator, batch_of(&read_step),
                                trace->peak_late_frees_end);
    }
    iterator_seek_chunks(iterator, last_segment);
    for (uint64_t chunk = last_segment * SEGMENT_CHUNKS; chunk < trace->peak_end && !rows.failed; chunk++) {
        rows = iterator_read_chunk(iterator);
        cursor_varint(&rows);
        table_read(&rows);
        accumulator_read(&sum->accumulator, iterator, &rows);
        accumulator_add_to_peak(&sum->accumulator, iterator,
                                (struct batch){chunk, 1, sum->peak_is_exact && chunk + 1 == trace->peak_end},
                                trace->peak_late_frees_end);
    }
    if (trace->peak_is_spike && !rows.failed)
        accumulator_add_spike(&sum->accumulator, iterator, SPIKE_AT_PEAK);
    return !rows.failed;
}

// Returns when the iterator's chunk reached the `peak` that it states.
static uint64_t time_of_peak(const struct window_sum *sum, const struct chunk_iterator *iterator,
                             uint64_t peak)
{
    uint64_t time_us = MINIMUM(iterator->input->facts->offset_us + peak - 1, iterator->end_us);
    return time_us - MINIMUM(time_us, sum->profile->start_us);
}

// Makes this the peak if it is higher than any before, and than the chunk's end. Returns whether it did.
static bool note_spike(struct window_sum *sum, const struct merged_trace *trace, uint64_t time_us,
                       uint64_t end_bytes, int64_t excess)
{
    uint64_t bytes = end_bytes + (uint64_t)excess;
    if (excess <= 0 || bytes <= sum->highest_bytes)
        return false;
    note_peak(sum, trace, time_us, true);
    sum->highest_bytes = bytes;
    series_add_moment(&sum->series, time_us, bytes);
    return true;
}

// Looks for a peak within the chunk that was just added. Unless the peak is asked for, an unfiltered trace
// that may have an index is held to what the index could tell, so that it does not matter how it is read.
static void find_spike(struct window_sum *sum, struct merged_trace *trace, uint64_t time_us)
{
    const struct chunk_iterator *iterator = &trace->iterator;
    struct accumulator *accumulator = &sum->accumulator;
    bool looks_at_rows =
        iterator->input->is_filtered || iterator->input->chunk_count < SEGMENT_CHUNKS || sum->is_about_peak;
    int64_t at_peak = !accumulator->rows.peak ? 0
                      : looks_at_rows         ? accumulator_spike(accumulator, iterator, SPIKE_AT_PEAK)
                                              : accumulator_total_spike(accumulator);
    int64_t of_block = looks_at_rows ? accumulator_spike(accumulator, iterator, SPIKE_OF_BLOCK) : 0;
    if (at_peak >= of_block && accumulator->rows.peak)
        time_us = time_of_peak(sum, iterator, accumulator->rows.peak);
    if (note_spike(sum, trace, time_us, window_sum_live_bytes(sum), MAXIMUM(at_peak, of_block)))
        accumulator_add_spike(accumulator, iterator, at_peak >= of_block ? SPIKE_AT_PEAK : SPIKE_OF_BLOCK);
}

static void add_chunk(struct window_sum *sum, struct merged_trace *trace, uint64_t time_us)
{
    struct chunk_iterator *iterator = &trace->iterator;
    struct accumulator *accumulator = &sum->accumulator;
    accumulator_read(accumulator, iterator, &iterator->chunk);
    bool has_peak = accumulator->rows.peak && sum->peak_is_exact && !iterator->chunk.failed;
    if (has_peak)
        note_peak(sum, trace, time_of_peak(sum, iterator, accumulator->rows.peak), true);
    accumulator_add_batch(accumulator, iterator, (struct batch){iterator->index, 1, has_peak});
    if (has_peak)
        series_add_moment(&sum->series, sum->profile->peak_us, accumulator->peak_bytes);
    if (accumulator->finds_spikes && !iterator->chunk.failed &&
        !window_finds_young(&sum->window, iterator->end_us))
        find_spike(sum, trace, time_us);
}

static void add_chunk_totals(struct window_sum *sum, struct merged_trace *trace)
{
    struct chunk_iterator *iterator = &trace->iterator;
    struct accumulator *accumulator = &sum->accumulator;
    struct chunk_totals totals = chunk_totals_read(&iterator->chunk, iterator->input->counted_source);
    bool has_peak = totals.peak && sum->peak_is_exact;
    if (has_peak)
        note_peak(sum, trace, time_of_peak(sum, iterator, totals.peak), true);
    uint64_t before = accumulator->live_bytes,
             older_bytes = accumulator_add_late_frees(accumulator, iterator);
    if (totals.peak && accumulator->finds_spikes && !iterator->input->is_filtered)
        note_spike(sum, trace, time_of_peak(sum, iterator, totals.peak),
                   before + sum->pending_bytes + totals.change + older_bytes,
                   (int64_t)(-totals.since_peak - older_bytes));
    if (iterator_ends_read_step(iterator)) {
        struct cursor summary = iterator_read_summary(iterator, &iterator->read_step);
        accumulator_read(accumulator, iterator, &summary);
        accumulator_add_batch(accumulator, iterator, batch_of(&iterator->read_step));
        if (summary.failed)
            cursor_fail(&iterator->chunk);
    }
    if (accumulator->observer)
        return;
    // The index's totals cover all stacks, so they are of no use under a filter.
    if (iterator->input->is_filtered) {
        sum->profile->peak_is_coarse |= !sum->peak_is_exact;
        return;
    }
    uint64_t pending = totals.change + older_bytes - (accumulator->live_bytes - before);
    trace->pending_bytes += pending;
    sum->pending_bytes += pending;
    if (iterator_ends_read_step(iterator) && trace->pending_bytes)
        cursor_fail(&iterator->chunk);
    if (has_peak)
        series_add_moment(&sum->series, sum->profile->peak_us,
                          window_sum_live_bytes(sum) - totals.since_peak);
}

static void add_next_chunk(struct window_sum *sum, struct merged_trace *trace)
{
    struct chunk_iterator *iterator = &trace->iterator;
    struct accumulator *accumulator = &sum->accumulator;
    if (accumulator->observer)
        table_read(&iterator->chunk);
    else
        series_take_metrics(&sum->series, iterator);
    if (!window_has_begun(&sum->window, iterator->end_us)) {
        iterator->first_counted++;
        return;
    }
    iterator->input->last_chunk_end_us = iterator->end_us;
    iterator->counted += !window_finds_young(&sum->window, iterator->end_us);
    if (accumulator->observer && !iterator_is_in_long_step(iterator, iterator->index))
        vector_push(&iterator->chunk_ends, iterator->end_us);
    accumulator->step_end_us = iterator_step_end(iterator);
    accumulator_begin_chunk(accumulator, iterator->index,
                            series_choose_sample(&sum->series, accumulator->step_end_us));

    uint64_t time_us = iterator->end_us - sum->profile->start_us;
    if (iterator->read_step.kind == READ_CHUNKS)
        add_chunk(sum, trace, time_us);
    else if (iterator->read_step.kind == READ_SUMMARY)
        add_chunk_totals(sum, trace);
    else
        accumulator_add_late_frees(accumulator, iterator);
    if (accumulator->observer)
        return;
    sum->profile->is_summarised |= iterator->read_step.kind != READ_CHUNKS;
    if (!sum->peak_is_exact && window_sum_live_bytes(sum) > sum->highest_bytes)
        note_peak(sum, trace, time_us, false);
    series_end_chunk(&sum->series, iterator, accumulator->sample, window_sum_live_bytes(sum),
                     accumulator->work);
}

static bool comes_first(const struct merged_trace *a, const struct merged_trace *b)
{
    return a->iterator.end_us != b->iterator.end_us ? a->iterator.end_us < b->iterator.end_us : a < b;
}

static void add_running(struct window_sum *sum, struct merged_trace *trace)
{
    size_t at = sum->running.count;
    vector_push(&sum->running, trace);
    for (; at && comes_first(trace, sum->running.items[(at - 1) / 2]); at = (at - 1) / 2)
        sum->running.items[at] = sum->running.items[(at - 1) / 2];
    sum->running.items[at] = trace;
}

// Restores the heap after its first trace has advanced.
static void reorder_running(struct window_sum *sum)
{
    struct merged_trace **heap = sum->running.items;
    struct merged_trace *moved = heap[0]->iterator.has_chunk ? heap[0] : heap[--sum->running.count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < sum->running.count; at = child) {
        child += child + 1 < sum->running.count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

// The memory of a process that has ended no longer counts beside that of the others. Processes that end with
// the window keep their place in the stacks' curves, since their end says nothing about a trend. A folder's
// last sample may span many lives, which were never held together.
static void end_process(struct window_sum *sum, struct merged_trace *trace)
{
    enum { SHUTDOWN_US = 60000000 };
    struct chunk_iterator *iterator = &trace->iterator;
    if (!iterator->held || iterator->has_chunk || iterator->index < iterator->input->chunk_count)
        return;
    size_t last_sample =
        series_choose_sample(&sum->series, MAXIMUM(sum->window.end_us, sum->profile->start_us));
    const struct trace_facts *facts = iterator->input->facts;
    bool ends_early =
        facts->folder && facts->offset_us + facts->duration_us + SHUTDOWN_US < sum->window.end_us;
    accumulator_end_process(&sum->accumulator, iterator, sum->accumulator.sample < last_sample || ends_early);
    series_end_process(&sum->series, iterator);
}

static void start_trace(struct window_sum *sum, struct merged_trace *trace, struct progress *progress)
{
    struct chunk_iterator *iterator = &trace->iterator;
    const struct trace_facts *facts = iterator->input->facts;
    if (trace_leaves_curves(facts) && facts->offset_us + facts->duration_us < sum->window.end_us &&
        !sum->accumulator.observer)
        iterator->held = must_calloc(iterator->input->buckets.count + 1, sizeof *iterator->held);
    iterator->saves_memory = sum->running.count >= MANY_TRACES;
    iterator_init(iterator, progress);
    if (iterator->has_chunk)
        add_running(sum, trace);
}

static struct merged_trace *earliest(struct window_sum *sum, struct progress *progress)
{
    while (sum->waiting.count &&
           (!sum->running.count || (*vector_last(&sum->waiting))->iterator.input->facts->offset_us <=
                                       sum->running.items[0]->iterator.end_us))
        start_trace(sum, sum->waiting.items[--sum->waiting.count], progress);
    return sum->running.count ? sum->running.items[0] : NULL;
}

static int compare_latest_first(const void *first, const void *second)
{
    const struct merged_trace *const *a = first, *const *b = second;
    return COMPARE((*b)->iterator.input->facts->offset_us, (*a)->iterator.input->facts->offset_us);
}

// A process that was running already counts from the start of a merge. In a folder, that holds only for those
// that the first watch found.
static bool counts_from_start(const struct window_sum *sum, const struct query *query,
                              const struct trace_facts *facts)
{
    enum { FIRST_ATTACHES_US = 10000000 };
    return facts->was_running && sum->traces.count > 1 && !sum->accumulator.observer &&
           (!query_has_folder(query, facts->is_base) ||
            (facts->offset_us < FIRST_ATTACHES_US && !facts->is_resumed));
}

// A folder's traces from just before the window are there only for its history.
static bool is_over_before(const struct query *query, const struct trace_facts *facts)
{
    return facts->folder && trace_leaves_curves(facts) && query->from_us &&
           facts->offset_us + facts->duration_us <= query->from_us;
}

static void start_traces(struct window_sum *sum, struct progress *progress)
{
    const struct query *query = progress->query;
    struct window *window = &sum->window;
    const struct profile *profile = sum->profile;
    for (size_t i = 0; i < profile->traces.count; i++) {
        if (profile->traces.items[i].is_base == sum->accumulator.is_base &&
            !is_over_before(query, &profile->traces.items[i]))
            vector_push(&sum->traces, (struct merged_trace){{&profile->inputs[i], window}});
    }
    window->end_us = profile_end_us(profile, sum->accumulator.is_base);
    window->end_us = query->to_us ? MINIMUM(query->to_us, window->end_us) : window->end_us;
    sum->peak_is_exact = sum->traces.count == 1 && !query_has_window(query) && !sum->accumulator.observer &&
                         !sum->traces.items->iterator.input->is_filtered;
    sum->is_about_peak = query->is_about_peak;
    sum->accumulator.finds_spikes = !sum->peak_is_exact && !sum->accumulator.observer;
    sum->accumulator.has_known_end = true;
    sum->accumulator.notes_lifetimes =
        sum->traces.count == 1 && !sum->accumulator.observer && !sum->accumulator.is_base;
    vector_for_each(trace, &sum->traces) {
        struct chunk_iterator *iterator = &trace->iterator;
        iterator->input->from_us = window->from_us;
        iterator->input->older_than_us = window->older_than_us;
        iterator->input->end_us = window->end_us;
        iterator->resolution = plan_choose_resolution(iterator->input, window, iterator->input->budget);
        iterator->reads_every_chunk =
            query->reads_every_chunk || (query->is_about_peak && !sum->peak_is_exact &&
                                         iterator->input->is_filtered && !sum->accumulator.observer);
        if (!counts_from_start(sum, query, iterator->input->facts)) {
            vector_push(&sum->waiting, trace);
            continue;
        }
        start_trace(sum, trace, progress);
        if (iterator->has_chunk)
            series_take_first_rss(&sum->series, iterator);
    }
    vector_sort(&sum->waiting, compare_latest_first);
}

static void finish(struct window_sum *sum)
{
    struct profile *profile = sum->profile;
    bool is_base = sum->accumulator.is_base;
    accumulator_finish(&sum->accumulator);
    vector_for_each(trace, &sum->traces) {
        if (trace->peak_end && trace->peak_number == sum->accumulator.peak_number &&
            !complete_peak(sum, trace))
            trace->iterator.input->has_bad_index = true;
    }
    series_finish(&sum->series);
    profile->peak_is_exact &= sum->peak_is_exact;
    vector_for_each(allocating, &profile->allocating) {
        if (allocating->is_base == is_base)
            costs_add(is_base ? &profile->base_totals : &profile->totals, &allocating->costs);
    }
}

void window_sum_traces(struct profile *profile, bool is_base, struct progress *progress,
                       const struct observer *observer)
{
    const struct query *query = progress->query;
    struct window_sum sum = {profile,
                             {query->from_us, query->to_us, query->older_than_us},
                             {profile, &sum.window, is_base},
                             {profile, observer, is_base, query->wants_releases}};
    start_traces(&sum, progress);
    for (struct merged_trace *trace; (trace = earliest(&sum, progress));) {
        add_next_chunk(&sum, trace);
        trace->iterator.saves_memory = sum.running.count > MANY_TRACES;
        iterator_advance(&trace->iterator, progress);
        end_process(&sum, trace);
        reorder_running(&sum);
    }
    if (!observer && sum.traces.count)
        finish(&sum);
    window_sum_deinit(&sum);
}

void window_sum_init_open(struct window_sum *sum, struct profile *profile, struct input *input,
                          uint64_t first_chunk, uint64_t from_us, uint64_t rss)
{
    *sum = (struct window_sum){profile,
                               {from_us},
                               {profile, &sum->window, .is_open_ended = true, .rss = rss},
                               {profile, .notes_lifetimes = true, .finds_spikes = from_us != 0},
                               .peak_is_exact = !from_us};
    vector_push(&sum->traces,
                (struct merged_trace){{input, &sum->window, .index = first_chunk,
                                       .first_counted = first_chunk, .metrics[METRIC_RSS] = rss}});
    vector_push(&sum->running, sum->traces.items);
}

bool window_sum_add_chunk(struct window_sum *sum, struct cursor chunk, uint64_t start_us)
{
    struct chunk_iterator *iterator = &sum->traces.items->iterator;
    iterator->chunk = chunk;
    iterator->start_us = start_us;
    iterator->end_us = iterator->input->facts->duration_us;
    add_next_chunk(sum, sum->traces.items);
    iterator->index++;
    return !iterator->chunk.failed;
}

void window_sum_deinit(struct window_sum *sum)
{
    vector_for_each(trace, &sum->traces)
        iterator_deinit(&trace->iterator);
    vector_deinit(&sum->traces);
    vector_deinit(&sum->waiting);
    vector_deinit(&sum->running);
    accumulator_deinit(&sum->accumulator);
}
