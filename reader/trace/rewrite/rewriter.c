#include "reader/trace/rewrite/rewriter.h"

#include "reader/trace/writer/records.h"

void old_trace_init(struct old_trace *old)
{
    *old = (struct old_trace){0};
    definitions_init(&old->definitions);
    for (unsigned source = 0; source < MAX_SOURCES; source++)
        old->sources[source] = (uint8_t)source;
}

void old_trace_deinit(struct old_trace *old)
{
    definitions_deinit(&old->definitions);
    vector_deinit(&old->new_chunks);
    vector_deinit(&old->held);
    id_map_deinit(&old->held_indexes);
}

void rewriter_init(struct rewriter *rewriter, struct file_writer *file, bool is_fold)
{
    *rewriter = (struct rewriter){file, .most_weight = TRACE_MAX_ITEMS / 4};
    renumbering_init(&rewriter->ids, is_fold);
}

void rewriter_deinit(struct rewriter *rewriter)
{
    vector_deinit(&rewriter->records);
    renumbering_deinit(&rewriter->ids);
    vector_deinit(&rewriter->chunk_ends);
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        if (rewriter->sums[source])
            sums_deinit(rewriter->sums[source]);
        free(rewriter->sums[source]);
    }
    vector_deinit(&rewriter->part.allocs);
    vector_deinit(&rewriter->rows);
}

void rewriter_take_definitions(struct rewriter *rewriter, struct old_trace *old)
{
    for (uint32_t source = 0; source < MAX_SOURCES; source++) {
        if (old->definitions.source_names[source])
            old->sources[source] = (uint8_t)renumber_source(&rewriter->ids, &old->definitions, source);
    }
    if (!rewriter->ids.is_fold)
        renumbering_take_names(&rewriter->ids, &old->definitions);
}

static struct sums *sums_of(struct rewriter *rewriter, uint32_t source)
{
    if (!rewriter->sums[source])
        sums_init(rewriter->sums[source] = must_reallocarray(NULL, 1, sizeof(struct sums)));
    return rewriter->sums[source];
}

static bool has_room_for(struct rewriter *rewriter, struct old_trace *old, uint32_t stack)
{
    uint64_t weight = renumbering_weight(&rewriter->ids), most = rewriter->most_weight;
    return weight < most ||
           (weight < most + most / 4 && renumbering_has_stack(&rewriter->ids, &old->definitions, stack));
}

// The further the definitions are past their limit, the more a bucket must hold to get its stack.
static bool is_large(struct rewriter *rewriter, const struct old_trace *old, const struct old_bucket *bucket)
{
    enum { LEAST_BYTES = 4096, LEAST_PART_BITS = 12 };
    uint64_t weight = renumbering_weight(&rewriter->ids), most = rewriter->most_weight;
    if (!rewriter->is_live || bucket->live_bytes < LEAST_BYTES || weight >= 2 * most)
        return false;
    uint64_t bits = LEAST_PART_BITS * MINIMUM(2 * most - weight, most) / most;
    return bucket->live_bytes >= sums_of(rewriter, old->sources[bucket->source])->live_bytes >>
           MAXIMUM(bits, 2);
}

// Returns the new bucket of the blocks that this old chunk allocated.
static uint32_t bucket_at(struct rewriter *rewriter, struct old_trace *old, struct old_bucket *bucket,
                          uint64_t chunk)
{
    return chunk < bucket->folded_chunks
               ? renumber_as_other(&rewriter->ids, bucket, old->sources[bucket->source])
               : renumber_bucket(&rewriter->ids, &old->definitions, bucket, old->sources[bucket->source]);
}

uint32_t rewriter_bucket(struct rewriter *rewriter, struct old_trace *old, struct old_bucket *bucket)
{
    if (likely(bucket->id != ID_NONE))
        return bucket->id;
    // The blocks of one old chunk must not be split, and the heap's part of it may have come already.
    if (bucket->folded_chunks == ALL_CHUNKS && is_large(rewriter, old, bucket))
        bucket->folded_chunks = (uint32_t)old->new_chunks.count;
    else if (!bucket->folded_chunks && !has_room_for(rewriter, old, bucket->stack) &&
             !is_large(rewriter, old, bucket))
        bucket->folded_chunks = ALL_CHUNKS;
    return bucket_at(rewriter, old, bucket, MAXIMUM(old->new_chunks.count, 1) - 1);
}

static void hold(struct old_trace *old, struct held_blocks change)
{
    // Ids take 28 bits.
    uint64_t key = (uint64_t)change.source << 56 | (uint64_t)change.chunk << 28 | change.bucket;
    uint32_t index = id_map_intern(&old->held_indexes, key, (uint32_t)old->held.count);
    if (index == old->held.count)
        vector_push(&old->held, (struct held_blocks){change.source, change.bucket, change.chunk});
    old->held.items[index].count += change.count;
    old->held.items[index].bytes += change.bytes;
}

static bool has_known_buckets(const struct chunk_part *part, const struct old_trace *old)
{
    vector_for_each(alloc, &part->allocs) {
        if (alloc->bucket >= old->definitions.buckets.count)
            return false;
    }
    return true;
}

// This goes first, so that a bucket is judged by what it keeps. The part is copied, so its frees stay unread.
static void count_live_bytes(struct chunk_part part, struct old_bucket *buckets)
{
    vector_for_each(alloc, &part.allocs)
        buckets[alloc->bucket].live_bytes += alloc->bytes;
    for (struct free_entry freed; chunk_part_next_free(&part, &freed);)
        buckets[part.allocs.items[freed.alloc].bucket].live_bytes -=
            free_reason_is_lost(freed.reason) ? 0 : freed.bytes;
}

static bool add_allocs(struct rewriter *rewriter, struct old_trace *old, uint32_t source)
{
    if (!has_known_buckets(&rewriter->part, old))
        return false;
    if (rewriter->is_live && source != SOURCE_ALL)
        count_live_bytes(rewriter->part, old->definitions.buckets.items);
    rewriter->rows.count = 0;
    vector_for_each(alloc, &rewriter->part.allocs) {
        struct old_bucket *bucket = &old->definitions.buckets.items[alloc->bucket];
        uint32_t id = rewriter_bucket(rewriter, old, bucket);
        vector_push(&rewriter->rows, sums_add_row(rewriter->sums[source], id, alloc->count, alloc->bytes));
        if (rewriter->ids.is_fold && (alloc->count || alloc->bytes))
            hold(old, (struct held_blocks){source, id, *vector_last(&old->new_chunks), alloc->count,
                                           alloc->bytes});
    }
    return true;
}

static bool add_frees(struct rewriter *rewriter, struct old_trace *old, uint32_t source)
{
    struct sums *sums = rewriter->sums[source];
    for (struct free_entry freed; chunk_part_next_free(&rewriter->part, &freed);) {
        if (freed.age >= old->new_chunks.count || freed.free_stack >= old->definitions.stacks.count)
            return false;
        struct old_bucket *bucket =
            &old->definitions.buckets.items[rewriter->part.allocs.items[freed.alloc].bucket];
        uint64_t chunk = old->new_chunks.count - 1 - freed.age;
        uint32_t id = bucket_at(rewriter, old, bucket, chunk), stack = (uint32_t)freed.free_stack;
        freed.alloc =
            bucket->folded_chunks ? sums_add_row(sums, id, 0, 0) : rewriter->rows.items[freed.alloc];
        freed.age = rewriter->chunk_ends.count - old->new_chunks.items[chunk];
        freed.free_stack = stack && has_room_for(rewriter, old, stack)
                               ? renumber_stack(&rewriter->ids, &old->definitions, stack)
                               : STACK_EMPTY;
        sums_add_free_row(sums, &freed);
        if (rewriter->ids.is_fold && !free_reason_is_lost(freed.reason))
            hold(old,
                 (struct held_blocks){source, id, old->new_chunks.items[chunk], -freed.count, -freed.bytes});
    }
    return true;
}

// One process's peak is a fold's only if the sum is higher then than before, and the sum may be highest at
// the end of any chunk.
static void find_peak(struct rewriter *rewriter, const struct old_trace *old, struct sums *sums)
{
    const struct chunk_part *part = &rewriter->part;
    uint64_t since_peak = 0;
    vector_for_each(alloc, &part->allocs)
        since_peak += alloc->since_peak;
    bool is_within = part->peak && (!rewriter->ids.is_fold || (int64_t)since_peak < 0);
    uint64_t bytes = sums->live_bytes - (is_within ? since_peak : 0);
    if (rewriter->ids.is_fold ? bytes <= sums->peak_bytes : !is_within)
        return;
    sums_set_peak(sums, bytes, is_within ? old->offset_us + part->peak - 1 : rewriter->end_us);
    for (size_t row = 0; is_within && row < part->allocs.count; row++)
        sums_add_since_peak(sums, rewriter->rows.items[row], part->allocs.items[row].since_peak);
}

static void set_metric(struct rewriter *rewriter, struct old_trace *old, uint64_t kind, uint64_t value)
{
    uint64_t new_kind =
        kind < METRIC_LIVE_BYTES ? kind : kind - kind % MAX_SOURCES + old->sources[kind % MAX_SOURCES];
    if (kind != METRIC_MAPPING_BUCKET)
        rewriter->metrics[new_kind] += value - old->metrics[kind];
    else if (!rewriter->ids.is_fold && value - 1 < old->definitions.buckets.count)
        rewriter->metrics[kind] =
            rewriter_bucket(rewriter, old, &old->definitions.buckets.items[value - 1]) + 1;
    else
        rewriter->metrics[kind] = 0;
    old->metrics[kind] = value;
}

void rewriter_add_chunk(struct rewriter *rewriter, struct old_trace *old, struct cursor *chunk)
{
    old->end_us = cursor_varint(chunk);
    rewriter->end_us = MAXIMUM(rewriter->end_us, old->offset_us + old->end_us);
    vector_push(&old->new_chunks, (uint32_t)rewriter->chunk_ends.count);
    struct table_reader metrics = table_read(chunk);
    struct chunk_parts parts = {*chunk, *chunk, rewriter->ids.source_names[SOURCE_ALL] != 0};
    for (uint64_t old_source; !chunk->failed && chunk_parts_next(&parts, &rewriter->part, &old_source);) {
        uint32_t source = old->sources[old_source];
        struct sums *sums = sums_of(rewriter, source);
        if (add_allocs(rewriter, old, source) && add_frees(rewriter, old, source))
            find_peak(rewriter, old, sums);
        else
            cursor_fail(chunk);
    }
    if (parts.rest.failed || parts.start.failed || cursor_left(&parts.rest))
        cursor_fail(chunk);
    for (uint64_t row[METRIC_COLUMNS]; table_next_row(&metrics, row, METRIC_COLUMNS);) {
        if (row[METRIC_KIND] < METRIC_KINDS)
            set_metric(rewriter, old, row[METRIC_KIND], row[METRIC_VALUE]);
    }
}

void rewriter_end_process(struct rewriter *rewriter, struct old_trace *old)
{
    vector_for_each(held, &old->held) {
        if (!held->count && !held->bytes)
            continue;
        struct sums *sums = rewriter->sums[held->source];
        sums_add_free_row(sums, &(struct free_entry){sums_add_row(sums, held->bucket, 0, 0),
                                                     rewriter->chunk_ends.count - held->chunk, REASON_ENDED,
                                                     STACK_EMPTY, held->count, held->bytes});
    }
    vector_deinit(&old->held);
    id_map_deinit(&old->held_indexes);
    // The other metrics are totals so far, which stay.
    for (uint64_t kind = METRIC_BREAKDOWN; kind < METRIC_OLDER_LAYER_FREES; kind++)
        set_metric(rewriter, old, kind, 0);
    set_metric(rewriter, old, METRIC_RSS, 0);
}

// This order compresses best.
static int compare_frees(const void *first, const void *second)
{
    const struct free_entry *a = first, *b = second;
    return COMPARE(a->alloc, b->alloc) ?: COMPARE(a->age, b->age);
}

void rewriter_end_chunk(struct rewriter *rewriter)
{
    struct table_writer metrics = {0};
    for (uint64_t kind = 0; kind < METRIC_KINDS; kind++) {
        if (rewriter->metrics[kind] != rewriter->written_metrics[kind])
            table_add_row(&metrics, (uint64_t[]){kind, rewriter->metrics[kind]}, METRIC_COLUMNS);
        rewriter->written_metrics[kind] = rewriter->metrics[kind];
    }
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        if (!rewriter->sums[source])
            continue;
        // The rows come with their ages, so the sums need no history.
        rewriter->sums[source]->chunk_starts.count = 1;
        if (!rewriter->is_live)
            vector_sort(&rewriter->sums[source]->free_rows, compare_frees);
    }
    renumbering_flush(&rewriter->ids, &rewriter->records);
    put_chunk_record(&rewriter->records, rewriter->end_us, &metrics, rewriter->sums);
    vector_push(&rewriter->chunk_ends, rewriter->end_us);
}

void rewriter_flush(struct rewriter *rewriter)
{
    renumbering_flush(&rewriter->ids, &rewriter->records);
    file_writer_write(rewriter->file, &rewriter->records);
    vector_deinit(&rewriter->records);
}
