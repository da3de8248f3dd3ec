#include "reader/record/sources/pools.h"

void pools_init(struct pools *pools)
{
    *pools = (struct pools){0};
    blocks_init(&pools->by_address);
    blocks_init(&pools->members);
}

void pools_deinit(struct pools *pools)
{
    blocks_deinit(&pools->by_address);
    blocks_deinit(&pools->members);
    vector_for_each(pool, &pools->list)
        vector_deinit(&pool->members);
    vector_deinit(&pools->list);
    vector_deinit(&pools->unused);
}

static void put_entry(struct blocks *table, uint64_t address, uint32_t index, uint64_t place)
{
    struct block replaced;
    blocks_put(table, (struct block){address, place, (uint16_t)index, 0, index >> 16}, &replaced);
}

void pools_enter(struct pools *pools, uint64_t address, uint64_t block)
{
    const struct block *known = blocks_find(&pools->by_address, address);
    if (!known && !pools->unused.count) {
        vector_push(&pools->unused, (uint32_t)pools->list.count);
        vector_push(&pools->list, (struct pool){0});
    }
    uint32_t index = known ? block_bucket(known) : pools->unused.items[--pools->unused.count];
    struct pool *pool = &pools->list.items[index];
    if (!known)
        put_entry(&pools->by_address, address, index, 0);
    pool->address = address;
    put_entry(&pools->members, block, index, pool->members.count);
    vector_push(&pool->members, block);
}

uint64_t pools_leave(struct pools *pools, uint64_t block)
{
    enum { MOST_KEPT_PLACES = 256 };
    struct block entry;
    if (!blocks_take(&pools->members, block, &entry))
        return 0;
    uint32_t index = block_bucket(&entry);
    struct pool *pool = &pools->list.items[index];
    uint64_t last = pool->members.items[--pool->members.count];
    if (last != block) {
        pool->members.items[entry.size] = last;
        blocks_find(&pools->members, last)->size = entry.size;
    }
    if (!pool->members.count) {
        blocks_take(&pools->by_address, pool->address, &entry);
        vector_push(&pools->unused, index);
        if (pool->members.capacity > MOST_KEPT_PLACES)
            vector_deinit(&pool->members);
    }
    return pool->address;
}

uint64_t pools_take_member(struct pools *pools, uint64_t address)
{
    const struct block *known = blocks_find(&pools->by_address, address);
    uint64_t block = known ? *vector_last(&pools->list.items[block_bucket(known)].members) : 0;
    if (block)
        pools_leave(pools, block);
    return block;
}
