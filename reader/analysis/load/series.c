#include "reader/analysis/load/series.h"

static uint64_t older_frees_metric(const struct input *input)
{
    return input->counted_source == SOURCE_HEAP ? METRIC_OLDER_FREES
                                                : METRIC_OLDER_LAYER_FREES + input->counted_source;
}

static void take_reading(struct series *series, struct chunk_iterator *iterator, uint64_t kind,
                         uint64_t value, bool is_in_window)
{
    struct profile *profile = series->profile;
    struct input *input = iterator->input;
    // Only their growth is of interest, which must not be confused with processes that come and go.
    if (kind == METRIC_BREAKDOWN + BREAKDOWN_OWN_MAPPINGS && profile->traces.count > 1) {
        profile->breakdown.merged_processes += !iterator->first_own_mappings && value;
        iterator->first_own_mappings = iterator->first_own_mappings ?: value;
        value -= MINIMUM(value, iterator->first_own_mappings);
    }
    uint64_t change = value - iterator->metrics[kind];
    iterator->metrics[kind] = value;
    if (kind == METRIC_LOST_EVENTS)
        input->facts->lost_events = value;
    if (kind == METRIC_RSS && value)
        input->facts->last_rss = value;
    if (kind == METRIC_LOST_FAULTS)
        input->facts->lost_faults = value;
    input->facts->was_scanned |= kind == METRIC_SCANNED && input_counts_heap(input);
    if (series->is_base)
        return;
    struct profile_source *source =
        kind >= METRIC_LIVE_BYTES && kind < METRIC_OLDER_LAYER_FREES
            ? profile_find_source(profile, input->source_names[kind % MAX_SOURCES])
            : NULL;
    if (source)
        *(kind < METRIC_OWN_TOTAL ? &source->live_bytes : &source->own_total) += change;
    if (kind - METRIC_BREAKDOWN < BREAKDOWN_PARTS)
        profile->breakdown.parts[kind - METRIC_BREAKDOWN] += change;
    if (kind - METRIC_BREAKDOWN - BREAKDOWN_COLLECTED < COLLECTORS && value && change == value)
        profile->breakdown.collected_heaps++;
    if (kind == METRIC_MAPPING_BUCKET)
        profile->breakdown.mapping_stack =
            value - 1 < input->buckets.count ? input->buckets.items[value - 1].stack : STACK_EMPTY;
    series->rss += kind == METRIC_RSS ? change : 0;
    profile->older_frees += kind == older_frees_metric(input) && is_in_window ? change : 0;
    profile->has_collections |= kind == METRIC_COLLECTIONS && input_counts_heap(input);
}

static void begin(struct series *series, const struct chunk_iterator *iterator)
{
    series->has_begun = true;
    if (series->is_base || !series->window->from_us)
        return;
    series->profile->start_us = iterator->start_us;
    series_add_moment(series, 0, 0);
    series->sampled_parts = series->profile->sample_count = 1;
}

void series_take_metrics(struct series *series, struct chunk_iterator *iterator)
{
    bool is_in_window = window_has_begun(series->window, iterator->end_us), has_breakdown = false;
    if (is_in_window && !series->has_begun)
        begin(series, iterator);
    struct table_reader table = table_read(&iterator->chunk);
    for (uint64_t row[METRIC_COLUMNS]; table_next_row(&table, row, METRIC_COLUMNS);) {
        uint64_t kind = row[METRIC_KIND];
        if (kind >= METRIC_KINDS)
            continue;
        take_reading(series, iterator, kind, row[METRIC_VALUE], is_in_window);
        has_breakdown |= kind - METRIC_BREAKDOWN < BREAKDOWN_PARTS;
    }
    if (!has_breakdown || series->is_base)
        return;
    bool is_partial = series->awaited_scans && iterator->end_us < series->last_awaited_us;
    breakdown_add_sample(&series->profile->breakdown, iterator->end_us, is_in_window && !is_partial);
    series->awaited_scans -= iterator->awaits_scan;
    iterator->awaits_scan = false;
}

void series_take_first_rss(struct series *series, struct chunk_iterator *iterator)
{
    enum { LONGEST_SCAN_US = 5000000 };
    iterator->awaits_scan = true;
    series->awaited_scans++;
    series->last_awaited_us = MAXIMUM(series->last_awaited_us, iterator->end_us + LONGEST_SCAN_US);
    struct cursor chunk = iterator->chunk;
    struct table_reader table = table_read(&chunk);
    for (uint64_t row[METRIC_COLUMNS]; table_next_row(&table, row, METRIC_COLUMNS);) {
        if (row[METRIC_KIND] == METRIC_RSS)
            take_reading(series, iterator, METRIC_RSS, row[METRIC_VALUE], false);
    }
}

void series_end_process(struct series *series, const struct chunk_iterator *iterator)
{
    if (series->is_base)
        return;
    series->rss -= iterator->metrics[METRIC_RSS];
    for (unsigned part = 0; part < BREAKDOWN_PARTS; part++)
        series->profile->breakdown.parts[part] -= iterator->metrics[METRIC_BREAKDOWN + part];
    for (unsigned id = 0; id < MAX_SOURCES && series->profile->is_service; id++) {
        struct profile_source *source =
            profile_find_source(series->profile, iterator->input->source_names[id]);
        if (source) {
            source->live_bytes -= iterator->metrics[METRIC_LIVE_BYTES + id];
            source->own_total -= iterator->metrics[METRIC_OWN_TOTAL + id];
        }
    }
}

// Merges each pair of samples, so that a trace of any length fits.
static void halve_samples(struct series *series)
{
    enum { HALF = MAX_SAMPLES / 2 };
    struct profile *profile = series->profile;
    uint8_t new_samples[MAX_SAMPLES];
    for (size_t i = 0; i < MAX_SAMPLES; i++)
        new_samples[i] = (uint8_t)(i / 2);
    vector_for_each(allocating, &profile->allocating) {
        if (allocating->changes)
            changes_move(allocating->changes, new_samples);
    }
    for (size_t i = 0; i < HALF; i++) {
        profile->sample_times[i] = profile->sample_times[2 * i + 1];
        profile->sampled_work[i] = profile->sampled_work[2 * i + 1];
        profile->sampled_older_frees[i] = profile->sampled_older_frees[2 * i + 1];
    }
    profile->sample_count = HALF;
    series->sample_length_us = profile->sample_times[HALF - 1] / HALF;
}

static size_t choose_open_ended_sample(struct series *series)
{
    struct profile *profile = series->profile;
    const uint64_t *times_us = profile->sample_times;
    size_t count = profile->sample_count;
    if (count >= 2 && times_us[count - 1] - times_us[count - 2] < series->sample_length_us)
        return count - 1;
    if (count == MAX_SAMPLES)
        halve_samples(series);
    return profile->sample_count++;
}

size_t series_choose_sample(struct series *series, uint64_t step_end_us)
{
    if (series->is_open_ended)
        return choose_open_ended_sample(series);
    uint64_t start_us = series->profile->start_us, end_us = MAXIMUM(series->window->end_us, start_us);
    return MINIMUM((step_end_us - start_us) / ((end_us - start_us) / MAX_SAMPLES + 1), MAX_SAMPLES - 1);
}

void series_add_moment(struct series *series, uint64_t time_us, uint64_t live_bytes)
{
    if (!series->is_base)
        timeline_add(&series->profile->timeline, (struct moment){time_us, {live_bytes, series->rss}});
}

void series_end_chunk(struct series *series, const struct chunk_iterator *iterator, size_t sample,
                      uint64_t live_bytes, uint64_t work)
{
    struct profile *profile = series->profile;
    if (series->is_base)
        return;
    uint64_t step_end_us = iterator_step_end(iterator), time_us = iterator->end_us - profile->start_us;
    // With long time steps, sample 0 is always kept, so that the curves have a start.
    series->sampled_parts |= (uint64_t)1 << sample | (iterator->resolution != 0);
    profile->sample_times[sample] = profile->duration_us = MAXIMUM(profile->duration_us, time_us);
    profile->sampled_work[sample] = work;
    profile->sampled_older_frees[sample] = profile->older_frees;
    series_add_moment(series, time_us, live_bytes);
    profile->has_long_steps |= iterator->resolution != 0;
    if (iterator->end_us == step_end_us && profile->keeps_step_ends)
        vector_push(&profile->step_ends, step_end_us);
}

// Moves the sampled values to the front.
static void close_gaps(uint64_t *values, uint64_t parts)
{
    for (size_t count = 0; parts; parts &= parts - 1) {
        uint64_t *from = &values[__builtin_ctzll(parts)], value = *from;
        *from = 0;
        values[count++] = value;
    }
}

// A folder's recordings may all lie in a few parts of its time. The others get samples too, since each
// process is judged by itself, and the merged curves must not make the time seem too short for that.
static void sample_empty_parts(struct series *series)
{
    enum { SHORTEST_US = 10000000 };
    struct profile *profile = series->profile;
    if (!profile->is_service || profile->traces.count == 1 || profile->duration_us < SHORTEST_US)
        return;
    uint64_t part_us =
        (MAXIMUM(series->window->end_us, profile->start_us) - profile->start_us) / MAX_SAMPLES + 1;
    for (size_t part = 1; part < MAX_SAMPLES && series->sampled_parts >> part; part++) {
        if (series->sampled_parts >> part & 1)
            continue;
        series->sampled_parts |= (uint64_t)1 << part;
        profile->sample_times[part] = (part + 1) * part_us;
        profile->sampled_work[part] = profile->sampled_work[part - 1];
        profile->sampled_older_frees[part] = profile->sampled_older_frees[part - 1];
    }
}

void series_finish(struct series *series)
{
    struct profile *profile = series->profile;
    if (series->is_base)
        return;
    sample_empty_parts(series);
    profile->sample_count = (size_t)__builtin_popcountll(series->sampled_parts);
    close_gaps(profile->sample_times, series->sampled_parts);
    close_gaps(profile->sampled_work, series->sampled_parts);
    close_gaps(profile->sampled_older_frees, series->sampled_parts);
    for (size_t i = 1; i < profile->sample_count; i++)
        profile->sample_times[i] = MAXIMUM(profile->sample_times[i], profile->sample_times[i - 1]);
    uint8_t new_samples[MAX_SAMPLES] = {0};
    for (size_t part = 1; part < MAX_SAMPLES; part++)
        new_samples[part] = new_samples[part - 1] + (series->sampled_parts >> (part - 1) & 1);
    vector_for_each(allocating, &profile->allocating) {
        // A summary does not show blocks that come and go within a time step. Dropping flat curves makes the
        // result the same when the chunks are read. In a folder, a whole process may come and go.
        if (allocating->changes && !changes_move(allocating->changes, new_samples) &&
            profile->has_long_steps && !profile->is_service) {
            free(allocating->changes);
            allocating->changes = NULL;
        }
    }
}
