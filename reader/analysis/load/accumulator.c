#include "reader/analysis/load/accumulator.h"

// A chunk's buckets come in no order, so their stacks are prefetched this many rows ahead.
enum { LOOKAHEAD = 12 };

void accumulator_deinit(struct accumulator *accumulator)
{
    vector_deinit(&accumulator->rows.allocs);
    vector_deinit(&accumulator->allocs);
    vector_deinit(&accumulator->row_frees);
    id_map_deinit(&accumulator->release_ids);
}

void accumulator_read(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                      struct cursor *parts)
{
    const struct input *input = iterator->input;
    chunk_part_read(&accumulator->rows, parts, input->counted_source);
    const struct alloc_entry *entries = accumulator->rows.allocs.items;
    size_t count = accumulator->rows.allocs.count;
    vector_reserve(&accumulator->allocs, count);
    struct owned_row *allocs = accumulator->allocs.items;
    for (size_t row = 0; row < count; row++) {
        if (entries[row].bucket >= input->buckets.count) {
            cursor_fail(parts);
            break;
        }
        const struct bucket *bucket = &input->buckets.items[entries[row].bucket];
        allocs[row] = (struct owned_row){input_owner(input, bucket), bucket->size_class, bucket->is_realloc,
                                         (uint32_t)entries[row].bucket};
    }
    accumulator->allocs.count = parts->failed ? 0 : count;
    accumulator->has_older_loans = false;
    accumulator->row_frees.count = 0;
    while (accumulator->finds_spikes && accumulator->row_frees.count < accumulator->allocs.count)
        vector_push(&accumulator->row_frees, (struct row_frees){0});
}

// A new peak only raises `peak_number`. Each stack copies its live bytes into its peak cost just before it
// next changes.
ALWAYS_INLINE struct allocating_stack *update_peak_cost(const struct accumulator *accumulator, uint32_t owner)
{
    struct allocating_stack *allocating = &accumulator->profile->allocating.items[owner];
    if (allocating->peak_number != accumulator->peak_number)
        allocating->costs.of[COST_PEAK] = allocating->costs.of[COST_LEAKED] - allocating->ended_bytes;
    allocating->peak_number = accumulator->peak_number;
    return allocating;
}

void accumulator_note_peak(struct accumulator *accumulator)
{
    accumulator->peak_number++;
    accumulator->peak_bytes = accumulator->live_bytes;
}

void accumulator_finish(struct accumulator *accumulator)
{
    for (uint32_t owner = 0; owner < accumulator->profile->allocating.count; owner++) {
        if (accumulator->profile->allocating.items[owner].is_base == accumulator->is_base)
            update_peak_cost(accumulator, owner);
    }
}

static void observe(const struct accumulator *accumulator, const struct chunk_iterator *iterator,
                    uint32_t owner, uint64_t allocated, struct costs change, uint64_t ended_bytes)
{
    accumulator->observer->observe(accumulator->observer->context,
                                   &(struct observation){owner, iterator_time_of(iterator, allocated),
                                                         iterator->start_us, iterator->end_us, &change,
                                                         iterator->input->facts, ended_bytes});
}

ALWAYS_INLINE void add_change(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                              struct owned_row *alloc, uint64_t allocated, struct costs change)
{
    if (unlikely(accumulator->observer)) {
        observe(accumulator, iterator, alloc->owner, allocated, change, 0);
        return;
    }
    costs_add(&update_peak_cost(accumulator, alloc->owner)->costs, &change);
    accumulator->live_bytes += change.of[COST_LEAKED];
    accumulator->peak_bytes += change.of[COST_PEAK];
    accumulator->work +=
        iterator->input->facts->sample_interval ? change.of[COST_ALLOCATED] : change.of[COST_ALLOCATIONS];
    alloc->change += change.of[COST_LEAKED];
    if (unlikely(iterator->held))
        iterator->held[alloc->bucket] += change.of[COST_LEAKED];
}

static void add_to_curve(const struct accumulator *accumulator, const struct owned_row *alloc)
{
    if (alloc->change && !accumulator->is_base)
        changes_add_at(&accumulator->profile->allocating.items[alloc->owner].changes, accumulator->sample,
                       (struct change){alloc->change});
}

void accumulator_begin_chunk(struct accumulator *accumulator, uint64_t chunk, size_t sample)
{
    // An open-ended window merges its samples in pairs when they run out.
    if (sample < accumulator->sample) {
        for (size_t i = 0; i < sample; i++)
            accumulator->first_chunks[i] = accumulator->first_chunks[MINIMUM(2 * i, MAX_SAMPLES - 1)];
        accumulator->first_chunks[sample] = chunk;
    }
    for (size_t i = accumulator->sample + 1; i <= sample; i++)
        accumulator->first_chunks[i] = chunk;
    accumulator->sample = sample;
}

// Notes the lifetime of blocks from an earlier sample, which are freed now.
static void note_lifetime(const struct accumulator *accumulator, uint32_t owner, uint64_t allocated,
                          uint64_t bytes)
{
    size_t sample = accumulator->sample;
    while (sample > 0 && accumulator->first_chunks[sample] > allocated)
        sample--;
    changes_note_lifetime(
        &accumulator->profile->allocating.items[owner].changes, sample, accumulator->sample, bytes,
        accumulator->has_known_end && accumulator->sample >= MAX_SAMPLES - SHUTDOWN_SAMPLES);
}

ALWAYS_INLINE void prefetch_stack(const struct accumulator *accumulator, size_t row)
{
    enum { CACHE_LINE = 64 };
    if (row >= accumulator->allocs.count || accumulator->allocs.items[row].owner == ID_NONE)
        return;
    const char *stack =
        (const char *)&accumulator->profile->allocating.items[accumulator->allocs.items[row].owner];
    for (size_t at = 0; at < sizeof(struct allocating_stack); at += CACHE_LINE)
        machine_prefetch(stack + at);
}

ALWAYS_INLINE void add_alloc(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                             struct batch batch, size_t row)
{
    const struct alloc_entry *entry = &accumulator->rows.allocs.items[row];
    struct owned_row *alloc = &accumulator->allocs.items[row];
    uint64_t count = entry->count, bytes = entry->bytes;
    prefetch_stack(accumulator, row + LOOKAHEAD);
    if (alloc->owner == ID_NONE || batch.first_chunk - iterator->first_counted >= iterator->counted)
        return;
    add_change(
        accumulator, iterator, alloc, batch.first_chunk,
        (struct costs){
            {[COST_LEAKED] = bytes,
             [COST_ALLOCATIONS] = count,
             [COST_ALLOCATED] = bytes,
             [COST_PEAK] = batch.has_peak ? bytes - entry->since_peak : 0},
            .leaked_blocks = count,
            .size_classes = (uint64_t)(count != 0) << alloc->size_class,
            .last_allocation_us = count ? accumulator->step_end_us - accumulator->profile->start_us : 0,
        });
    if (alloc->is_realloc && !accumulator->observer) {
        accumulator->profile->allocating.items[alloc->owner].reallocations += count;
        accumulator->profile->allocating.items[alloc->owner].reallocated_bytes += bytes;
    }
}

static void add_release(struct accumulator *accumulator, struct release_sum release)
{
    struct profile *profile = accumulator->profile;
    // Ids take 28 bits.
    uint64_t key = (uint64_t)release.reason << 56 | (uint64_t)release.free_stack << 28 | release.owner;
    uint32_t id = id_map_intern(&accumulator->release_ids, key, (uint32_t)profile->releases.count);
    if (id == profile->releases.count)
        vector_push(&profile->releases,
                    (struct release_sum){release.owner, release.free_stack, release.reason});
    profile->releases.items[id].count += release.count;
    profile->releases.items[id].bytes += release.bytes;
}

static bool is_freed(const struct free_entry *freed)
{
    return freed->reason != REASON_EXEC && freed->reason != REASON_LENT && freed->reason != REASON_GAP &&
           freed->reason != REASON_ENDED && !free_reason_is_lost(freed->reason);
}

// In a folded trace, these bytes go with their process. They stay leaked.
static void add_ended(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                      struct owned_row *alloc, uint64_t bytes, uint64_t allocated, bool has_peak)
{
    if (accumulator->observer) {
        observe(accumulator, iterator, alloc->owner, allocated, (struct costs){0}, bytes);
        return;
    }
    add_change(accumulator, iterator, alloc, allocated,
               (struct costs){{[COST_LEAKED] = -bytes, [COST_PEAK] = has_peak ? -bytes : 0}});
    accumulator->profile->allocating.items[alloc->owner].costs.of[COST_LEAKED] += bytes;
    accumulator->profile->allocating.items[alloc->owner].ended_bytes += bytes;
}

ALWAYS_INLINE void add_free(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                            struct owned_row *alloc, const struct free_entry *freed, uint64_t allocated,
                            bool has_peak)
{
    if (alloc->owner == ID_NONE)
        return;
    if (allocated < iterator->first_counted && is_freed(freed) && !accumulator->is_base &&
        !accumulator->observer)
        accumulator->profile->older_frees += freed->count;
    if (allocated - iterator->first_counted >= iterator->counted)
        return;
    if (unlikely(free_reason_is_lost(freed->reason))) {
        add_change(accumulator, iterator, alloc, allocated,
                   (struct costs){{[COST_UNREACHABLE] = freed->bytes},
                                  .unreachable_blocks = freed->count,
                                  .indirectly_unreachable = freed->reason == REASON_LOST ? 0 : freed->bytes});
        return;
    }
    if (unlikely(freed->reason == REASON_ENDED)) {
        add_ended(accumulator, iterator, alloc, freed->bytes, allocated, has_peak);
        return;
    }
    const struct free_entry released = is_freed(freed) ? *freed : (struct free_entry){0};
    add_change(accumulator, iterator, alloc, allocated,
               (struct costs){{[COST_LEAKED] = -freed->bytes,
                               [COST_PEAK] = has_peak ? -freed->bytes : 0,
                               [COST_TEMPORARY] = freed->temporary},
                              .leaked_blocks = -freed->count,
                              .frees = released.count,
                              .lifetimes_us = released.lifetimes_us,
                              .longest_us = released.longest_us,
                              .collections = released.collections,
                              .most_collections = released.most_collections});
    if (allocated < accumulator->first_chunks[accumulator->sample] && released.bytes &&
        accumulator->notes_lifetimes)
        note_lifetime(accumulator, alloc->owner, allocated, released.bytes);
    if (accumulator->wants_releases && (released.count || released.bytes) && !accumulator->observer)
        add_release(accumulator,
                    (struct release_sum){alloc->owner, input_stack(iterator->input, freed->free_stack),
                                         freed->reason == REASON_REALLOC ? REASON_REALLOC : REASON_FREE,
                                         freed->count, freed->bytes});
}

// Returns false after the last row. No block can be older than `oldest_age`, the age of the trace's start.
ALWAYS_INLINE bool next_free(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                             uint64_t oldest_age, struct free_entry *freed)
{
    if (!chunk_part_next_free(&accumulator->rows, freed))
        return false;
    if (likely(freed->age <= oldest_age && freed->free_stack < iterator->input->stack_count))
        return true;
    cursor_fail(accumulator->rows.frees.whole);
    return false;
}

ALWAYS_INLINE void note_row_free(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                                 const struct free_entry *freed, uint64_t allocated)
{
    if (likely(!accumulator->finds_spikes) || free_reason_is_lost(freed->reason))
        return;
    struct row_frees *row = &accumulator->row_frees.items[freed->alloc];
    row->young += freed->age ? 0 : freed->bytes;
    row->uncounted += allocated < iterator->first_counted ? freed->bytes : 0;
    accumulator->has_older_loans |= freed->age && freed->reason == REASON_LENT;
}

static void add_to_curves(struct accumulator *accumulator)
{
    const struct allocating_stack *stacks = accumulator->profile->allocating.items;
    struct owned_row *allocs = accumulator->allocs.items;
    size_t count = 0;
    for (size_t row = 0; row < accumulator->allocs.count; row++) {
        allocs[count] = allocs[row];
        count += allocs[row].change != 0;
    }
    for (size_t row = 0; row < count; row++) {
        if (row + (size_t)2 * LOOKAHEAD < count)
            machine_prefetch(&stacks[allocs[row + (size_t)2 * LOOKAHEAD].owner].changes);
        const struct changes *ahead =
            row + LOOKAHEAD < count ? stacks[allocs[row + LOOKAHEAD].owner].changes : NULL;
        if (ahead)
            machine_prefetch(ahead);
        add_to_curve(accumulator, &allocs[row]);
    }
}

void accumulator_add_batch(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                           struct batch batch)
{
    uint64_t oldest_age = batch.first_chunk / batch.length;
    size_t row = 0;
    // Allocations are added in step with the frees, so that each stack is loaded into the cache once.
    for (struct free_entry freed; next_free(accumulator, iterator, oldest_age, &freed);) {
        uint64_t allocated = batch.first_chunk - freed.age * batch.length;
        for (; row <= freed.alloc; row++)
            add_alloc(accumulator, iterator, batch, row);
        note_row_free(accumulator, iterator, &freed, allocated);
        if (allocated >= iterator->late_frees_end)
            add_free(accumulator, iterator, &accumulator->allocs.items[freed.alloc], &freed, allocated,
                     batch.has_peak);
    }
    for (; row < accumulator->allocs.count; row++)
        add_alloc(accumulator, iterator, batch, row);
    add_to_curves(accumulator);
}

uint64_t accumulator_add_late_frees(struct accumulator *accumulator, struct chunk_iterator *iterator)
{
    const struct input *input = iterator->input;
    uint64_t older_bytes = 0;
    for (struct free_entry freed; series_reader_next_late_free(&iterator->series, &freed);) {
        if (freed.alloc >= input->buckets.count || freed.age > iterator->index ||
            freed.free_stack >= input->stack_count) {
            cursor_fail(&iterator->chunk);
            break;
        }
        uint64_t allocated = iterator->index - freed.age;
        if (allocated >= iterator->late_frees_end)
            continue;
        struct owned_row alloc = {input_owner(input, &input->buckets.items[freed.alloc]),
                                  .bucket = (uint32_t)freed.alloc};
        older_bytes +=
            allocated < iterator->first_counted && !free_reason_is_lost(freed.reason) ? freed.bytes : 0;
        add_free(accumulator, iterator, &alloc, &freed, allocated, false);
        add_to_curve(accumulator, &alloc);
    }
    return older_bytes;
}

void accumulator_add_to_peak(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                             struct batch batch, uint64_t late_frees_end)
{
    uint64_t oldest_age = batch.first_chunk / batch.length;
    for (size_t row = 0; row < accumulator->allocs.count; row++) {
        const struct alloc_entry *entry = &accumulator->rows.allocs.items[row];
        accumulator->allocs.items[row].change = entry->bytes - (batch.has_peak ? entry->since_peak : 0);
    }
    for (struct free_entry freed; next_free(accumulator, iterator, oldest_age, &freed);) {
        note_row_free(accumulator, iterator, &freed, batch.first_chunk - freed.age * batch.length);
        if (batch.first_chunk - freed.age * batch.length >= late_frees_end &&
            !free_reason_is_lost(freed.reason))
            accumulator->allocs.items[freed.alloc].change -= freed.bytes;
    }
    vector_for_each(alloc, &accumulator->allocs) {
        if (alloc->change && alloc->owner != ID_NONE)
            accumulator->profile->allocating.items[alloc->owner].costs.of[COST_PEAK] += alloc->change;
    }
}

// `allocs` is of no use here, since adding to the curves has reordered it.
static const struct bucket *bucket_of_row(const struct accumulator *accumulator,
                                          const struct chunk_iterator *iterator, size_t row)
{
    return &iterator->input->buckets.items[accumulator->rows.allocs.items[row].bucket];
}

// Returns a size that one of the row's blocks had at least, and that was not held before.
static uint64_t largest_block(const struct accumulator *accumulator, const struct chunk_iterator *iterator,
                              size_t row)
{
    const struct alloc_entry *entry = &accumulator->rows.allocs.items[row];
    const struct bucket *bucket = bucket_of_row(accumulator, iterator, row);
    if (!entry->count || input_owner(iterator->input, bucket) == ID_NONE)
        return 0;
    // A mapping can gain bytes without being counted again.
    uint64_t most = ((uint64_t)1 << bucket->size_class) >> source_is_from_kernel(bucket->source);
    uint64_t size = MINIMUM(entry->bytes / entry->count, most);
    // A pool's block may lie in memory that was already counted.
    bool may_be_borrowed = accumulator->has_older_loans && bucket->source != SOURCE_HEAP;
    return size - (may_be_borrowed ? MINIMUM(size, accumulator->live_bytes) : 0);
}

// Sums the rows' shares of a spike, and adds them to the peak costs of `changed` unless that is NULL.
static int64_t sum_spike(const struct accumulator *accumulator, const struct chunk_iterator *iterator,
                         enum spike spike, struct accumulator *changed)
{
    size_t count = accumulator->row_frees.count, largest = 0;
    uint64_t sum = 0, largest_size = 0;
    for (size_t row = 0; spike == SPIKE_OF_BLOCK && row < count; row++) {
        uint64_t size = largest_block(accumulator, iterator, row);
        largest = size > largest_size ? row : largest;
        largest_size = MAXIMUM(largest_size, size);
    }
    for (size_t row = 0; row < count; row++) {
        const struct alloc_entry *entry = &accumulator->rows.allocs.items[row];
        const struct row_frees *frees = &accumulator->row_frees.items[row];
        uint32_t owner = input_owner(iterator->input, bucket_of_row(accumulator, iterator, row));
        if (owner == ID_NONE)
            continue;
        // Blocks from before the window may have been freed on either side of the peak.
        uint64_t least = frees->young - entry->bytes,
                 share = spike == SPIKE_OF_BLOCK
                             ? least + (row == largest ? largest_size : 0)
                             : (uint64_t)MAXIMUM((int64_t)(-entry->since_peak - frees->uncounted),
                                                 (int64_t)least);
        sum += share;
        if (changed)
            update_peak_cost(changed, owner)->costs.of[COST_PEAK] += share;
    }
    return (int64_t)sum;
}

int64_t accumulator_spike(const struct accumulator *accumulator, const struct chunk_iterator *iterator,
                          enum spike spike)
{
    return sum_spike(accumulator, iterator, spike, NULL);
}

void accumulator_add_spike(struct accumulator *accumulator, const struct chunk_iterator *iterator,
                           enum spike spike)
{
    accumulator->peak_bytes += (uint64_t)sum_spike(accumulator, iterator, spike, accumulator);
}

int64_t accumulator_total_spike(const struct accumulator *accumulator)
{
    uint64_t sum = 0;
    for (size_t row = 0; row < accumulator->row_frees.count; row++)
        sum -= accumulator->rows.allocs.items[row].since_peak + accumulator->row_frees.items[row].uncounted;
    return (int64_t)sum;
}

void accumulator_end_process(struct accumulator *accumulator, struct chunk_iterator *iterator,
                             bool changes_curves)
{
    const struct input *input = iterator->input;
    for (size_t bucket = 0; bucket < input->buckets.count; bucket++) {
        struct owned_row row = {input_owner(input, &input->buckets.items[bucket]),
                                .change = -iterator->held[bucket]};
        if (!row.change)
            continue;
        update_peak_cost(accumulator, row.owner)->ended_bytes -= row.change;
        accumulator->live_bytes += row.change;
        if (changes_curves)
            add_to_curve(accumulator, &row);
    }
    free(iterator->held);
    iterator->held = NULL;
}
