// A hash table of the live blocks, by address. One byte of each block's hash is kept as a tag in a small
// array, so a search compares a whole group at once and touches only the matching block. Blocks move only
// when the table grows.
#pragma once

#include "machine.h"
#include "share/util/hash.h"
#include "share/util/memory.h"

#include <stdbool.h>
#include <stdint.h>

// 48 bits hold any size that an allocator can serve, and 8 years in microseconds.
struct block {
    uint64_t address;
    uint64_t size : 48, bucket_low : 16;
    uint64_t allocated_us : 48, bucket_high : 16;
};

enum { BLOCK_FIELD_BITS = 48 };

static inline uint32_t block_bucket(const struct block *block)
{
    return (uint32_t)block->bucket_high << 16 | block->bucket_low;
}

// Each shard grows separately, so that growing neither pauses the reader for long nor doubles its memory.
enum { BLOCK_SHARD_BITS = 4, GROUP_PLACES = MACHINE_COMPARED_BYTES - 1 };

struct block_group {
    uint8_t tags[GROUP_PLACES]; // 0 for an empty place
    uint8_t overflows; // how many blocks found the group full and went on; sticks at UINT8_MAX
};

struct block_shard {
    struct block_group *groups;
    struct block *places; // GROUP_PLACES for each group
    size_t group_count, room;
};

struct blocks {
    struct block_shard shards[1 << BLOCK_SHARD_BITS];
};

void blocks_init(struct blocks *blocks);
void blocks_deinit(struct blocks *blocks);

// Returns the next block, or NULL after the last. `*position` starts as 0. The order is effectively random.
struct block *blocks_next(const struct blocks *blocks, uint64_t *position);

// The shard, group and tag with which the search for an address starts.
struct block_home {
    struct block_shard *shard;
    size_t group;
    uint8_t tag;
};

ALWAYS_INLINE struct block_home block_home(struct blocks *blocks, uint64_t address)
{
    uint64_t hash = hash_pair(address, 0) * 0x9e3779b97f4a7c15;
    struct block_shard *shard = &blocks->shards[hash >> (64 - BLOCK_SHARD_BITS)];
    uint8_t tag = (uint8_t)(hash >> 20);
    return (struct block_home){shard, (uint32_t)(hash >> (32 - BLOCK_SHARD_BITS)) * shard->group_count >> 32,
                               tag + !tag};
}

// Returns a bit for each place in the group that has this tag.
ALWAYS_INLINE unsigned block_group_match(const struct block_group *group, uint8_t tag)
{
    return machine_match_bytes(group, tag) & ((1U << GROUP_PLACES) - 1);
}

// These are the slow paths of blocks_put() and blocks_take().
bool blocks_put_slowly(struct blocks *blocks, const struct block *block, struct block *replaced);
bool blocks_take_slowly(struct blocks *blocks, uint64_t address, struct block *taken);

// Returns NULL if there is no such block. The pointer is valid until the next blocks_put().
struct block *blocks_find(struct blocks *blocks, uint64_t address);

// Returns true if a block had this address already, and copies that one to `replaced`.
ALWAYS_INLINE bool blocks_put(struct blocks *blocks, struct block block, struct block *replaced)
{
    struct block_home home = block_home(blocks, block.address);
    struct block_group *group = &home.shard->groups[home.group];
    unsigned empty = block_group_match(group, 0);
    if (unlikely(block_group_match(group, home.tag) | group->overflows || !empty || !home.shard->room)) {
        struct block copy = block;
        return blocks_put_slowly(blocks, &copy, replaced);
    }
    unsigned place = (unsigned)__builtin_ctz(empty);
    home.shard->room--;
    home.shard->places[home.group * GROUP_PLACES + place] = block;
    group->tags[place] = home.tag;
    return false;
}

ALWAYS_INLINE bool blocks_take(struct blocks *blocks, uint64_t address, struct block *taken)
{
    struct block_home home = block_home(blocks, address);
    struct block_group *group = &home.shard->groups[home.group];
    unsigned matches = block_group_match(group, home.tag);
    unsigned place = (unsigned)__builtin_ctz(matches | 1U << GROUP_PLACES);
    const struct block *block = &home.shard->places[home.group * GROUP_PLACES + place];
    if (unlikely(!matches || block->address != address))
        return blocks_take_slowly(blocks, address, taken);
    *taken = *block;
    home.shard->room++;
    group->tags[place] = 0;
    return true;
}

// Returns true if the table is probably too large for the processor's nearer caches.
static inline bool blocks_are_many(const struct blocks *blocks)
{
    enum { CACHED_GROUPS = 1024 };
    return blocks->shards[0].group_count > CACHED_GROUPS >> BLOCK_SHARD_BITS;
}

// Prefetching takes two steps, since the group says where the block is.
ALWAYS_INLINE void blocks_prefetch_group(struct blocks *blocks, uint64_t address)
{
    struct block_home home = block_home(blocks, address);
    machine_prefetch(&home.shard->groups[home.group]);
}

ALWAYS_INLINE void blocks_prefetch_place(struct blocks *blocks, uint64_t address)
{
    struct block_home home = block_home(blocks, address);
    const struct block_group *group = &home.shard->groups[home.group];
    unsigned matches = block_group_match(group, home.tag), empty = block_group_match(group, 0);
    unsigned place = (unsigned)__builtin_ctz(matches | empty << GROUP_PLACES | 1U << 2 * GROUP_PLACES);
    const struct block *block =
        &home.shard
             ->places[home.group * GROUP_PLACES + (place < GROUP_PLACES ? place : place - GROUP_PLACES)];
    machine_prefetch(block);
    machine_prefetch((const char *)(block + 1) - 1);
}
