// The second pass: sums up the chunks of all merged traces, in the order of time.
#include "reader/analysis/input.h"
#include "reader/trace/table_reader.h"

// One trace's place in its file.
struct player {
    struct input *input;
    struct file_reader file;
    struct cursor chunk; // the next, after its end time
    bool has_chunk;
    uint64_t index, start_us, end_us, told;
    // The chunks whose blocks count. Those of earlier ones are older than the window.
    uint64_t first_counted, counted;
    uint64_t rss, older_frees;
};

// A row of the current chunk's births, which its deaths refer to.
struct birth {
    uint32_t owner;
    uint64_t count, bytes, change;
};

struct summing {
    struct profile *profile;
    const struct query *query;
    struct costs *totals;
    bool is_base, peak_is_exact, started;
    uint64_t end_us; // of the window
    uint64_t rss, last_part;
    uint32_t peak_number;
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

static void apply_change(struct summing *summing, struct birth *birth, const struct costs *change)
{
    costs_add(caught_up_costs(summing, birth->owner), change);
    costs_add(summing->totals, change);
    birth->change += change->of[COST_LEAKED];
}

static void read_births(struct summing *summing, struct player *player, bool counts, bool has_peak)
{
    struct table_reader table = table_read(&player->chunk);
    summing->births.count = 0;
    for (uint64_t row[BIRTH_COLUMNS]; table_next_row(&table, row, BIRTH_COLUMNS);) {
        uint64_t id = table_undelta(&table, BIRTH_ORIGIN, row), count = row[BIRTH_COUNT],
                 bytes = row[BIRTH_BYTES];
        if (id >= player->input->origins.count) {
            cursor_fail(&player->chunk);
            return;
        }
        const struct origin *origin = &player->input->origins.items[id];
        vector_push(&summing->births, (struct birth){origin->owner, count, bytes});
        if (!counts || origin->owner == ID_NONE)
            continue;
        struct costs change = {
            {[COST_LEAKED] = bytes,
             [COST_ALLOCATIONS] = count,
             [COST_ALLOCATED] = bytes,
             [COST_PEAK] = has_peak ? bytes - unzigzag(row[BIRTH_SINCE_PEAK]) : 0},
            .leaked_blocks = count,
            .size_classes = (uint64_t)(count != 0) << origin->size_class,
            .last_allocation_us = count ? player->end_us - summing->profile->start_us : 0,
        };
        apply_change(summing, vector_last(&summing->births), &change);
        summing->profile->allocating.items[origin->owner].reallocations += origin->is_realloc ? count : 0;
        summing->profile->allocating.items[origin->owner].reallocated_bytes += origin->is_realloc ? bytes : 0;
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

static void read_deaths(struct summing *summing, struct player *player, bool has_peak)
{
    struct table_reader table = table_read(&player->chunk);
    for (uint64_t row[DEATH_COLUMNS]; table_next_row(&table, row, DEATH_COLUMNS);) {
        uint64_t index = table_undelta(&table, DEATH_ROW, row), born = player->index - row[DEATH_AGE];
        if (index >= summing->births.count || row[DEATH_AGE] > player->index ||
            row[DEATH_RELEASER] >= player->input->stack_count) {
            cursor_fail(&player->chunk);
            return;
        }
        struct birth *birth = &summing->births.items[index];
        uint64_t count = row[DEATH_AGE] ? row[DEATH_COUNT] : birth->count - row[DEATH_COUNT];
        uint64_t bytes = row[DEATH_AGE] ? row[DEATH_BYTES] : birth->bytes - row[DEATH_BYTES];
        bool is_free = row[DEATH_MANNER] != MANNER_EXEC;
        if (birth->owner != ID_NONE && born < player->first_counted && is_free && !summing->is_base)
            summing->profile->older_frees += count;
        if (birth->owner == ID_NONE || born - player->first_counted >= player->counted)
            continue;
        struct costs change = {
            {[COST_LEAKED] = -bytes,
             [COST_PEAK] = has_peak ? -bytes : 0,
             [COST_TEMPORARY] = row[DEATH_TEMPORARY]},
            .frees = is_free ? count : 0,
            .leaked_blocks = -count,
            .lifetimes_us = is_free ? row[DEATH_LONGEST] + row[DEATH_OTHER_LIFETIMES] : 0,
            .longest_us = is_free ? row[DEATH_LONGEST] : 0,
        };
        apply_change(summing, birth, &change);
        if (summing->query->wants_releases && is_free)
            add_release(summing,
                        (struct release_sum){
                            birth->owner,
                            merged_id(row[DEATH_RELEASER], PREDEFINED_STACKS, player->input->first_stack),
                            row[DEATH_MANNER] == MANNER_REALLOC ? MANNER_REALLOC : MANNER_FREE, count,
                            bytes});
    }
}

static void read_readings(struct summing *summing, struct player *player, bool is_in_window)
{
    struct table_reader table = table_read(&player->chunk);
    for (uint64_t row[READING_COLUMNS]; table_next_row(&table, row, READING_COLUMNS);) {
        uint64_t value = row[READING_VALUE];
        if (row[READING_KIND] == READING_RSS) {
            summing->rss += value - player->rss;
            player->rss = value;
        } else if (row[READING_KIND] == READING_LOST_EVENTS) {
            player->input->facts->lost_events = value;
        } else if (row[READING_KIND] == READING_OLDER_FREES) {
            summing->profile->older_frees +=
                is_in_window && !summing->is_base ? value - player->older_frees : 0;
            player->older_frees = value;
        }
    }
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
    if (is_in_window && !summing->started)
        start_window(summing, player);
    read_readings(summing, player, is_in_window);
    player->first_counted += !is_in_window;
    player->counted += counts;
    uint64_t source = cursor_varint(&player->chunk), peak = cursor_varint(&player->chunk);
    if (player->chunk.failed || source != SOURCE_HEAP || !is_in_window)
        return;

    bool has_peak = peak && summing->peak_is_exact;
    uint64_t time_us = player->end_us - profile->start_us;
    if (has_peak)
        note_peak(summing, MINIMUM(peak - 1, time_us));
    read_births(summing, player, counts, has_peak);
    read_deaths(summing, player, has_peak);
    if (!summing->peak_is_exact && summing->totals->of[COST_LEAKED] > summing->totals->of[COST_PEAK])
        note_peak(summing, time_us);
    if (has_peak && !summing->is_base)
        timeline_add(&profile->timeline,
                     (struct moment){profile->peak_us, {summing->totals->of[COST_PEAK], summing->rss}});
    if (!summing->is_base)
        extend_curves(summing, time_us);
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
                        struct progress *progress)
{
    const struct query *query = progress->query;
    struct summing summing = {profile, query, is_base ? &profile->base_totals : &profile->totals, is_base};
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
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        if (profile->allocating.items[owner].is_base == is_base)
            caught_up_costs(&summing, owner);
    }
    for (size_t i = 0; i < playing; i++)
        file_reader_deinit(&players[i].file);
    vector_deinit(&summing.births);
    id_map_deinit(&summing.release_ids);
}
