#include "reader/analysis/course.h"

static void take_reading(struct course *course, struct input *input, uint64_t kind, uint64_t change,
                         bool is_in_window)
{
    struct profile *profile = course->profile;
    input->facts->lost_events += kind == READING_LOST_EVENTS ? change : 0;
    input->facts->lost_faults += kind == READING_LOST_FAULTS ? change : 0;
    input->facts->was_scanned |= kind == READING_SCANNED && input->counted_source == SOURCE_HEAP;
    if (course->is_base)
        return;
    struct profile_source *source =
        kind >= READING_LIVE_BYTES ? profile_find_source(profile, input->source_names[kind % MAX_SOURCES])
                                   : NULL;
    if (source)
        *(kind < READING_OWN_TOTAL ? &source->live_bytes : &source->own_total) += change;
    if (kind - READING_ACCOUNT < ACCOUNT_PARTS)
        profile->account.parts[kind - READING_ACCOUNT] += change;
    course->rss += kind == READING_RSS ? change : 0;
    if (input->counted_source != SOURCE_HEAP)
        return;
    profile->older_frees += kind == READING_OLDER_FREES && is_in_window ? change : 0;
    profile->has_collections |= kind == READING_COLLECTIONS;
}

static void begin(struct course *course, const struct player *player)
{
    course->has_begun = true;
    if (course->is_base || !course->window->from_us)
        return;
    course->profile->start_us = player->start_us;
    course_add_moment(course, 0, 0);
    course->sampled_parts = 1;
}

void course_take_readings(struct course *course, struct player *player)
{
    bool is_in_window = window_has_begun(course->window, player->end_us), has_account = false;
    if (is_in_window && !course->has_begun)
        begin(course, player);
    struct table_reader table = table_read(&player->chunk);
    for (uint64_t row[READING_COLUMNS]; table_next_row(&table, row, READING_COLUMNS);) {
        uint64_t kind = row[READING_KIND], value = row[READING_VALUE];
        if (kind >= READING_KINDS)
            continue;
        take_reading(course, player->input, kind, value - player->readings[kind], is_in_window);
        player->readings[kind] = value;
        has_account |= kind - READING_ACCOUNT < ACCOUNT_PARTS;
    }
    if (has_account && !course->is_base)
        account_add_statement(&course->profile->account, player->end_us, is_in_window);
}

size_t course_part_at(const struct course *course, uint64_t step_end_us)
{
    uint64_t start_us = course->profile->start_us, end_us = MAXIMUM(course->window->end_us, start_us);
    return MINIMUM((step_end_us - start_us) / ((end_us - start_us) / MAX_SAMPLES + 1), MAX_SAMPLES - 1);
}

void course_add_moment(struct course *course, uint64_t time_us, uint64_t live_bytes)
{
    if (!course->is_base)
        timeline_add(&course->profile->timeline, (struct moment){time_us, {live_bytes, course->rss}});
}

void course_end_chunk(struct course *course, const struct player *player, uint64_t live_bytes)
{
    struct profile *profile = course->profile;
    if (course->is_base)
        return;
    uint64_t step_end_us = player_step_end(player), time_us = player->end_us - profile->start_us;
    size_t part = course_part_at(course, step_end_us);
    // A long first step would leave the curves without their start.
    course->sampled_parts |= (uint64_t)1 << part | (player->grain != 0);
    profile->sample_times[part] = profile->duration_us = MAXIMUM(profile->duration_us, time_us);
    course_add_moment(course, time_us, live_bytes);
    profile->has_long_steps |= player->grain != 0;
    if (player->end_us == step_end_us && profile->keeps_step_ends)
        vector_push(&profile->step_ends, step_end_us);
}

// Returns whether any is not 0.
static bool close_gaps(uint64_t *values, uint64_t parts)
{
    uint64_t any_bits = 0;
    size_t count = 0;
    for (; parts; parts &= parts - 1) {
        uint64_t *from = &values[__builtin_ctzll(parts)], value = *from;
        *from = 0;
        any_bits |= values[count++] = value;
    }
    return any_bits != 0;
}

void course_finish(struct course *course)
{
    struct profile *profile = course->profile;
    if (course->is_base)
        return;
    profile->sample_count = (size_t)__builtin_popcountll(course->sampled_parts);
    close_gaps(profile->sample_times, course->sampled_parts);
    for (size_t i = 1; i < profile->sample_count; i++)
        profile->sample_times[i] = MAXIMUM(profile->sample_times[i], profile->sample_times[i - 1]);
    vector_for_each(allocating, &profile->allocating) {
        // What comes and goes within a step leaves no trace in a summary, so it must leave none here.
        if (allocating->changes && !close_gaps(allocating->changes->bytes, course->sampled_parts) &&
            profile->has_long_steps) {
            free(allocating->changes);
            allocating->changes = NULL;
        }
    }
}
