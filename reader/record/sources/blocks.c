#include "reader/record/sources/blocks.h"

enum {
    GROUP_BYTES = sizeof(struct block_group) + GROUP_PLACES * sizeof(struct block),
    FEWEST_GROUPS = 4,
    // A shard with fewer groups than this is kept half empty, and grows by doubling. In a larger one, memory
    // matters more than time.
    COMPACT_GROUPS = 2 * MACHINE_HUGE_PAGE_SIZE / GROUP_BYTES,
    PLACE_BITS = 40, // the low bits of a position in blocks_next()
};

static size_t most_blocks(size_t group_count)
{
    size_t places = group_count * GROUP_PLACES;
    return group_count < COMPACT_GROUPS ? places / 2 : places * 4 / 5;
}

// A large shard is at least 64% full after growing, which is 39 bytes for each block.
static size_t next_group_count(size_t group_count)
{
    size_t bytes = ROUND_UP(group_count * GROUP_BYTES, MACHINE_HUGE_PAGE_SIZE);
    if (2 * group_count * GROUP_BYTES < MACHINE_HUGE_PAGE_SIZE)
        return 2 * group_count;
    if (bytes - group_count * GROUP_BYTES < GROUP_BYTES)
        bytes += MAXIMUM(ROUND_DOWN(bytes / 4, MACHINE_HUGE_PAGE_SIZE), MACHINE_HUGE_PAGE_SIZE);
    return bytes / GROUP_BYTES;
}

static struct block_shard shard_of_size(size_t group_count)
{
    struct block_group *groups = table_memory_new(group_count * GROUP_BYTES);
    return (struct block_shard){groups, (struct block *)(groups + group_count), group_count,
                                most_blocks(group_count)};
}

static void shard_deinit(struct block_shard *shard)
{
    table_memory_free(shard->groups, shard->group_count * GROUP_BYTES);
}

void blocks_init(struct blocks *blocks)
{
    for (size_t i = 0; i < LENGTH(blocks->shards); i++)
        blocks->shards[i] = shard_of_size(FEWEST_GROUPS);
}

void blocks_deinit(struct blocks *blocks)
{
    for (size_t i = 0; i < LENGTH(blocks->shards); i++)
        shard_deinit(&blocks->shards[i]);
}

struct block *blocks_next(const struct blocks *blocks, uint64_t *position)
{
    for (; *position >> PLACE_BITS < LENGTH(blocks->shards); ++*position) {
        const struct block_shard *shard = &blocks->shards[*position >> PLACE_BITS];
        size_t place = *position % ((uint64_t)1 << PLACE_BITS);
        if (place == shard->group_count * GROUP_PLACES) {
            *position |= ((uint64_t)1 << PLACE_BITS) - 1;
        } else if (shard->groups[place / GROUP_PLACES].tags[place % GROUP_PLACES]) {
            ++*position;
            return &shard->places[place];
        }
    }
    return NULL;
}

ALWAYS_INLINE size_t next_group(const struct block_shard *shard, size_t group)
{
    return group + 1 == shard->group_count ? 0 : group + 1;
}

ALWAYS_INLINE struct block *search(struct block_home home, uint64_t address)
{
    const struct block_shard *shard = home.shard;
    size_t group = home.group;
    do {
        struct block *places = &shard->places[group * GROUP_PLACES];
        for (unsigned rest = block_group_match(&shard->groups[group], home.tag); rest; rest &= rest - 1) {
            if (places[__builtin_ctz(rest)].address == address)
                return &places[__builtin_ctz(rest)];
        }
    } while (shard->groups[group].overflows && (group = next_group(shard, group)) != home.group);
    return NULL;
}

struct block *blocks_find(struct blocks *blocks, uint64_t address)
{
    return search(block_home(blocks, address), address);
}

// The shard must have room, and must not hold the block's address yet.
ALWAYS_INLINE void insert(struct block_home home, const struct block *block)
{
    struct block_shard *shard = home.shard;
    size_t group = home.group;
    unsigned empty;
    for (; !(empty = block_group_match(&shard->groups[group], 0)); group = next_group(shard, group))
        shard->groups[group].overflows += shard->groups[group].overflows < UINT8_MAX;
    shard->places[group * GROUP_PLACES + (unsigned)__builtin_ctz(empty)] = *block;
    shard->groups[group].tags[__builtin_ctz(empty)] = home.tag;
    shard->room--;
}

__attribute__((noinline)) static void grow(struct blocks *blocks, struct block_shard *shard)
{
    struct block_shard old = *shard;
    *shard = shard_of_size(next_group_count(old.group_count));
    // Blocks are taken from several groups in turn, because a store to a group stalls the next load from it.
    enum { SIDE_BY_SIDE = 16 };
    for (size_t first = 0; first < old.group_count; first += SIDE_BY_SIDE) {
        const struct block *waiting[GROUP_PLACES * SIDE_BY_SIDE + 1];
        size_t count = 0, end = MINIMUM(first + SIDE_BY_SIDE, old.group_count);
        for (size_t place = 0; place < GROUP_PLACES; place++) {
            for (size_t group = first; group < end; group++) {
                waiting[count] = &old.places[group * GROUP_PLACES + place];
                count += old.groups[group].tags[place] != 0;
            }
        }
        for (size_t i = 0; i < count; i++)
            insert(block_home(blocks, waiting[i]->address), waiting[i]);
    }
    shard_deinit(&old);
}

bool blocks_put_slowly(struct blocks *blocks, const struct block *block, struct block *replaced)
{
    struct block_home home = block_home(blocks, block->address);
    struct block *known = search(home, block->address);
    if (known) {
        *replaced = *known;
        *known = *block;
        return true;
    }
    if (!home.shard->room) {
        grow(blocks, home.shard);
        home = block_home(blocks, block->address);
    }
    insert(home, block);
    return false;
}

bool blocks_take_slowly(struct blocks *blocks, uint64_t address, struct block *taken)
{
    struct block_home home = block_home(blocks, address);
    struct block_shard *shard = home.shard;
    const struct block *block = search(home, address);
    if (!block)
        return false;
    size_t place = (size_t)(block - shard->places);
    for (size_t group = home.group; group != place / GROUP_PLACES; group = next_group(shard, group))
        shard->groups[group].overflows -= shard->groups[group].overflows < UINT8_MAX;
    *taken = *block;
    shard->groups[place / GROUP_PLACES].tags[place % GROUP_PLACES] = 0;
    shard->room++;
    return true;
}
