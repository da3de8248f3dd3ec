#include "reader/trace/writer/summary.h"

void summary_add_allocs(struct summary *summary, uint64_t source, const struct chunk_part *part)
{
    struct summed_source *sums = &summary->sources[source];
    vector_for_each(alloc, &part->allocs) {
        while (unlikely(alloc->bucket >= sums->buckets.count))
            vector_push(&sums->buckets, (struct summed_bucket){0});
        struct summed_bucket *bucket = &sums->buckets.items[alloc->bucket];
        bucket->count += alloc->count;
        bucket->bytes += alloc->bytes;
        if (!bucket->young_free)
            continue;
        machine_prefetch(&sums->frees.items[bucket->young_free - 1].alloc);
        machine_prefetch(&sums->frees.items[bucket->young_free - 1].most_collections);
    }
}

static struct free_entry *row_for(struct summed_source *sums, const struct free_entry *freed)
{
    struct summed_bucket *bucket = &sums->buckets.items[freed->alloc];
    if (!freed->age && bucket->young_free && is_same_free(&sums->frees.items[bucket->young_free - 1], freed))
        return &sums->frees.items[bucket->young_free - 1];
    uint32_t fresh = (uint32_t)sums->frees.count;
    uint32_t id = free_intern(&sums->free_ids, sums->frees.items, freed, fresh);
    if (id == fresh) {
        vector_push(&sums->frees, empty_free_like(freed));
        bucket->free_count++;
    }
    bucket->young_free = freed->age ? bucket->young_free : id + 1;
    return &sums->frees.items[id];
}

void summary_add_free(struct summary *summary, uint64_t source, const struct free_entry *freed)
{
    free_add(row_for(&summary->sources[source], freed), freed);
}

// Returns the indexes of the rows of frees, sorted by bucket. That order compresses better, and is kinder to
// a reader's cache.
static uint32_t *sorted_frees(const struct summed_source *sums)
{
    AUTO_FREE uint32_t *next = must_calloc(sums->buckets.count, sizeof *next);
    uint32_t *order = must_calloc(sums->frees.count, sizeof *order);
    for (size_t id = 1; id < sums->buckets.count; id++)
        next[id] = next[id - 1] + sums->buckets.items[id - 1].free_count;
    for (uint32_t i = 0; i < sums->frees.count; i++)
        order[next[sums->frees.items[i].alloc]++] = i;
    return order;
}

static void put_tables(const struct summed_source *sums, buffer *out)
{
    struct table_writer allocs = {0}, frees = {0};
    AUTO_FREE uint32_t *order = sorted_frees(sums);
    const uint32_t *next = order;
    for (size_t id = 0; id < sums->buckets.count; id++) {
        const struct summed_bucket *bucket = &sums->buckets.items[id];
        if (!bucket->count && !bucket->bytes && !bucket->free_count)
            continue;
        for (const uint32_t *end = next + bucket->free_count; next < end; next++) {
            const struct free_entry *freed = &sums->frees.items[*next];
            uint64_t row[FREE_COLUMNS] = {table_delta(&frees, FREE_ROW, allocs.row_count)};
            free_to_row(freed, bucket->count, bucket->bytes, row);
            table_add_row(&frees, row, FREE_COLUMNS);
        }
        uint64_t row[] = {table_delta(&allocs, ALLOC_BUCKET, id), bucket->count, bucket->bytes};
        table_add_row(&allocs, row, LENGTH(row));
    }
    put_table(out, &allocs);
    put_table(out, &frees);
}

void summary_put(struct summary *summary, buffer *out)
{
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        struct summed_source *sums = &summary->sources[source];
        if (!sums->buckets.count)
            continue;
        put_varint(out, source);
        put_varint(out, 0); // a summary has no peak; the time series has those
        put_tables(sums, out);
        vector_deinit(&sums->buckets);
        vector_deinit(&sums->frees);
        id_map_deinit(&sums->free_ids);
    }
}
