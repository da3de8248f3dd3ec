#include "reader/analysis/player.h"

struct cursor player_read_summary(struct player *player, const struct leg *leg)
{
    struct cursor summary;
    uint64_t offset = player->input->leaves.items[leg_end(leg) - 1].summaries[leg->level].place;
    return index_read_part(&player->file, offset, RECORD_SUMMARY, &summary) ? summary
                                                                            : (struct cursor){.failed = true};
}

void player_seek_chunks(struct player *player, uint64_t leaf)
{
    file_reader_seek(&player->file, leaf ? player->input->leaves.items[leaf - 1].end_offset : 0);
}

struct cursor player_read_chunk(struct player *player)
{
    struct cursor record;
    for (uint64_t type; file_reader_next(&player->file, &type, &record);) {
        if (type == RECORD_CHUNK)
            return record;
    }
    return (struct cursor){.failed = true};
}

static uint64_t end_of_elders(const struct player *player)
{
    const struct leg *leg = &player->leg;
    if (leg->kind == LEG_YOUNG)
        return player->first_counted + player->counted;
    // A summary knows a block's birth only to within its own length.
    uint64_t length = leaves_at_level(leg->level) * LEAF_CHUNKS;
    return leg->kind == LEG_SUMMARY ? ROUND_UP(player->first_counted, length) : 0;
}

static void begin_leaf(struct player *player, uint64_t leaf)
{
    const struct input *input = player->input;
    if (leaf == input->leaves.count)
        player->leg = (struct leg){LEG_CHUNKS, 0, leaf};
    else if (!leaf || leaf == leg_end(&player->leg))
        player->leg =
            route_leg_at(input, player->window, player->reads_every_chunk ? 0 : player->grain, leaf);
    player->elders_end = end_of_elders(player);
    if (player->leg.kind == LEG_CHUNKS)
        player_seek_chunks(player, leaf);
    else
        course_reader_open(&player->course, &player->file, &input->leaves.items[leaf], input->counted_source,
                           player->elders_end);
}

static bool fits_index(const struct player *player)
{
    const struct input *input = player->input;
    uint64_t leaf = player->index / LEAF_CHUNKS;
    if (leaf >= input->leaves.count)
        return true;
    uint64_t end_us = input->facts->offset_us + input->leaves.items[leaf].end_us;
    return player->end_us >= player->start_us &&
           ((player->index + 1) % LEAF_CHUNKS ? player->end_us <= end_us : player->end_us == end_us);
}

static void give_up(struct player *player)
{
    struct input *input = player->input;
    player->has_chunk = false;
    input->has_false_index |= input->leaves.count != 0;
    input->facts->file_state = FILE_DAMAGED;
    input->facts->sound_bytes = player->file.frame_offset;
}

static void fetch(struct player *player, struct progress *progress)
{
    const struct input *input = player->input;
    player->start_us = player->end_us;
    // The file may have grown since the first pass.
    player->has_chunk =
        player->index < input->chunk_count && !window_is_over(player->window, player->start_us);
    if (!player->has_chunk)
        return;
    if (player->index % LEAF_CHUNKS == 0 && player->index / LEAF_CHUNKS <= input->leaves.count)
        begin_leaf(player, player->index / LEAF_CHUNKS);
    bool is_outline = player->leg.kind != LEG_CHUNKS;
    player->chunk = is_outline ? course_reader_next(&player->course) : player_read_chunk(player);
    player->end_us =
        (is_outline ? player->start_us : input->facts->offset_us) + cursor_varint(&player->chunk);
    if (player->chunk.failed || !fits_index(player))
        give_up(player);
    if (player->file.offset > player->told) {
        progress_advance(progress, player->file.offset - player->told);
        player->told = player->file.offset;
    }
}

void player_init(struct player *player, struct progress *progress)
{
    struct error unchanged;
    player->end_us = player->input->facts->offset_us;
    if (file_reader_init(&player->file, player->input->source->fd, &unchanged))
        fetch(player, progress);
}

void player_deinit(struct player *player)
{
    file_reader_deinit(&player->file);
    course_reader_deinit(&player->course);
    vector_deinit(&player->chunk_ends);
}

void player_advance(struct player *player, struct progress *progress)
{
    player->index++;
    if (player->chunk.failed || player->course.is_damaged)
        give_up(player);
    else
        fetch(player, progress);
}

uint64_t player_step_end(const struct player *player)
{
    const struct input *input = player->input;
    uint64_t leaf = player->index / LEAF_CHUNKS;
    if (!player_is_in_long_step(player, player->index))
        return player->end_us;
    // The grain is a power of two.
    uint64_t last = MINIMUM(leaf | (player->grain - 1), input->leaves.count - 1);
    return MAXIMUM(
        MINIMUM(input->facts->offset_us + input->leaves.items[last].end_us, player->window->end_us),
        player->end_us);
}

uint64_t player_time_of(const struct player *player, uint64_t chunk)
{
    const struct input *input = player->input;
    if (player_is_in_long_step(player, chunk))
        return MINIMUM(input->facts->offset_us + input->leaves.items[chunk / LEAF_CHUNKS].end_us,
                       player->end_us);
    return player->chunk_ends.items[player->chunk_ends.count - 1 - (player->index - chunk)];
}
