#include "reader/record/blocks.h"

enum { SMALLEST_BITS = 8 };

static struct block_shard shard_of_size(unsigned bits)
{
    size_t capacity = (size_t)1 << bits;
    return (struct block_shard){table_memory_new(capacity * sizeof(struct block)), 0, capacity - 1,
                                64 - BLOCK_SHARD_BITS - bits};
}

static void shard_deinit(struct block_shard *shard)
{
    table_memory_free(shard->places, (shard->mask + 1) * sizeof(struct block));
}

void blocks_init(struct blocks *blocks)
{
    for (size_t i = 0; i < LENGTH(blocks->shards); i++)
        blocks->shards[i] = shard_of_size(SMALLEST_BITS);
}

void blocks_deinit(struct blocks *blocks)
{
    for (size_t i = 0; i < LENGTH(blocks->shards); i++)
        shard_deinit(&blocks->shards[i]);
}

void block_shard_grow(struct block_shard *shard)
{
    struct block_shard old = *shard;
    *shard = shard_of_size(64 - BLOCK_SHARD_BITS - old.shift + 1);
    shard->count = old.count;
    for (const struct block *block = old.places; block <= old.places + old.mask; block++) {
        if (block->address)
            *block_shard_find(shard, block->address) = *block;
    }
    shard_deinit(&old);
}
