// The accounting: matches frees to allocations, and sums them up for the current chunk.
// An origin is a stack, a thread and a size class; a block belongs to the one that allocated it.
#pragma once

#include "reader/record/blocks.h"
#include "reader/trace/buffer.h"
#include "share/util/id_map.h"

// What one origin did in the current chunk.
struct birth_row {
    uint32_t origin;
    uint32_t last_death; // the row that its latest death went to, + 1
    uint64_t count, bytes;
    // The change in live bytes since the chunk began: now, and at the peak of `peak_number`.
    uint64_t change, change_at_peak, peak_number;
};

struct death_row {
    uint32_t row, birth_chunk, releaser, manner;
    uint64_t count, bytes, temporary, lifetimes, longest, collections, most_collections;
};

// From this time on, a collector had run so often.
struct collection {
    uint64_t time_us, runs;
};

struct ledger {
    struct blocks blocks;
    VECTOR(uint32_t) row_of_origin; // valid only where the row names the origin in turn
    VECTOR(struct birth_row) births;
    VECTOR(struct death_row) deaths;
    struct id_map death_ids;
    VECTOR(uint64_t) chunk_starts; // the last is the current chunk's
    VECTOR(struct collection) collections;
    uint64_t last_collection_us;
    // Unless 0, each block is a sample, and counts for all that it stands for.
    uint64_t sample_interval;

    uint64_t allocations, older_frees, live_bytes, peak_bytes, peak_us;
    uint64_t peak_number; // counts new highs in the current chunk
};

struct release {
    uint64_t now_us;
    uint32_t stack; // STACK_EMPTY where it was not recorded
    enum death_manner manner;
    bool temporary;
};

void ledger_init(struct ledger *ledger);
void ledger_deinit(struct ledger *ledger);

// Times never go back, nor before the chunk's start. `address` is not 0.
void ledger_allocate(struct ledger *ledger, uint32_t origin, uint64_t address, uint64_t size,
                     uint64_t now_us);
void ledger_free(struct ledger *ledger, uint64_t address, struct release release);

// A realloc takes its block out of `blocks` first, and then settles it with one of these.
void ledger_release(struct ledger *ledger, const struct block *block, struct release release);
void ledger_put_back(struct ledger *ledger, const struct block *block, uint64_t now_us);

void ledger_release_all(struct ledger *ledger, struct release release);

// For blocks that the caller keeps track of itself. `count` may be 0 for a part of one.
void ledger_count_birth(struct ledger *ledger, uint32_t origin, uint64_t count, uint64_t size,
                        uint64_t now_us);
void ledger_count_death(struct ledger *ledger, const struct block *block, uint64_t count,
                        struct release release);

// The block stays live. `manner` is one of the two that say so.
void ledger_mark_lost(struct ledger *ledger, const struct block *block, enum death_manner manner);

// `now_us` is later than every event so far.
void ledger_note_collections(struct ledger *ledger, uint64_t runs, uint64_t now_us);

// Appends the source's part of the chunk, unless it did nothing. The next starts at `next_start_us`.
void ledger_end_chunk(struct ledger *ledger, enum source source, buffer *out, uint64_t next_start_us);
