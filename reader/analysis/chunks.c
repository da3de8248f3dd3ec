// The second pass: sums up the chunks of all merged traces, in the order of time, and finds the peak.
#include "reader/analysis/course.h"
#include "reader/analysis/rows.h"

// A leg's summary is added at its end, so the stacks lag behind the total while the leg lasts.
struct track {
    struct player player;
    uint64_t unsettled_bytes; // what the outlines have told of, and no row has yet
    // Where the stacks lagged at the peak: the leg, and the chunk before which the peak lies. Else 0.
    struct leg peak_leg;
    uint64_t peak_end, peak_elders_end;
};

struct summing {
    struct profile *profile;
    struct window window;
    struct course course;
    struct adder adder;
    VECTOR(struct track) tracks;
    bool peak_is_exact;
    uint64_t unsettled_bytes, highest_bytes;
};

static uint64_t live_bytes(const struct summing *summing)
{
    return summing->adder.live_bytes + summing->unsettled_bytes;
}

// `current` is the track whose chunk the peak lies in or ends; the others stand before theirs.
static void note_peak(struct summing *summing, const struct track *current, uint64_t time_us)
{
    adder_note_peak(&summing->adder);
    summing->highest_bytes = live_bytes(summing);
    if (!summing->adder.is_base)
        summing->profile->peak_us = time_us;
    vector_for_each(track, &summing->tracks) {
        const struct player *player = &track->player;
        // A peak within a chunk is noted before that chunk's rows are added, and one at its end after them.
        bool is_settled = track == current
                              ? !summing->peak_is_exact && player_ends_leg(player)
                              : !player->has_chunk || player->index == player->leg.first_leaf * LEAF_CHUNKS;
        track->peak_leg = player->leg;
        track->peak_elders_end = player->elders_end;
        track->peak_end =
            player->leg.kind == LEG_SUMMARY && !is_settled ? player->index + (track == current) : 0;
    }
}

static struct batch batch_of(const struct leg *leg)
{
    return (struct batch){leg->first_leaf * LEAF_CHUNKS, leaves_at_level(leg->level) * LEAF_CHUNKS};
}

// Adds what lies between the start of its leg and the peak: shorter summaries, and then chunks.
static bool complete_peak(struct summing *summing, struct track *track)
{
    struct player *player = &track->player;
    uint64_t last_leaf = (track->peak_end - 1) / LEAF_CHUNKS;
    struct cursor rows = {0};
    for (struct leg leg = track->peak_leg; leg.first_leaf < last_leaf && !rows.failed;
         leg.first_leaf = leg_end(&leg)) {
        leg.level = route_level_within(leg.first_leaf, last_leaf - leg.first_leaf);
        rows = player_read_summary(player, &leg);
        adder_read(&summing->adder, player, &rows);
        adder_add_to_peak(&summing->adder, player, batch_of(&leg), track->peak_elders_end);
    }
    player_seek_chunks(player, last_leaf);
    for (uint64_t chunk = last_leaf * LEAF_CHUNKS; chunk < track->peak_end && !rows.failed; chunk++) {
        rows = player_read_chunk(player);
        cursor_varint(&rows);
        table_read(&rows);
        adder_read(&summing->adder, player, &rows);
        adder_add_to_peak(&summing->adder, player,
                          (struct batch){chunk, 1, summing->peak_is_exact && chunk + 1 == track->peak_end},
                          track->peak_elders_end);
    }
    return !rows.failed;
}

static void add_chunk(struct summing *summing, struct track *track, uint64_t time_us)
{
    struct player *player = &track->player;
    struct adder *adder = &summing->adder;
    adder_read(adder, player, &player->chunk);
    bool has_peak = adder->rows.peak && summing->peak_is_exact && !player->chunk.failed;
    if (has_peak)
        note_peak(summing, track, MINIMUM(adder->rows.peak - 1, time_us));
    adder_add_batch(adder, player, (struct batch){player->index, 1, has_peak});
    if (has_peak)
        course_add_moment(&summing->course, summing->profile->peak_us, adder->peak_bytes);
}

static void add_outline(struct summing *summing, struct track *track, uint64_t time_us)
{
    struct player *player = &track->player;
    struct adder *adder = &summing->adder;
    struct chunk_totals totals = chunk_totals_read(&player->chunk, player->input->counted_source);
    bool has_peak = totals.peak && summing->peak_is_exact;
    if (has_peak)
        note_peak(summing, track, MINIMUM(totals.peak - 1, time_us));
    uint64_t before = adder->live_bytes, older_bytes = adder_add_elders(adder, player);
    if (player_ends_leg(player)) {
        struct cursor summary = player_read_summary(player, &player->leg);
        adder_read(adder, player, &summary);
        adder_add_batch(adder, player, batch_of(&player->leg));
        if (summary.failed)
            cursor_fail(&player->chunk);
    }
    if (adder->observer)
        return;
    // The outline's totals are those of all stacks.
    if (player->input->is_filtered) {
        summing->profile->peak_is_coarse |= !summing->peak_is_exact;
        return;
    }
    uint64_t unsettled = totals.change + older_bytes - (adder->live_bytes - before);
    track->unsettled_bytes += unsettled;
    summing->unsettled_bytes += unsettled;
    if (player_ends_leg(player) && track->unsettled_bytes)
        cursor_fail(&player->chunk);
    if (has_peak)
        course_add_moment(&summing->course, summing->profile->peak_us,
                          live_bytes(summing) - totals.since_peak);
}

static void play(struct summing *summing, struct track *track)
{
    struct player *player = &track->player;
    struct adder *adder = &summing->adder;
    if (adder->observer)
        table_read(&player->chunk);
    else
        course_take_readings(&summing->course, player);
    if (!window_has_begun(&summing->window, player->end_us)) {
        player->first_counted++;
        return;
    }
    player->counted += !window_finds_young(&summing->window, player->end_us);
    if (adder->observer && !player_is_in_long_step(player, player->index))
        vector_push(&player->chunk_ends, player->end_us);
    adder->step_end_us = player_step_end(player);
    adder->part = course_part_at(&summing->course, adder->step_end_us);

    uint64_t time_us = player->end_us - summing->profile->start_us;
    if (player->leg.kind == LEG_CHUNKS)
        add_chunk(summing, track, time_us);
    else if (player->leg.kind == LEG_SUMMARY)
        add_outline(summing, track, time_us);
    else
        adder_add_elders(adder, player);
    if (adder->observer)
        return;
    summing->profile->is_summarised |= player->leg.kind != LEG_CHUNKS;
    if (!summing->peak_is_exact && live_bytes(summing) > summing->highest_bytes)
        note_peak(summing, track, time_us);
    course_end_chunk(&summing->course, player, live_bytes(summing));
}

static struct track *earliest(const struct summing *summing)
{
    struct track *found = NULL;
    vector_for_each(track, &summing->tracks) {
        if (track->player.has_chunk && (!found || track->player.end_us < found->player.end_us))
            found = track;
    }
    return found;
}

static void start_tracks(struct summing *summing, struct input *inputs, size_t count,
                         struct progress *progress)
{
    const struct query *query = progress->query;
    struct window *window = &summing->window;
    for (struct input *input = inputs; input < inputs + count; input++) {
        if (input->source->is_base != summing->adder.is_base)
            continue;
        vector_push(&summing->tracks, (struct track){{input, window}});
        window->end_us = MAXIMUM(window->end_us, input->facts->offset_us + input->facts->duration_us);
    }
    window->end_us = query->to_us ? MINIMUM(query->to_us, window->end_us) : window->end_us;
    summing->peak_is_exact =
        summing->tracks.count == 1 && !query_has_window(query) && !summing->adder.observer;
    vector_for_each(track, &summing->tracks) {
        struct player *player = &track->player;
        player->grain = route_choose_grain(player->input, window, query_budget(query));
        player->reads_every_chunk =
            query->reads_every_chunk || (query->is_about_peak && !summing->peak_is_exact &&
                                         player->input->is_filtered && !summing->adder.observer);
        player_init(player, progress);
    }
}

static void finish(struct summing *summing)
{
    struct profile *profile = summing->profile;
    bool is_base = summing->adder.is_base;
    adder_finish(&summing->adder);
    vector_for_each(track, &summing->tracks) {
        if (track->peak_end && !complete_peak(summing, track))
            track->player.input->has_false_index = true;
    }
    course_finish(&summing->course);
    profile->peak_is_exact &= summing->peak_is_exact;
    vector_for_each(allocating, &profile->allocating) {
        if (allocating->is_base == is_base)
            costs_add(is_base ? &profile->base_totals : &profile->totals, &allocating->costs);
    }
}

void inputs_read_chunks(struct input *inputs, size_t count, bool is_base, struct profile *profile,
                        struct progress *progress, const struct observer *observer)
{
    const struct query *query = progress->query;
    struct summing summing = {profile,
                              {query->from_us, query->to_us, query->older_than_us},
                              {profile, &summing.window, is_base},
                              {profile, observer, is_base, query->wants_releases}};
    start_tracks(&summing, inputs, count, progress);
    for (struct track *track; (track = earliest(&summing));) {
        play(&summing, track);
        player_advance(&track->player, progress);
    }
    if (!observer && summing.tracks.count)
        finish(&summing);
    vector_for_each(track, &summing.tracks)
        player_deinit(&track->player);
    vector_deinit(&summing.tracks);
    adder_deinit(&summing.adder);
}
