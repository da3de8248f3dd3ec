#include "reader/record/rss/surveyor.h"

#include "share/util/pagemap.h"
#include "share/util/units.h"

#include <string.h>

void surveyor_deinit(struct surveyor *surveyor)
{
    surveyor_collect(surveyor, true);
    vector_deinit(&surveyor->survey.ours);
    vector_deinit(&surveyor->survey.known);
    vector_deinit(&surveyor->survey.blocks);
    id_map_deinit(&surveyor->block_windows);
    memset(surveyor, 0, sizeof *surveyor);
}

bool surveyor_is_due(const struct surveyor *surveyor)
{
    return !surveyor->is_running && monotonic_us() >= surveyor->due_us;
}

static void list_known(range_list *known, const struct extents *mapped)
{
    extent_list extents = extents_list(mapped);
    known->count = 0;
    vector_for_each(extent, &extents) {
        enum account_part part = extent->flags & EXTENT_STACK       ? ACCOUNT_STACKS
                                 : extent->flags & EXTENT_ALLOCATOR ? ACCOUNT_ALLOCATOR
                                                                    : ACCOUNT_ANONYMOUS;
        if (!(extent->flags & EXTENT_OLDER))
            vector_push(known, (struct range){extent->start, extent->end, part});
    }
    vector_deinit(&extents);
}

// An older mapping is the allocator's if it has served a block. The table's order is as good as random.
static void sample_blocks(struct surveyor *surveyor, const struct blocks *blocks)
{
    enum { LOOKED_AT = 2048, MOST_KEPT = 1 << 16 };
    range_list *kept = &surveyor->survey.blocks;
    uint64_t position = 0;
    const struct block *block;
    for (size_t i = 0; i < LOOKED_AT && kept->count < MOST_KEPT && (block = blocks_next(blocks, &position));
         i++) {
        uint32_t fresh = (uint32_t)kept->count;
        if (id_map_intern(&surveyor->block_windows, block->address / PAGEMAP_WINDOW_SIZE, fresh) == fresh)
            vector_push(kept, (struct range){block->address, block->address + 1});
    }
}

static void *run(void *argument)
{
    // Surveys take at most this part of one processor.
    enum { ONE_PART_IN = 100 };
    struct surveyor *surveyor = argument;
    struct timespec used;
    ranges_sort(&surveyor->survey.ours);
    ranges_sort(&surveyor->survey.blocks);
    surveyor->succeeded = survey_run(&surveyor->survey);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    surveyor->due_us = surveyor->started_us +
                       ONE_PART_IN * ((uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000);
    atomic_store(&surveyor->is_done, true);
    return NULL;
}

void surveyor_start(struct surveyor *surveyor, pid_t pid, const struct events *events, range_list ours)
{
    struct survey *survey = &surveyor->survey;
    vector_deinit(&survey->ours);
    survey->pid = pid;
    survey->ours = ours;
    list_known(&survey->known, &events->mappings.mapped);
    sample_blocks(surveyor, &events->ledger.blocks);
    memset(survey->account, 0, sizeof survey->account);
    survey->account[ACCOUNT_LIVE] = events->ledger.sums.live_bytes;
    surveyor->started_us = monotonic_us();
    surveyor->is_done = false;
    surveyor->is_running = pthread_create(&surveyor->thread, NULL, run, surveyor) == 0;
}

const uint64_t *surveyor_collect(struct surveyor *surveyor, bool wait)
{
    if (!surveyor->is_running || !(wait || atomic_load(&surveyor->is_done)))
        return NULL;
    pthread_join(surveyor->thread, NULL);
    surveyor->is_running = false;
    return surveyor->succeeded ? surveyor->survey.account : NULL;
}
