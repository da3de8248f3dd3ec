// Goes through one trace chunk by chunk. Where its route allows, it gives a chunk's outline from the index
// in place of the chunk.
#pragma once

#include "reader/analysis/route.h"
#include "reader/trace/course_reader.h"

// Starts zeroed but for the first four. Refers to itself: do not move it.
struct player {
    struct input *input;
    const struct window *window;
    uint64_t grain; // see route_choose_grain
    bool reads_every_chunk; // of the window, whatever the grain

    struct file_reader file;
    struct course_reader course;
    struct leg leg;
    bool has_chunk;
    struct cursor chunk; // the next, or its outline, from its readings on
    uint64_t index, start_us, end_us, told;
    // The chunks whose blocks count. Those of earlier ones are older than the window.
    uint64_t first_counted, counted;
    // Deaths of blocks from before this chunk are taken from the elders, and not from the leg's summary.
    uint64_t elders_end;
    VECTOR(uint64_t) chunk_ends; // only for an observer: of the last chunks, which are steps of their own
    uint64_t readings[READING_KINDS];
};

void player_init(struct player *player, struct progress *progress);
void player_deinit(struct player *player);

// Goes on to the next chunk, once this one has been counted. One whose cursor has failed ends the trace.
void player_advance(struct player *player, struct progress *progress);

static inline bool player_ends_leg(const struct player *player)
{
    return player->index + 1 == leg_end(&player->leg) * LEAF_CHUNKS;
}

static inline bool player_is_in_long_step(const struct player *player, uint64_t chunk)
{
    return player->grain && chunk / LEAF_CHUNKS < player->input->leaves.count;
}

// When the stretch of the grain's length ends in which the chunk lies; without a grain, when it ends itself.
uint64_t player_step_end(const struct player *player);

// When the step ends in which a counted chunk lies, or a time within it. Needs `chunk_ends`.
uint64_t player_time_of(const struct player *player, uint64_t chunk);

// These leave the outlines be, but not a chunk. What they return has failed if the file is damaged.
struct cursor player_read_summary(struct player *player, const struct leg *leg);
void player_seek_chunks(struct player *player, uint64_t leaf);
struct cursor player_read_chunk(struct player *player);
