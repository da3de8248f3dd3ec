// The table of live blocks, by address.
#pragma once

#include "machine.h"
#include "share/util/hash.h"
#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

// 48 bits hold any size that an allocator can serve, and 8 years in microseconds.
struct block {
    uint64_t address; // 0 in an empty place
    uint64_t size : 48, origin_low : 16;
    uint64_t born_us : 48, origin_high : 16;
};

enum { BLOCK_FIELD_BITS = 48 };

static inline uint32_t block_origin(const struct block *block)
{
    return (uint32_t)block->origin_high << 16 | block->origin_low;
}

// Each shard grows by itself, so no growth pauses the reader for long or needs twice the memory.
enum { BLOCK_SHARD_BITS = 4 };

struct block_shard {
    struct block *places;
    size_t count, mask;
    unsigned shift;
};

struct blocks {
    struct block_shard shards[1 << BLOCK_SHARD_BITS];
};

void blocks_init(struct blocks *blocks);
void blocks_deinit(struct blocks *blocks);
void block_shard_grow(struct block_shard *shard);

static inline uint64_t block_hash(uint64_t address)
{
    return hash_pair(address, 0) * 0x9e3779b97f4a7c15;
}

static inline struct block_shard *blocks_shard(struct blocks *blocks, uint64_t address)
{
    return &blocks->shards[block_hash(address) >> (64 - BLOCK_SHARD_BITS)];
}

static inline size_t block_home(const struct block_shard *shard, uint64_t address)
{
    return block_hash(address) >> shard->shift & shard->mask;
}

// The block at this address, or the empty place where it belongs.
static inline struct block *block_shard_find(const struct block_shard *shard, uint64_t address)
{
    size_t at = block_home(shard, address);
    while (shard->places[at].address && shard->places[at].address != address)
        at = (at + 1) & shard->mask;
    return &shard->places[at];
}

// NULL if there is none. Lasts until the table next changes.
static inline struct block *blocks_find(struct blocks *blocks, uint64_t address)
{
    struct block *place = block_shard_find(blocks_shard(blocks, address), address);
    return place->address ? place : NULL;
}

// `address` is not 0. True if it replaced a block, which is then in `replaced`.
static inline bool blocks_put(struct blocks *blocks, const struct block *block, struct block *replaced)
{
    struct block_shard *shard = blocks_shard(blocks, block->address);
    if (unlikely(shard->count * 8 >= shard->mask * 5))
        block_shard_grow(shard);
    struct block *place = block_shard_find(shard, block->address);
    bool was_taken = place->address != 0;
    if (unlikely(was_taken))
        *replaced = *place;
    *place = *block;
    shard->count += !was_taken;
    return was_taken;
}

static inline bool blocks_take(struct blocks *blocks, uint64_t address, struct block *taken)
{
    struct block_shard *shard = blocks_shard(blocks, address);
    struct block *places = shard->places;
    size_t hole = (size_t)(block_shard_find(shard, address) - places), mask = shard->mask;
    if (!places[hole].address)
        return false;
    *taken = places[hole];
    // Moves up the blocks that had been pushed past this one, so that no search needs a tombstone.
    for (size_t at = (hole + 1) & mask; places[at].address; at = (at + 1) & mask) {
        if (((at - block_home(shard, places[at].address)) & mask) >= ((at - hole) & mask)) {
            places[hole] = places[at];
            hole = at;
        }
    }
    places[hole].address = 0;
    shard->count--;
    return true;
}

static inline void blocks_prefetch(struct blocks *blocks, uint64_t address)
{
    struct block_shard *shard = blocks_shard(blocks, address);
    const char *home = (const char *)&shard->places[block_home(shard, address)];
    machine_prefetch(home);
    // A search or a removal usually goes on into the next cache line.
    machine_prefetch(home + 64);
}
