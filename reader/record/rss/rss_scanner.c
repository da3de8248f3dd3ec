#include "reader/record/rss/rss_scanner.h"

#include "share/linux/pagemap.h"
#include "share/util/units.h"

#include <string.h>

void rss_scanner_forget_image(struct rss_scanner *scanner)
{
    rss_scanner_collect(scanner, true);
    scanner->scan.blocks.count = 0;
    id_map_clear(&scanner->block_windows);
    id_map_clear(&scanner->layer_callers);
    rss_history_reset(&scanner->scan.history);
}

bool rss_scanner_is_due(const struct rss_scanner *scanner)
{
    return !scanner->is_running && monotonic_us() >= scanner->due_us;
}

static void list_known(struct rss_scanner *scanner, const struct extents *mapped)
{
    AUTO_FREE extent_list extents = extents_list(mapped);
    scanner->scan.known.count = 0;
    vector_for_each(extent, &extents) {
        bool is_allocators = extent->flags & EXTENT_ALLOCATOR ||
                             id_map_find(&scanner->layer_callers, extent->caller) != ID_NONE;
        enum breakdown_part part = extent->flags & EXTENT_STACK ? BREAKDOWN_STACKS
                                   : is_allocators              ? BREAKDOWN_ALLOCATOR
                                                                : BREAKDOWN_ANONYMOUS;
        if (extent->caller)
            vector_push(&scanner->scan.known,
                        (struct known_mapping){extent->start, extent->end, extent->caller, part,
                                               extent->flags & EXTENT_OLDER && !is_allocators,
                                               extent->bucket});
    }
}

// A mapping from before the recording is an allocator's if a block has been in it. So are all later ones from
// code that has mapped memory for a block. The table's order is effectively random, so its first blocks are a
// fair sample.
static void sample_blocks(struct rss_scanner *scanner, const struct blocks *blocks,
                          const struct extents *mapped)
{
    enum { LOOKED_AT = 2048, MOST_KEPT = 1 << 16 };
    range_list *kept = &scanner->scan.blocks;
    uint64_t position = 0;
    const struct block *block;
    for (size_t i = 0; i < LOOKED_AT && (block = blocks_next(blocks, &position)); i++) {
        const struct extent *extent = extents_find(mapped, block->address);
        if (extent && !(extent->flags & EXTENT_OLDER)) {
            if (!(extent->flags & (EXTENT_ALLOCATOR | EXTENT_STACK)))
                id_map_add(&scanner->layer_callers, extent->caller);
        } else if (kept->count < MOST_KEPT &&
                   id_map_add(&scanner->block_windows, block->address / pagemap_window_size())) {
            vector_push(kept, (struct range){block->address, block->address + 1});
        }
    }
}

static void *run(void *argument)
{
    // Scans use at most one hundredth of a processor, or a thousandth. An image's first one has more to do,
    // and may use more.
    struct rss_scanner *scanner = argument;
    uint64_t one_part_in = scanner->scan.history.has_scanned ? (scanner->is_sparing ? 1000 : 100) : 20;
    struct timespec used;
    ranges_merge(&scanner->scan.ours);
    ranges_sort(&scanner->scan.blocks);
    scanner->succeeded = rss_scan_run(&scanner->scan);
    if (scanner->succeeded)
        mappers_update(&scanner->mappers, &scanner->scan);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    scanner->due_us =
        scanner->started_us + one_part_in * ((uint64_t)used.tv_sec * 1000000 + (uint64_t)used.tv_nsec / 1000);
    atomic_store(&scanner->is_done, true);
    return NULL;
}

void rss_scanner_start(struct rss_scanner *scanner, pid_t pid, const struct events *events, range_list ours)
{
    struct rss_scan *scan = &scanner->scan;
    vector_deinit(&scan->ours);
    scan->pid = pid;
    scan->ours = ours;
    sample_blocks(scanner, &events->tracker.blocks, &events->mappings.mapped);
    for (unsigned id = TRACKABLE_SOURCES; id < MAX_SOURCES; id++) {
        if (events->layers.by_id[id])
            sample_blocks(scanner, &events->layers.by_id[id]->tracker.blocks, &events->mappings.mapped);
    }
    list_known(scanner, &events->mappings.mapped);
    memset(scan->breakdown, 0, sizeof scan->breakdown);
    scan->breakdown[BREAKDOWN_LIVE] =
        (events->layers.combined ? &events->layers.combined->sums : &events->tracker.sums)->live_bytes;
    scanner->started_us = monotonic_us();
    scanner->is_done = false;
    scanner->is_running = pthread_create(&scanner->thread, NULL, run, scanner) == 0;
}

const uint64_t *rss_scanner_collect(struct rss_scanner *scanner, bool wait)
{
    if (!scanner->is_running || !(wait || atomic_load(&scanner->is_done)))
        return NULL;
    pthread_join(scanner->thread, NULL);
    scanner->is_running = false;
    return scanner->succeeded ? scanner->scan.breakdown : NULL;
}
