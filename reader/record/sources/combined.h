// Sums the source "all", which has the blocks of the heap, the runtimes and the pools, with each byte once.
// A block that lies in a block of another source borrows its bytes from that one, which is called its
// backing. Only the recorder can tell that, since a trace holds no addresses.
#pragma once

#include "reader/record/sources/containers.h"
#include "reader/record/sources/weight.h"
#include "reader/trace/writer/sums.h"

struct combined {
    struct sums sums;
    struct containers containers;
    uint64_t sources; // has a bit for each source that takes part
    uint64_t sample_interval;
    // Both tables are keyed by a block's source and address. An entry of `backings` has the bytes lent as its
    // size, and a bucket of 1 if a borrower stands for its allocation. An entry of `loans` has the backing's
    // address as its size, the backing's source as its bucket, and the backing's time of allocation.
    struct blocks backings, loans;
    // malloc's latest block is not summed until the next event, which may show that a layer only passed it
    // on. Otherwise the peak would count it under both, or under the wrong one.
    struct block pending;
    uint64_t older_frees, last_older_address;
    enum source last_older_source;
};

// Until now the source has been the same as the heap, so it starts as a copy of the heap's sums.
struct combined *combined_new(struct sums *heap_sums, uint64_t sample_interval);
void combined_free(struct combined *combined);

// Takes in another source, with the blocks that it has.
void combined_add_source(struct combined *combined, enum source source, struct blocks *blocks);

void combined_count_allocation(struct combined *combined, enum source source, const struct block *block);
void combined_count_free(struct combined *combined, enum source source, const struct block *block,
                         struct free_info info);
void combined_count_older_free(struct combined *combined, enum source source, uint64_t address);

// Notes that a layer has handed out `size` bytes of the sampled heap block at `address`. See WIRE_COVERED.
void combined_cover(struct combined *combined, uint64_t address, uint64_t size, uint64_t now_us);

// Returns what a live block counts for, now that it has lent some of its bytes.
struct weight combined_weight(struct combined *combined, enum source source, const struct block *block);

// Returns the sums, with every event so far.
struct sums *combined_sums(struct combined *combined);
