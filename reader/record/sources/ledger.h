// The accounting of one source: matches frees to allocations, and passes both on to the chunk's sums.
#pragma once

#include "reader/record/sources/blocks.h"
#include "reader/trace/writer/sums.h"

struct ledger {
    struct blocks blocks;
    // Unless 0, each block is a sample, and counts for all that it stands for.
    uint64_t sample_interval;
    uint64_t older_frees;
    struct sums sums;
};

void ledger_init(struct ledger *ledger);
void ledger_deinit(struct ledger *ledger);

// A realloc takes its block out of `blocks` first, and then settles it with one of these.
void ledger_release(struct ledger *ledger, const struct block *block, struct release release);
void ledger_put_back(struct ledger *ledger, const struct block *block, uint64_t now_us);

void ledger_release_all(struct ledger *ledger, struct release release);

void ledger_count_sample(struct ledger *ledger, struct block block);

// Times never go back, nor before the chunk's start.
ALWAYS_INLINE void ledger_allocate(struct ledger *ledger, uint32_t origin, uint64_t address, uint64_t size,
                                   uint64_t now_us)
{
    struct block block = {address, size, (uint16_t)origin, now_us, origin >> 16}, replaced;
    if (unlikely(blocks_put(&ledger->blocks, block, &replaced)))
        ledger_release(ledger, &replaced, (struct release){now_us, .manner = MANNER_UNSEEN});
    if (unlikely(ledger->sample_interval))
        ledger_count_sample(ledger, block);
    else
        sums_add_birth(&ledger->sums, origin, 1, size, now_us);
}

ALWAYS_INLINE void ledger_free(struct ledger *ledger, uint64_t address, struct release release)
{
    struct block block;
    if (unlikely(!blocks_take(&ledger->blocks, address, &block)))
        ledger->older_frees += !ledger->sample_interval;
    else if (unlikely(ledger->sample_interval))
        ledger_release(ledger, &block, release);
    else
        sums_add_death(&ledger->sums, block_origin(&block), 1, block.size, block.born_us, release);
}
