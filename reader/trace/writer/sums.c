#include "reader/trace/writer/sums.h"

#include "share/util/search.h"

#include <string.h>

void sums_init(struct sums *sums)
{
    *sums = (struct sums){0};
    vector_push(&sums->chunk_starts, 0);
}

void sums_deinit(struct sums *sums)
{
    table_memory_free(sums->rows, sums->row_capacity * sizeof *sums->rows);
    vector_deinit(&sums->row_of_origin);
    vector_deinit(&sums->death_rows);
    vector_deinit(&sums->chunk_starts);
    vector_deinit(&sums->collections);
    id_map_deinit(&sums->death_ids);
}

RARELY_CALLED static void grow_rows(struct sums *sums)
{
    size_t capacity = MAXIMUM(2 * sums->row_capacity, 64);
    struct birth_row *rows = table_memory_new(capacity * sizeof *rows);
    if (sums->row_count)
        memcpy(rows, sums->rows, sums->row_count * sizeof *rows);
    table_memory_free(sums->rows, sums->row_capacity * sizeof *rows);
    sums->rows = rows;
    sums->row_capacity = capacity;
}

ALWAYS_INLINE uint32_t row_of(struct sums *sums, uint32_t origin)
{
    while (unlikely(origin >= sums->row_of_origin.count))
        vector_push(&sums->row_of_origin, 0);
    uint32_t *number = &sums->row_of_origin.items[origin];
    if (unlikely(!*number)) {
        if (unlikely(sums->row_count == sums->row_capacity))
            grow_rows(sums);
        sums->rows[sums->row_count] = (struct birth_row){origin};
        *number = (uint32_t)++sums->row_count;
    }
    machine_prefetch(&sums->rows[*number - 1]);
    return *number - 1;
}

// A new peak touches no row. Each starts its count afresh when it next changes.
ALWAYS_INLINE void change_row(struct birth_row *row, uint32_t peak_number, uint64_t change)
{
    row->since_peak = (row->since_peak & -(uint64_t)(row->peak_number == peak_number)) + change;
    row->peak_number = peak_number;
}

// In chunks.
static uint64_t age_of(const struct sums *sums, uint64_t born_us)
{
    const uint64_t *starts = sums->chunk_starts.items;
    size_t count = sums->chunk_starts.count;
    if (born_us >= starts[count - 1])
        return 0;
    if (born_us >= starts[count - 2])
        return 1;
    return count - count_keys_up_to(starts, count, sizeof *starts, 0, born_us);
}

// Most origins die in one way only, so a row enters the map only once it has a rival.
__attribute__((noinline)) static void find_death_row(struct sums *sums, struct birth_row *row,
                                                     const struct death_entry *death)
{
    const struct death_entry *rows = sums->death_rows.items;
    uint32_t id = (uint32_t)sums->death_rows.count;
    if (row->last_death) {
        death_intern(&sums->death_ids, rows, &rows[row->last_death - 1], row->last_death - 1);
        id = death_intern(&sums->death_ids, rows, death, id);
    }
    if (id == sums->death_rows.count)
        vector_push(&sums->death_rows, empty_death_like(death));
    row->last_death = id + 1;
}

ALWAYS_INLINE void add_to_death_row(struct sums *sums, const struct death_entry *death)
{
    struct birth_row *row = &sums->rows[death->birth];
    if (unlikely(!row->last_death || !is_same_death(&sums->death_rows.items[row->last_death - 1], death)))
        find_death_row(sums, row, death);
    death_add(&sums->death_rows.items[row->last_death - 1], death);
}

static uint64_t last_collection_us(const struct sums *sums)
{
    return sums->collections.count ? vector_last(&sums->collections)->time_us : 0;
}

static uint64_t collections_since(const struct sums *sums, uint64_t time_us)
{
    if (time_us >= last_collection_us(sums))
        return 0;
    size_t before = vector_count_up_to(&sums->collections, time_us, time_us);
    return vector_last(&sums->collections)->runs - sums->collections.items[MAXIMUM(before, 1) - 1].runs;
}

__attribute__((noinline)) static void add_uncommon_death(struct sums *sums, const struct death *death)
{
    uint64_t lifetime = death->count ? death->release.now_us - death->born_us : 0;
    uint64_t runs = collections_since(sums, death->born_us);
    add_to_death_row(
        sums, &(struct death_entry){death->row, age_of(sums, death->born_us), death->release.manner,
                                    death->release.stack, death->count, death->size, death->release.temporary,
                                    lifetime * death->count, lifetime, runs * death->count, runs});
}

static void add_births(struct sums *sums, size_t from, size_t to)
{
    struct birth_row *rows = sums->rows;
    uint32_t peak_number = sums->peak_number;
    for (const struct birth *birth = sums->births + from; birth < sums->births + to; birth++) {
        struct birth_row *row = &rows[birth->row];
        row->count += birth->count;
        row->bytes += birth->size;
        change_row(row, peak_number, birth->size);
    }
}

static void add_deaths(struct sums *sums, size_t from, size_t to)
{
    struct birth_row *rows = sums->rows;
    uint32_t peak_number = sums->peak_number;
    uint64_t young_us = MAXIMUM(*vector_last(&sums->chunk_starts), last_collection_us(sums));
    for (const struct death *death = sums->deaths + from; death < sums->deaths + to; death++) {
        struct birth_row *row = &rows[death->row];
        uint64_t lifetime = death->release.now_us - death->born_us;
        change_row(row, peak_number, -death->size);
        if (unlikely(death->born_us < young_us || death->count != 1 || lifetime > UINT32_MAX ||
                     death->release.stack != STACK_EMPTY || death->release.manner != MANNER_FREE)) {
            add_uncommon_death(sums, death);
            continue;
        }
        row->young_count++;
        row->young_bytes += death->size;
        row->young_temporary += death->release.temporary;
        row->young_lifetimes += lifetime;
        row->young_longest = MAXIMUM(row->young_longest, (uint32_t)lifetime);
    }
}

void sums_settle(struct sums *sums)
{
    for (struct birth *birth = sums->births; birth < sums->births + sums->birth_count; birth++)
        birth->row = row_of(sums, birth->origin);
    for (struct death *death = sums->deaths; death < sums->deaths + sums->death_count; death++)
        death->row = row_of(sums, death->origin);
    add_births(sums, 0, sums->births_to_peak);
    add_deaths(sums, 0, sums->deaths_to_peak);
    sums->peak_number += sums->births_to_peak != 0;
    add_births(sums, sums->births_to_peak, sums->birth_count);
    add_deaths(sums, sums->deaths_to_peak, sums->death_count);
    sums->birth_count = sums->death_count = sums->births_to_peak = sums->deaths_to_peak = 0;
}

void sums_add_lost(struct sums *sums, uint32_t origin, uint64_t size, uint64_t born_us,
                   enum death_manner manner)
{
    add_to_death_row(sums, &(struct death_entry){row_of(sums, origin), age_of(sums, born_us), manner,
                                                 STACK_EMPTY, 1, size});
}

void sums_note_collections(struct sums *sums, uint64_t runs, uint64_t now_us)
{
    if (sums->collections.count && runs <= vector_last(&sums->collections)->runs)
        return;
    sums_settle(sums);
    vector_push(&sums->collections, (struct collection){now_us, runs});
}

void sums_forget_collections(struct sums *sums)
{
    sums_settle(sums);
    sums->collections.count = 0;
}

static void put_births(struct sums *sums, buffer *out, struct table_writer *table)
{
    for (const struct birth_row *row = sums->rows; row < sums->rows + sums->row_count; row++) {
        bool has_changed = sums->peak_number && row->peak_number == sums->peak_number;
        uint64_t values[] = {
            [BIRTH_ORIGIN] = table_delta(table, BIRTH_ORIGIN, row->origin),
            [BIRTH_COUNT] = row->count,
            [BIRTH_BYTES] = row->bytes,
            [BIRTH_SINCE_PEAK] = has_changed ? zigzag(row->since_peak) : 0,
        };
        table_add_row(table, values, LENGTH(values));
        sums->row_of_origin.items[row->origin] = 0;
    }
    put_table(out, table);
}

ALWAYS_INLINE void put_death(const struct sums *sums, struct table_writer *table,
                             const struct death_entry *death)
{
    const struct birth_row *row = &sums->rows[death->birth];
    uint64_t values[DEATH_COLUMNS] = {[DEATH_ROW] = table_delta(table, DEATH_ROW, death->birth)};
    death_to_row(death, row->count, row->bytes, values);
    table_add_row(table, values, LENGTH(values));
}

static void put_deaths(const struct sums *sums, buffer *out, struct table_writer *table)
{
    for (uint32_t index = 0; index < sums->row_count; index++) {
        const struct birth_row *row = &sums->rows[index];
        if (row->young_count)
            put_death(sums, table,
                      &(struct death_entry){index, 0, MANNER_FREE, STACK_EMPTY, row->young_count,
                                            row->young_bytes, row->young_temporary, row->young_lifetimes,
                                            row->young_longest});
    }
    vector_for_each(death, &sums->death_rows)
        put_death(sums, table, death);
    put_table(out, table);
}

void sums_end_chunk(struct sums *sums, enum source source, buffer *out, uint64_t next_start_us)
{
    struct table_writer table = {0};
    sums_settle(sums);
    if (sums->row_count) {
        put_varint(out, source);
        put_varint(out, sums->peak_number ? sums->peak_us + 1 : 0);
        put_births(sums, out, &table);
        put_deaths(sums, out, &table);
    }
    table_writer_deinit(&table);
    sums->row_count = sums->death_rows.count = sums->peak_number = 0;
    id_map_clear(&sums->death_ids);
    vector_push(&sums->chunk_starts, next_start_us);
}
