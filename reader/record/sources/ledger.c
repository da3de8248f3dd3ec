#include "reader/record/sources/ledger.h"

#include <math.h>

void ledger_init(struct ledger *ledger)
{
    ledger->sample_interval = ledger->older_frees = 0;
    blocks_init(&ledger->blocks);
    sums_init(&ledger->sums);
}

void ledger_deinit(struct ledger *ledger)
{
    blocks_deinit(&ledger->blocks);
    sums_deinit(&ledger->sums);
}

// A block is sampled if any of its bytes is. Gives it the size that it stands for, and returns the count.
// Both are rounded at random, so that small fractions add up, but the same way each time for one block.
static uint64_t weigh(const struct ledger *ledger, struct block *block)
{
    double size = (double)MAXIMUM(block->size, 1),
           count = -1 / expm1(-size / (double)ledger->sample_interval);
    double fraction = (double)(hash_pair(hash_pair(block->address, block->born_us), 0) >> 11) * 0x1p-53;
    block->size = (uint64_t)MINIMUM((double)block->size * count + fraction, 0x1p48 - 1);
    return (uint64_t)(count + fraction);
}

void ledger_count_sample(struct ledger *ledger, struct block block)
{
    uint64_t count = weigh(ledger, &block);
    sums_add_birth(&ledger->sums, block_origin(&block), count, block.size, block.born_us);
}

void ledger_release(struct ledger *ledger, const struct block *block, struct release release)
{
    struct block weighed = *block;
    uint64_t count = ledger->sample_interval ? weigh(ledger, &weighed) : 1;
    // The thread's next event among the samples need not be its next.
    release.temporary &= !ledger->sample_interval;
    sums_add_death(&ledger->sums, block_origin(block), count, weighed.size, block->born_us, release);
}

void ledger_put_back(struct ledger *ledger, const struct block *block, uint64_t now_us)
{
    struct block replaced;
    if (blocks_put(&ledger->blocks, *block, &replaced))
        ledger_release(ledger, &replaced, (struct release){now_us, .manner = MANNER_UNSEEN});
}

void ledger_release_all(struct ledger *ledger, struct release release)
{
    uint64_t position = 0;
    for (const struct block *block; (block = blocks_next(&ledger->blocks, &position));)
        ledger_release(ledger, block, release);
    sums_forget_collections(&ledger->sums);
    blocks_deinit(&ledger->blocks);
    blocks_init(&ledger->blocks);
}
