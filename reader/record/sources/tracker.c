#include "reader/record/sources/tracker.h"

#include "reader/record/sources/weight.h"

void tracker_init(struct tracker *tracker)
{
    tracker->sample_interval = tracker->older_frees = 0;
    tracker->combined = NULL;
    blocks_init(&tracker->blocks);
    sums_init(&tracker->sums);
}

void tracker_deinit(struct tracker *tracker)
{
    blocks_deinit(&tracker->blocks);
    sums_deinit(&tracker->sums);
}

void tracker_join(struct tracker *tracker, struct combined *combined, enum source source)
{
    tracker->combined = combined;
    tracker->source = source;
    combined->older_frees += tracker->older_frees;
    combined_add_source(combined, source, &tracker->blocks);
}

void tracker_count_allocation(struct tracker *tracker, struct block block)
{
    struct weight weight = weight_of(&block, tracker->sample_interval);
    sums_add_alloc(&tracker->sums, block_bucket(&block), weight.count, weight.bytes, block.allocated_us);
    if (tracker->combined)
        combined_count_allocation(tracker->combined, tracker->source, &block);
}

// Under sampling, an unknown block may as well be a new one that was not sampled.
void tracker_count_older_free(struct tracker *tracker, uint64_t address)
{
    if (tracker->sample_interval)
        return;
    tracker->older_frees++;
    if (tracker->combined)
        combined_count_older_free(tracker->combined, tracker->source, address);
}

void tracker_count_free(struct tracker *tracker, const struct block *block, struct free_info info)
{
    struct weight weight = weight_of(block, tracker->sample_interval);
    // Under sampling, the thread may have had other events between the two that were recorded.
    info.temporary &= !tracker->sample_interval;
    sums_add_free(&tracker->sums, block_bucket(block), weight.count, weight.bytes, block->allocated_us, info);
    if (tracker->combined)
        combined_count_free(tracker->combined, tracker->source, block, info);
}

void tracker_count_lost(struct tracker *tracker, const struct block *block, enum free_reason reason)
{
    sums_add_lost(&tracker->sums, block_bucket(block), block->size, block->allocated_us, reason);
    if (tracker->combined)
        sums_add_lost(combined_sums(tracker->combined), block_bucket(block), block->size, block->allocated_us,
                      reason);
}

void tracker_note_collections(struct tracker *tracker, uint64_t runs, uint64_t now_us)
{
    sums_note_collections(&tracker->sums, runs, now_us);
    if (tracker->combined && tracker->source == SOURCE_HEAP)
        sums_note_collections(combined_sums(tracker->combined), runs, now_us);
}

void tracker_put_back(struct tracker *tracker, const struct block *block, uint64_t now_us)
{
    struct block replaced;
    if (blocks_put(&tracker->blocks, *block, &replaced))
        tracker_count_free(tracker, &replaced, (struct free_info){now_us, .reason = REASON_UNSEEN});
}

void tracker_free_all(struct tracker *tracker, struct free_info info)
{
    uint64_t position = 0;
    for (const struct block *block; (block = blocks_next(&tracker->blocks, &position));)
        tracker_count_free(tracker, block, info);
    sums_forget_collections(&tracker->sums);
    if (tracker->combined)
        sums_forget_collections(combined_sums(tracker->combined));
    blocks_deinit(&tracker->blocks);
    blocks_init(&tracker->blocks);
}
