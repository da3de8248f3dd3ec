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
    vector_deinit(&sums->row_of_bucket);
    vector_deinit(&sums->free_rows);
    vector_deinit(&sums->chunk_starts);
    vector_deinit(&sums->collections);
    id_map_deinit(&sums->free_ids);
}

RARELY_CALLED static void grow_rows(struct sums *sums)
{
    size_t capacity = MAXIMUM(2 * sums->row_capacity, 64);
    struct alloc_row *rows = table_memory_new(capacity * sizeof *rows);
    if (sums->row_count)
        memcpy(rows, sums->rows, sums->row_count * sizeof *rows);
    table_memory_free(sums->rows, sums->row_capacity * sizeof *rows);
    sums->rows = rows;
    sums->row_capacity = capacity;
}

ALWAYS_INLINE uint32_t row_of(struct sums *sums, uint32_t bucket)
{
    while (unlikely(bucket >= sums->row_of_bucket.count))
        vector_push(&sums->row_of_bucket, 0);
    uint32_t *number = &sums->row_of_bucket.items[bucket];
    if (unlikely(!*number)) {
        if (unlikely(sums->row_count == sums->row_capacity))
            grow_rows(sums);
        sums->rows[sums->row_count] = (struct alloc_row){bucket};
        *number = (uint32_t)++sums->row_count;
    }
    machine_prefetch(&sums->rows[*number - 1]);
    return *number - 1;
}

void sums_init_copy(struct sums *sums, struct sums *other)
{
    sums_flush(other);
    *sums = (struct sums){other->allocations, other->live_bytes, other->peak_bytes, other->peak_us,
                          .peak_number = other->peak_number};
    for (size_t i = 0; i < other->row_count; i++) {
        uint32_t index = row_of(sums, other->rows[i].bucket);
        sums->rows[index] = other->rows[i];
    }
    // `free_ids` stays empty. At worst, a set of frees then takes two rows in this chunk.
    vector_for_each(freed, &other->free_rows)
        vector_push(&sums->free_rows, *freed);
    vector_for_each(start, &other->chunk_starts)
        vector_push(&sums->chunk_starts, *start);
    vector_for_each(collection, &other->collections)
        vector_push(&sums->collections, *collection);
}

// A new peak touches no row. Instead, each row restarts its count when it next changes.
ALWAYS_INLINE void change_row(struct alloc_row *row, uint32_t peak_number, uint64_t change)
{
    row->since_peak = (row->since_peak & -(uint64_t)(row->peak_number == peak_number)) + change;
    row->peak_number = peak_number;
}

// Returns how many chunks ago the block was allocated.
static uint64_t age_of(const struct sums *sums, uint64_t allocated_us)
{
    const uint64_t *starts = sums->chunk_starts.items;
    size_t count = sums->chunk_starts.count;
    if (allocated_us >= starts[count - 1])
        return 0;
    if (allocated_us >= starts[count - 2])
        return 1;
    return count - count_keys_up_to(starts, count, sizeof *starts, 0, allocated_us);
}

// Most buckets have only one row of frees, so a row enters the map only when its bucket needs a second.
__attribute__((noinline)) static void find_free_row(struct sums *sums, struct alloc_row *row,
                                                    const struct free_entry *freed)
{
    const struct free_entry *rows = sums->free_rows.items;
    uint32_t id = (uint32_t)sums->free_rows.count;
    if (row->last_free) {
        free_intern(&sums->free_ids, rows, &rows[row->last_free - 1], row->last_free - 1);
        id = free_intern(&sums->free_ids, rows, freed, id);
    }
    if (id == sums->free_rows.count)
        vector_push(&sums->free_rows, empty_free_like(freed));
    row->last_free = id + 1;
}

ALWAYS_INLINE void add_to_free_row(struct sums *sums, const struct free_entry *freed)
{
    struct alloc_row *row = &sums->rows[freed->alloc];
    if (unlikely(!row->last_free || !is_same_free(&sums->free_rows.items[row->last_free - 1], freed)))
        find_free_row(sums, row, freed);
    free_add(&sums->free_rows.items[row->last_free - 1], freed);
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

__attribute__((noinline)) static void add_uncommon_free(struct sums *sums, const struct freed *freed)
{
    uint64_t lifetime = freed->count ? freed->info.now_us - freed->allocated_us : 0;
    uint64_t runs = collections_since(sums, freed->allocated_us);
    add_to_free_row(sums,
                    &(struct free_entry){freed->row, age_of(sums, freed->allocated_us), freed->info.reason,
                                         freed->info.stack, freed->count, freed->size, freed->info.temporary,
                                         lifetime * freed->count, lifetime, runs * freed->count, runs});
}

static void add_allocs(struct sums *sums, size_t from, size_t to)
{
    struct alloc_row *rows = sums->rows;
    uint32_t peak_number = sums->peak_number;
    for (const struct alloc *alloc = sums->allocs + from; alloc < sums->allocs + to; alloc++) {
        struct alloc_row *row = &rows[alloc->row];
        row->count += alloc->count;
        row->bytes += alloc->size;
        change_row(row, peak_number, alloc->size);
    }
}

static void add_frees(struct sums *sums, size_t from, size_t to)
{
    struct alloc_row *rows = sums->rows;
    uint32_t peak_number = sums->peak_number;
    uint64_t young_us = MAXIMUM(*vector_last(&sums->chunk_starts), last_collection_us(sums));
    for (const struct freed *freed = sums->frees + from; freed < sums->frees + to; freed++) {
        struct alloc_row *row = &rows[freed->row];
        uint64_t lifetime = freed->info.now_us - freed->allocated_us;
        change_row(row, peak_number, -freed->size);
        if (unlikely(freed->allocated_us < young_us || freed->count != 1 || lifetime > UINT32_MAX ||
                     freed->info.stack != STACK_EMPTY || freed->info.reason != REASON_FREE)) {
            add_uncommon_free(sums, freed);
            continue;
        }
        row->young_count++;
        row->young_bytes += freed->size;
        row->young_temporary += freed->info.temporary;
        row->young_lifetimes += lifetime;
        row->young_longest = MAXIMUM(row->young_longest, (uint32_t)lifetime);
    }
}

void sums_flush(struct sums *sums)
{
    for (struct alloc *alloc = sums->allocs; alloc < sums->allocs + sums->alloc_count; alloc++)
        alloc->row = row_of(sums, alloc->bucket);
    for (struct freed *freed = sums->frees; freed < sums->frees + sums->free_count; freed++)
        freed->row = row_of(sums, freed->bucket);
    add_allocs(sums, 0, sums->allocs_to_peak);
    add_frees(sums, 0, sums->frees_to_peak);
    sums->peak_number += sums->allocs_to_peak != 0;
    add_allocs(sums, sums->allocs_to_peak, sums->alloc_count);
    add_frees(sums, sums->frees_to_peak, sums->free_count);
    sums->alloc_count = sums->free_count = sums->allocs_to_peak = sums->frees_to_peak = 0;
}

void sums_add_lost(struct sums *sums, uint32_t bucket, uint64_t size, uint64_t allocated_us,
                   enum free_reason reason)
{
    add_to_free_row(sums, &(struct free_entry){row_of(sums, bucket), age_of(sums, allocated_us), reason,
                                               STACK_EMPTY, 1, size});
}

uint32_t sums_add_row(struct sums *sums, uint32_t bucket, uint64_t count, uint64_t bytes)
{
    uint32_t index = row_of(sums, bucket);
    sums->rows[index].count += count;
    sums->rows[index].bytes += bytes;
    change_row(&sums->rows[index], sums->peak_number, bytes);
    sums->live_bytes += bytes;
    return index;
}

void sums_add_free_row(struct sums *sums, const struct free_entry *freed)
{
    add_to_free_row(sums, freed);
    if (free_reason_is_lost(freed->reason))
        return;
    change_row(&sums->rows[freed->alloc], sums->peak_number, -freed->bytes);
    sums->live_bytes -= freed->bytes;
}

void sums_set_peak(struct sums *sums, uint64_t bytes, uint64_t time_us)
{
    sums->peak_number++;
    sums->peak_bytes = bytes;
    sums->peak_us = time_us;
}

void sums_add_since_peak(struct sums *sums, uint32_t row, uint64_t change)
{
    change_row(&sums->rows[row], sums->peak_number, change);
}

// Old blocks' lifetimes are then counted in collections only roughly.
static void thin_collections(struct sums *sums)
{
    enum { MOST_COLLECTIONS = 4096 };
    while (sums->collections.count > MOST_COLLECTIONS) {
        size_t count = sums->collections.count, kept = 0;
        for (size_t i = 0; i < count; i += i < count - MOST_COLLECTIONS / 2 ? 2 : 1)
            sums->collections.items[kept++] = sums->collections.items[i];
        sums->collections.count = kept;
    }
}

void sums_join_chunks(struct sums *sums, const bool *is_joined, size_t count, uint64_t chunk_count)
{
    // A source that began late has no starts of the chunks before its first.
    size_t first = chunk_count + 1 - sums->chunk_starts.count, kept = 1;
    for (size_t i = 1; i < sums->chunk_starts.count; i++) {
        if (first + i >= count || !is_joined[first + i])
            sums->chunk_starts.items[kept++] = sums->chunk_starts.items[i];
    }
    sums->chunk_starts.count = kept;
    thin_collections(sums);
}

void sums_note_collections(struct sums *sums, uint64_t runs, uint64_t now_us)
{
    if (sums->collections.count && runs <= vector_last(&sums->collections)->runs)
        return;
    sums_flush(sums);
    vector_push(&sums->collections, (struct collection){now_us, runs});
}

void sums_forget_collections(struct sums *sums)
{
    sums_flush(sums);
    sums->collections.count = 0;
}

static void put_allocs(struct sums *sums, buffer *out, struct table_writer *table)
{
    for (const struct alloc_row *row = sums->rows; row < sums->rows + sums->row_count; row++) {
        bool has_changed = sums->peak_number && row->peak_number == sums->peak_number;
        uint64_t values[] = {
            [ALLOC_BUCKET] = table_delta(table, ALLOC_BUCKET, row->bucket),
            [ALLOC_COUNT] = row->count,
            [ALLOC_BYTES] = row->bytes,
            [ALLOC_SINCE_PEAK] = has_changed ? zigzag(row->since_peak) : 0,
        };
        table_add_row(table, values, LENGTH(values));
        sums->row_of_bucket.items[row->bucket] = 0;
    }
    put_table(out, table);
}

ALWAYS_INLINE void put_free(const struct sums *sums, struct table_writer *table,
                            const struct free_entry *freed)
{
    const struct alloc_row *row = &sums->rows[freed->alloc];
    uint64_t values[FREE_COLUMNS] = {[FREE_ROW] = table_delta(table, FREE_ROW, freed->alloc)};
    free_to_row(freed, row->count, row->bytes, values);
    table_add_row(table, values, LENGTH(values));
}

static void put_frees(const struct sums *sums, buffer *out, struct table_writer *table)
{
    for (uint32_t index = 0; index < sums->row_count; index++) {
        const struct alloc_row *row = &sums->rows[index];
        if (row->young_count)
            put_free(sums, table,
                     &(struct free_entry){index, 0, REASON_FREE, STACK_EMPTY, row->young_count,
                                          row->young_bytes, row->young_temporary, row->young_lifetimes,
                                          row->young_longest});
    }
    vector_for_each(freed, &sums->free_rows)
        put_free(sums, table, freed);
    put_table(out, table);
}

void sums_end_chunk(struct sums *sums, enum source source, buffer *out, uint64_t next_start_us)
{
    struct table_writer table = {0};
    sums_flush(sums);
    if (sums->row_count) {
        put_varint(out, source);
        put_varint(out, sums->peak_number ? sums->peak_us + 1 : 0);
        put_allocs(sums, out, &table);
        put_frees(sums, out, &table);
    }
    sums->row_count = sums->free_rows.count = sums->peak_number = 0;
    id_map_clear(&sums->free_ids);
    vector_push(&sums->chunk_starts, next_start_us);
}
