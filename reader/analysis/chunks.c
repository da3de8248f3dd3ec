// The second pass: sums up the chunks of all merged traces, in the order of time.
#include "reader/analysis/input.h"
#include "reader/trace/chunk_reader.h"

// One trace's place in its file.
struct player {
    struct input *input;
    struct file_reader file;
    struct cursor chunk; // the next, after its end time
    bool has_chunk;
    uint64_t index, start_us, end_us, told;
    // The chunks whose blocks count. Those of earlier ones are older than the window.
    uint64_t first_counted, counted;
    VECTOR(uint64_t) chunk_ends; // only for an observer
    uint64_t readings[READING_KINDS];
};

// A row of the current chunk's births, which its deaths refer to.
struct birth {
    uint32_t owner;
    uint64_t change;
};

struct summing {
    struct profile *profile;
    const struct query *query;
    const struct observer *observer;
    struct costs *totals;
    bool is_base, peak_is_exact, started;
    uint64_t end_us; // of the window
    uint64_t rss, last_part;
    uint32_t peak_number;
    struct chunk_part part;
    VECTOR(struct birth) births;
    struct id_map release_ids;
};

static void advance(struct player *player, struct progress *progress)
{
    uint64_t type = 0;
    player->index += player->has_chunk;
    player->has_chunk = false;
    // The file may have grown since the first pass.
    while (!player->has_chunk && player->index < player->input->chunk_count &&
           file_reader_next(&player->file, &type, &player->chunk))
        player->has_chunk = type == RECORD_CHUNK;
    player->start_us = player->end_us;
    if (player->has_chunk)
        player->end_us = player->input->offset_us + cursor_varint(&player->chunk);
    progress_advance(progress, player->file.offset - player->told);
    player->told = player->file.offset;
}

// A new peak touches no stack. Each notes what it held then just before it next changes.
static struct costs *caught_up_costs(const struct summing *summing, uint32_t owner)
{
    struct allocating_stack *allocating = &summing->profile->allocating.items[owner];
    if (allocating->peak_number != summing->peak_number)
        allocating->costs.of[COST_PEAK] = allocating->costs.of[COST_LEAKED];
    allocating->peak_number = summing->peak_number;
    return &allocating->costs;
}

static void note_peak(struct summing *summing, uint64_t time_us)
{
    summing->peak_number++;
    summing->totals->of[COST_PEAK] = summing->totals->of[COST_LEAKED];
    if (!summing->is_base)
        summing->profile->peak_us = time_us;
}

static void apply_change(struct summing *summing, const struct player *player, struct birth *birth,
                         uint64_t age, const struct costs *change)
{
    const struct observer *observer = summing->observer;
    if (observer) {
        observer->observe(observer->context,
                          &(struct observation){birth->owner, player->chunk_ends.items[player->index - age],
                                                player->start_us, player->end_us, change});
        return;
    }
    costs_add(caught_up_costs(summing, birth->owner), change);
    costs_add(summing->totals, change);
    birth->change += change->of[COST_LEAKED];
}

static void read_births(struct summing *summing, struct player *player, bool counts, bool has_peak)
{
    summing->births.count = 0;
    vector_for_each(entry, &summing->part.births) {
        uint64_t id = entry->origin, count = entry->count, bytes = entry->bytes;
        if (id >= player->input->origins.count) {
            cursor_fail(&player->chunk);
            return;
        }
        const struct origin *origin = &player->input->origins.items[id];
        vector_push(&summing->births, (struct birth){origin->owner});
        if (!counts || origin->owner == ID_NONE)
            continue;
        struct costs change = {
            {[COST_LEAKED] = bytes,
             [COST_ALLOCATIONS] = count,
             [COST_ALLOCATED] = bytes,
             [COST_PEAK] = has_peak ? bytes - entry->since_peak : 0},
            .leaked_blocks = count,
            .size_classes = (uint64_t)(count != 0) << origin->size_class,
            .last_allocation_us = count ? player->end_us - summing->profile->start_us : 0,
        };
        apply_change(summing, player, vector_last(&summing->births), 0, &change);
        if (origin->is_realloc && !summing->observer) {
            summing->profile->allocating.items[origin->owner].reallocations += count;
            summing->profile->allocating.items[origin->owner].reallocated_bytes += bytes;
        }
    }
}

static void add_release(struct summing *summing, struct release_sum release)
{
    struct profile *profile = summing->profile;
    // Ids take 28 bits.
    uint64_t key = (uint64_t)release.manner << 56 | (uint64_t)release.releaser << 28 | release.owner;
    uint32_t id = id_map_intern(&summing->release_ids, key, (uint32_t)profile->releases.count);
    if (id == profile->releases.count)
        vector_push(&profile->releases,
                    (struct release_sum){release.owner, release.releaser, release.manner});
    profile->releases.items[id].count += release.count;
    profile->releases.items[id].bytes += release.bytes;
}

static struct costs costs_of_death(const struct death_entry *death, bool has_peak)
{
    if (manner_is_lost(death->manner))
        return (struct costs){{[COST_UNREACHABLE] = death->bytes},
                              .unreachable_blocks = death->count,
                              .indirectly_unreachable = death->manner == MANNER_LOST ? 0 : death->bytes};
    struct costs change = {{[COST_LEAKED] = -death->bytes,
                            [COST_PEAK] = has_peak ? -death->bytes : 0,
                            [COST_TEMPORARY] = death->temporary},
                           .leaked_blocks = -death->count};
    if (death->manner != MANNER_EXEC) {
        change.frees = death->count;
        change.lifetimes_us = death->lifetimes_us;
        change.longest_us = death->longest_us;
        change.collections = death->collections;
        change.most_collections = death->most_collections;
    }
    return change;
}

static void read_deaths(struct summing *summing, struct player *player, bool has_peak)
{
    for (struct death_entry death; chunk_part_next_death(&summing->part, &death);) {
        if (death.age > player->index || death.releaser >= player->input->stack_count) {
            cursor_fail(&player->chunk);
            return;
        }
        struct birth *birth = &summing->births.items[death.birth];
        uint64_t born = player->index - death.age;
        struct costs change = costs_of_death(&death, has_peak);
        if (birth->owner != ID_NONE && born < player->first_counted && !summing->is_base &&
            !summing->observer)
            summing->profile->older_frees += change.frees;
        if (birth->owner == ID_NONE || born - player->first_counted >= player->counted)
            continue;
        apply_change(summing, player, birth, death.age, &change);
        if (summing->query->wants_releases && change.frees && !summing->observer)
            add_release(summing, (struct release_sum){
                                     birth->owner,
                                     merged_id(death.releaser, PREDEFINED_STACKS, player->input->first_stack),
                                     death.manner == MANNER_REALLOC ? MANNER_REALLOC : MANNER_FREE,
                                     death.count, death.bytes});
    }
}

static void take_reading(struct summing *summing, struct input *input, uint64_t kind, uint64_t change,
                         bool is_in_window)
{
    struct profile *profile = summing->profile;
    input->facts->lost_events += kind == READING_LOST_EVENTS ? change : 0;
    input->facts->lost_faults += kind == READING_LOST_FAULTS ? change : 0;
    input->facts->was_scanned |= kind == READING_SCANNED && input->counted_source == SOURCE_HEAP;
    if (summing->is_base)
        return;
    struct profile_source *source =
        kind >= READING_LIVE_BYTES ? profile_find_source(profile, input->source_names[kind % MAX_SOURCES])
                                   : NULL;
    if (source)
        *(kind < READING_OWN_TOTAL ? &source->live_bytes : &source->own_total) += change;
    if (kind - READING_ACCOUNT < ACCOUNT_PARTS)
        profile->account.parts[kind - READING_ACCOUNT] += change;
    summing->rss += kind == READING_RSS ? change : 0;
    if (input->counted_source != SOURCE_HEAP)
        return;
    profile->older_frees += kind == READING_OLDER_FREES && is_in_window ? change : 0;
    profile->has_collections |= kind == READING_COLLECTIONS;
}

static void read_readings(struct summing *summing, struct player *player, bool is_in_window)
{
    struct table_reader table = table_read(&player->chunk);
    bool has_account = false;
    for (uint64_t row[READING_COLUMNS]; table_next_row(&table, row, READING_COLUMNS);) {
        uint64_t kind = row[READING_KIND], value = row[READING_VALUE];
        if (kind >= READING_KINDS || summing->observer)
            continue;
        take_reading(summing, player->input, kind, value - player->readings[kind], is_in_window);
        player->readings[kind] = value;
        has_account |= kind - READING_ACCOUNT < ACCOUNT_PARTS;
    }
    if (has_account && !summing->is_base)
        account_add_statement(&summing->profile->account, player->end_us, is_in_window);
}

// The window is cut into equal parts, and each part in which a chunk ends gives one sample.
static void extend_curves(struct summing *summing, uint64_t time_us)
{
    struct profile *profile = summing->profile;
    uint64_t length_us = summing->end_us > profile->start_us ? summing->end_us - profile->start_us : 0;
    uint64_t part = MINIMUM(time_us / (length_us / MAX_SAMPLES + 1), MAX_SAMPLES - 1);
    if (!profile->sample_count || part > summing->last_part) {
        profile->sample_count++;
        summing->last_part = part;
    }
    profile->sample_times[profile->sample_count - 1] = profile->duration_us =
        MAXIMUM(profile->duration_us, time_us);
    vector_for_each(birth, &summing->births) {
        if (!birth->change)
            continue;
        struct allocating_stack *allocating = &profile->allocating.items[birth->owner];
        if (!allocating->changes)
            allocating->changes = must_calloc(1, sizeof *allocating->changes);
        allocating->changes->bytes[profile->sample_count - 1] += birth->change;
    }
    timeline_add(&profile->timeline,
                 (struct moment){time_us, {summing->totals->of[COST_LEAKED], summing->rss}});
}

static void start_window(struct summing *summing, const struct player *player)
{
    struct profile *profile = summing->profile;
    summing->started = true;
    if (summing->is_base || !summing->query->from_us)
        return;
    profile->start_us = player->start_us;
    timeline_add(&profile->timeline, (struct moment){0, {0, summing->rss}});
    profile->sample_count = 1;
}

static void read_chunk(struct summing *summing, struct player *player)
{
    const struct query *query = summing->query;
    struct profile *profile = summing->profile;
    bool is_in_window = player->end_us > query->from_us || !query->from_us;
    bool counts =
        is_in_window && (!query->older_than_us || player->end_us + query->older_than_us <= summing->end_us);
    if (is_in_window && !summing->started && !summing->observer)
        start_window(summing, player);
    read_readings(summing, player, is_in_window);
    player->first_counted += !is_in_window;
    player->counted += counts;
    if (summing->observer)
        vector_push(&player->chunk_ends, player->end_us);
    if (!is_in_window)
        return;
    chunk_part_read(&summing->part, &player->chunk, player->input->counted_source);
    if (player->chunk.failed)
        return;

    uint64_t peak = summing->part.peak;
    bool has_peak = peak && summing->peak_is_exact && !summing->observer;
    uint64_t time_us = player->end_us - profile->start_us;
    if (has_peak)
        note_peak(summing, MINIMUM(peak - 1, time_us));
    read_births(summing, player, counts, has_peak);
    read_deaths(summing, player, has_peak);
    if (summing->observer)
        return;
    if (!summing->peak_is_exact && summing->totals->of[COST_LEAKED] > summing->totals->of[COST_PEAK])
        note_peak(summing, time_us);
    if (has_peak && !summing->is_base)
        timeline_add(&profile->timeline,
                     (struct moment){profile->peak_us, {summing->totals->of[COST_PEAK], summing->rss}});
    if (summing->is_base)
        return;
    extend_curves(summing, time_us);
    vector_push(&profile->chunk_ends, player->end_us);
}

static struct player *earliest(struct player *players, size_t count, const struct query *query)
{
    struct player *found = NULL;
    for (struct player *player = players; player < players + count; player++) {
        if (player->has_chunk && (!query->to_us || player->start_us < query->to_us) &&
            (!found || player->end_us < found->end_us))
            found = player;
    }
    return found;
}

void inputs_read_chunks(struct input *inputs, size_t count, bool is_base, struct profile *profile,
                        struct progress *progress, const struct observer *observer)
{
    const struct query *query = progress->query;
    struct summing summing = {profile, query, observer, is_base ? &profile->base_totals : &profile->totals,
                              is_base};
    AUTO_FREE struct player *players = must_calloc(count, sizeof *players);
    size_t playing = 0;
    for (struct input *input = inputs; input < inputs + count; input++) {
        struct error unchanged;
        if (input->source->is_base != is_base)
            continue;
        struct player *player = &players[playing++];
        *player = (struct player){input, .end_us = input->offset_us};
        if (file_reader_init(&player->file, input->source->fd, &unchanged))
            advance(player, progress);
        summing.end_us = MAXIMUM(summing.end_us, input->offset_us + input->facts->duration_us);
    }
    summing.end_us = query->to_us ? MINIMUM(query->to_us, summing.end_us) : summing.end_us;
    summing.peak_is_exact = playing == 1 && !query_has_window(query);
    profile->peak_is_exact &= summing.peak_is_exact || !playing;

    for (struct player *player; (player = earliest(players, playing, query));) {
        read_chunk(&summing, player);
        if (player->chunk.failed) {
            player->file.state = player->input->facts->file_state = FILE_DAMAGED;
            player->input->facts->sound_bytes = player->file.frame_offset;
        }
        advance(player, progress);
    }
    for (uint32_t owner = 0; owner < profile->allocating.count && !observer; owner++) {
        if (profile->allocating.items[owner].is_base == is_base)
            caught_up_costs(&summing, owner);
    }
    for (size_t i = 0; i < playing; i++) {
        file_reader_deinit(&players[i].file);
        vector_deinit(&players[i].chunk_ends);
    }
    vector_deinit(&summing.part.births);
    vector_deinit(&summing.births);
    id_map_deinit(&summing.release_ids);
}
