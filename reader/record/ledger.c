#include "reader/record/ledger.h"

#include "share/util/hash.h"

#include <math.h>

void ledger_init(struct ledger *ledger)
{
    *ledger = (struct ledger){0};
    blocks_init(&ledger->blocks);
    vector_push(&ledger->chunk_starts, 0);
}

void ledger_deinit(struct ledger *ledger)
{
    blocks_deinit(&ledger->blocks);
    vector_deinit(&ledger->row_of_origin);
    vector_deinit(&ledger->births);
    vector_deinit(&ledger->deaths);
    vector_deinit(&ledger->chunk_starts);
    vector_deinit(&ledger->collections);
    id_map_deinit(&ledger->death_ids);
}

// A new peak touches no row. Each notes what it held then just before it next changes.
ALWAYS_INLINE void catch_up_with_peak(const struct ledger *ledger, struct birth_row *row)
{
    row->change_at_peak = row->peak_number == ledger->peak_number ? row->change_at_peak : row->change;
    row->peak_number = ledger->peak_number;
}

ALWAYS_INLINE struct birth_row *row_to_change(struct ledger *ledger, uint32_t origin)
{
    while (unlikely(origin >= ledger->row_of_origin.count))
        vector_push(&ledger->row_of_origin, ID_NONE);
    uint32_t index = ledger->row_of_origin.items[origin];
    if (unlikely(index >= ledger->births.count || ledger->births.items[index].origin != origin)) {
        ledger->row_of_origin.items[origin] = index = (uint32_t)ledger->births.count;
        vector_push(&ledger->births, (struct birth_row){origin});
    }
    struct birth_row *row = &ledger->births.items[index];
    catch_up_with_peak(ledger, row);
    return row;
}

static uint32_t chunk_at(const struct ledger *ledger, uint64_t time_us)
{
    const uint64_t *starts = ledger->chunk_starts.items;
    size_t low = 0, high = ledger->chunk_starts.count - 1;
    if (likely(time_us >= starts[high]))
        return (uint32_t)high;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(time_us >= starts[middle] ? &low : &high) = middle;
    }
    return (uint32_t)low;
}

static bool is_same_death(const struct death_row *a, const struct death_row *b)
{
    return a->row == b->row && a->birth_chunk == b->birth_chunk && a->releaser == b->releaser &&
           a->manner == b->manner;
}

static uint64_t death_key(const struct death_row *death)
{
    return hash_pair((uint64_t)death->row << 32 | death->birth_chunk,
                     (uint64_t)death->releaser << 8 | death->manner);
}

static uint32_t intern_death(struct ledger *ledger, const struct death_row *wanted, uint32_t fresh)
{
    for (uint64_t key = death_key(wanted);; key++) {
        uint32_t id = id_map_intern(&ledger->death_ids, key, fresh);
        if (id == fresh || is_same_death(&ledger->deaths.items[id], wanted))
            return id;
    }
}

// Most origins die in one way only, so a row enters the map only once it has a rival.
__attribute__((noinline)) static void find_death_row(struct ledger *ledger, struct birth_row *row,
                                                     const struct death_row *wanted)
{
    uint32_t id = (uint32_t)ledger->deaths.count;
    if (row->last_death) {
        intern_death(ledger, &ledger->deaths.items[row->last_death - 1], row->last_death - 1);
        id = intern_death(ledger, wanted, id);
    }
    if (id == ledger->deaths.count)
        vector_push(&ledger->deaths, *wanted);
    row->last_death = id + 1;
}

ALWAYS_INLINE struct death_row *death_row_for(struct ledger *ledger, struct birth_row *row,
                                              const struct block *block, struct release release)
{
    struct death_row wanted = {(uint32_t)(row - ledger->births.items), chunk_at(ledger, block->born_us),
                               release.stack, release.manner};
    if (unlikely(!row->last_death || !is_same_death(&ledger->deaths.items[row->last_death - 1], &wanted)))
        find_death_row(ledger, row, &wanted);
    return &ledger->deaths.items[row->last_death - 1];
}

__attribute__((noinline)) static void count_collections(const struct ledger *ledger, struct death_row *death,
                                                        uint64_t born_us, uint64_t count)
{
    const struct collection *collections = ledger->collections.items;
    size_t low = 0, high = ledger->collections.count - 1;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(born_us >= collections[middle].time_us ? &low : &high) = middle;
    }
    uint64_t runs = vector_last(&ledger->collections)->runs - collections[low].runs;
    death->collections += runs * count;
    death->most_collections = MAXIMUM(death->most_collections, runs);
}

ALWAYS_INLINE void release_block(struct ledger *ledger, const struct block *block, uint64_t count,
                                 struct release release)
{
    struct birth_row *row = row_to_change(ledger, block_origin(block));
    struct death_row *death = death_row_for(ledger, row, block, release);
    uint64_t size = block->size, lifetime = count ? release.now_us - block->born_us : 0;
    death->count += count;
    death->bytes += size;
    death->temporary += release.temporary;
    death->lifetimes += lifetime * count;
    death->longest = MAXIMUM(death->longest, lifetime);
    if (unlikely(block->born_us < ledger->last_collection_us))
        count_collections(ledger, death, block->born_us, count);
    row->change -= size;
    ledger->live_bytes -= size;
}

// A block is sampled if any of its bytes is. Gives it the size that it stands for, and returns the count.
// Both are rounded at random, so that small fractions add up, but the same way each time for one block.
__attribute__((noinline)) static uint64_t weigh(const struct ledger *ledger, struct block *block)
{
    double size = (double)MAXIMUM(block->size, 1),
           count = -1 / expm1(-size / (double)ledger->sample_interval);
    double fraction = (double)(hash_pair(hash_pair(block->address, block->born_us), 0) >> 11) * 0x1p-53;
    block->size = (uint64_t)MINIMUM((double)block->size * count + fraction, 0x1p48 - 1);
    return (uint64_t)(count + fraction);
}

ALWAYS_INLINE void release_whole(struct ledger *ledger, const struct block *block, struct release release)
{
    if (likely(!ledger->sample_interval)) {
        release_block(ledger, block, 1, release);
        return;
    }
    struct block weighed = *block;
    uint64_t count = weigh(ledger, &weighed);
    // The thread's next event among the samples need not be its next.
    release.temporary = false;
    ledger_count_death(ledger, &weighed, count, release);
}

void ledger_release(struct ledger *ledger, const struct block *block, struct release release)
{
    release_whole(ledger, block, release);
}

void ledger_count_death(struct ledger *ledger, const struct block *block, uint64_t count,
                        struct release release)
{
    release_block(ledger, block, count, release);
}

void ledger_mark_lost(struct ledger *ledger, const struct block *block, enum death_manner manner)
{
    struct death_row *death = death_row_for(ledger, row_to_change(ledger, block_origin(block)), block,
                                            (struct release){.manner = manner});
    death->count++;
    death->bytes += block->size;
}

void ledger_note_collections(struct ledger *ledger, uint64_t runs, uint64_t now_us)
{
    if (ledger->collections.count && runs <= vector_last(&ledger->collections)->runs)
        return;
    vector_push(&ledger->collections, (struct collection){now_us, runs});
    ledger->last_collection_us = now_us;
}

void ledger_put_back(struct ledger *ledger, const struct block *block, uint64_t now_us)
{
    struct block replaced;
    if (unlikely(blocks_put(&ledger->blocks, block, &replaced)))
        ledger_release(ledger, &replaced, (struct release){now_us, .manner = MANNER_UNSEEN});
}

ALWAYS_INLINE void count_birth(struct ledger *ledger, uint32_t origin, uint64_t count, uint64_t size,
                               uint64_t now_us)
{
    struct birth_row *row = row_to_change(ledger, origin);
    row->count += count;
    row->bytes += size;
    row->change += size;
    ledger->allocations += count;
    ledger->live_bytes += size;
    if (ledger->live_bytes > ledger->peak_bytes) {
        ledger->peak_bytes = ledger->live_bytes;
        ledger->peak_us = now_us;
        ledger->peak_number++;
    }
}

void ledger_count_birth(struct ledger *ledger, uint32_t origin, uint64_t count, uint64_t size,
                        uint64_t now_us)
{
    count_birth(ledger, origin, count, size, now_us);
}

void ledger_allocate(struct ledger *ledger, uint32_t origin, uint64_t address, uint64_t size, uint64_t now_us)
{
    struct block block = {address, size, (uint16_t)origin, now_us, origin >> 16};
    ledger_put_back(ledger, &block, now_us);
    uint64_t count = unlikely(ledger->sample_interval) ? weigh(ledger, &block) : 1;
    count_birth(ledger, origin, count, block.size, now_us);
}

void ledger_free(struct ledger *ledger, uint64_t address, struct release release)
{
    struct block block;
    if (likely(blocks_take(&ledger->blocks, address, &block)))
        release_whole(ledger, &block, release);
    else
        ledger->older_frees += !ledger->sample_interval;
}

void ledger_release_all(struct ledger *ledger, struct release release)
{
    for (size_t i = 0; i < LENGTH(ledger->blocks.shards); i++) {
        const struct block_shard *shard = &ledger->blocks.shards[i];
        for (const struct block *block = shard->places; block <= shard->places + shard->mask; block++) {
            if (block->address)
                ledger_release(ledger, block, release);
        }
    }
    ledger->collections.count = ledger->last_collection_us = 0;
    blocks_deinit(&ledger->blocks);
    blocks_init(&ledger->blocks);
}

static void put_births(struct ledger *ledger, buffer *out, struct table_writer *table)
{
    vector_for_each(row, &ledger->births) {
        catch_up_with_peak(ledger, row);
        uint64_t values[] = {
            [BIRTH_ORIGIN] = table_delta(table, BIRTH_ORIGIN, row->origin),
            [BIRTH_COUNT] = row->count,
            [BIRTH_BYTES] = row->bytes,
            [BIRTH_SINCE_PEAK] = ledger->peak_number ? zigzag(row->change - row->change_at_peak) : 0,
        };
        table_add_row(table, values, LENGTH(values));
    }
    put_table(out, table);
}

// Counts and bytes are stored as differences from the births, which they mostly equal.
static void put_deaths(struct ledger *ledger, buffer *out, struct table_writer *table)
{
    vector_for_each(death, &ledger->deaths) {
        const struct birth_row *row = &ledger->births.items[death->row];
        uint64_t age = ledger->chunk_starts.count - 1 - death->birth_chunk;
        uint64_t values[] = {
            [DEATH_ROW] = table_delta(table, DEATH_ROW, death->row),
            [DEATH_AGE] = age,
            [DEATH_MANNER] = death->manner,
            [DEATH_RELEASER] = death->releaser,
            [DEATH_COUNT] = age ? death->count : row->count - death->count,
            [DEATH_BYTES] = age ? death->bytes : row->bytes - death->bytes,
            [DEATH_TEMPORARY] = death->temporary,
            [DEATH_LONGEST] = death->longest,
            [DEATH_OTHER_LIFETIMES] = death->lifetimes - death->longest,
            [DEATH_COLLECTIONS] = death->collections,
            [DEATH_MOST_COLLECTIONS] = death->most_collections,
        };
        table_add_row(table, values, LENGTH(values));
    }
    put_table(out, table);
}

void ledger_end_chunk(struct ledger *ledger, enum source source, buffer *out, uint64_t next_start_us)
{
    struct table_writer table = {0};
    if (ledger->births.count) {
        put_varint(out, source);
        put_varint(out, ledger->peak_number ? ledger->peak_us + 1 : 0);
        put_births(ledger, out, &table);
        put_deaths(ledger, out, &table);
    }
    table_writer_deinit(&table);
    ledger->births.count = ledger->deaths.count = ledger->peak_number = 0;
    id_map_clear(&ledger->death_ids);
    vector_push(&ledger->chunk_starts, next_start_us);
}
