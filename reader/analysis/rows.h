// Adds the rows of chunks, summaries and elders to the costs of the stacks that they belong to.
#pragma once

#include "reader/analysis/player.h"

// Consecutive chunks whose rows come as one: a chunk alone, or a stretch.
struct batch {
    uint64_t first_chunk, length;
    bool has_peak; // its rows tell what each origin held at a peak within it
};

// A row of the current batch's births, which its deaths refer to.
struct owned_row {
    uint32_t owner;
    uint8_t size_class;
    bool is_realloc;
    uint64_t change;
};

// Starts zeroed but for the first four.
struct adder {
    struct profile *profile;
    const struct observer *observer; // if there is one, it gets the rows, and the profile does not
    bool is_base, wants_releases;

    // The caller's to set for each chunk.
    uint64_t step_end_us;
    size_t part; // of the stacks' `changes`

    uint64_t live_bytes, peak_bytes; // of the rows so far
    uint32_t peak_number;
    struct chunk_part rows;
    VECTOR(struct owned_row) births;
    struct id_map release_ids;
};

void adder_deinit(struct adder *adder);

// `parts` stands after any readings, and fails if they are damaged. They can be added once.
void adder_read(struct adder *adder, const struct player *player, struct cursor *parts);
void adder_add_batch(struct adder *adder, const struct player *player, struct batch batch);

// The elders of the player's chunk. Returns the bytes of those from before the window.
uint64_t adder_add_elders(struct adder *adder, struct player *player);

// What the stacks hold now is their peak.
void adder_note_peak(struct adder *adder);

// Gives each stack its peak, and nothing but adder_add_to_peak may follow.
void adder_finish(struct adder *adder);

// For a batch that came before the peak, but was only added after it, as part of a summary. Deaths of
// blocks from before the chunk `elders_end` are left out.
void adder_add_to_peak(struct adder *adder, const struct player *player, struct batch batch,
                       uint64_t elders_end);
