#include "reader/record/rss/rss_scan.h"

#include "reader/heap/malloc/allocators.h"
#include "reader/record/rss/jvm_counters.h"
#include "share/linux/pagemap.h"
#include "share/linux/proc.h"
#include "share/util/hash.h"
#include "share/util/text.h"

#include <fcntl.h>

enum {
    // With more windows than this, which is 8 GiB in pages of 4 KiB, only a sample of them is read.
    MOST_WINDOWS = 4096,
    LARGEST_GUARD = 64 << 10,
    SMALL_MAPPING_WINDOWS = 2,
    // The first scan reads the starts of this many pages in search of large blocks, and in one mapping gives
    // up
    // after so many in a row.
    MOST_PROBES = 16384,
    MOST_MISSES = 1024,
};

struct count {
    struct rss_scan *scan;
    int pagemap, memory;
    const struct memory_map *map;
    uint64_t our_files, our_shared, collected, unknown, probes;
    range_list unknown_ranges;
};

// What is thought of a mapping as a whole. The recording may know better of parts of it.
struct guess {
    enum breakdown_part part;
    bool is_presumed; // the allocator's only because the allocator is the likeliest to have mapped it
    bool is_collected;
    uint64_t unknown_bytes, misses; // counted while its pages are
};

// An arena is made of aligned reservations, each usable from its start. Those that are full merge into one
// mapping. Other heaps are aligned too, so the header decides wherever we may read the program's memory.
static bool is_arena(const struct count *count, const struct mapping *mapping, const struct mapping *above)
{
    bool has_reserve = above && above->start == mapping->end && mapping_is_reserved(above);
    uint64_t header[ARENA_HEADER_WORDS];
    for (size_t i = 0; allocators[i]; i++) {
        uint64_t size = allocators[i]->arena_size;
        if (!size || mapping->start % size ||
            ROUND_UP(mapping->end, size) > (has_reserve ? above : mapping)->end)
            continue;
        if (count->memory < 0 ||
            (pread(count->memory, header, sizeof header, (off_t)mapping->start) == sizeof header &&
             allocators[i]->is_arena_header(header, MINIMUM(mapping->end - mapping->start, size))))
            return true;
    }
    return false;
}

// Guesses the use of a mapping that was made before the recording, or while mappings were not tracked.
static enum breakdown_part guess_part(struct count *count, const struct memory_map *map,
                                      const struct mapping *mapping)
{
    const struct mapping *below = mapping > map->mappings.items ? mapping - 1 : NULL;
    const struct mapping *above = mapping < vector_last(&map->mappings) ? mapping + 1 : NULL;
    const struct range *block = vector_range_from(&count->scan->blocks, mapping->start);
    if (path_is_ours(mapping->path))
        return BREAKDOWN_PROFILER;
    if (text_equal(mapping->path, "[stack]"))
        return BREAKDOWN_STACKS;
    if (mapping->inode)
        return BREAKDOWN_ANONYMOUS;
    if (text_equal(mapping->path, "[heap]") || (block && block->start < mapping->end) ||
        is_arena(count, mapping, above))
        return BREAKDOWN_ALLOCATOR;
    bool has_guard = below && below->end == mapping->start && mapping_is_reserved(below) && !below->inode &&
                     below->end - below->start <= LARGEST_GUARD;
    return has_guard ? BREAKDOWN_STACKS : BREAKDOWN_ANONYMOUS;
}

static struct guess guess_use(struct count *count, const struct mapping *mapping)
{
    const struct memory_managers *managers = &count->scan->history.managers;
    const struct mapping *below = mapping > count->map->mappings.items ? mapping - 1 : NULL;
    struct guess guess = {guess_part(count, count->map, mapping)};
    if (collector_has_mapping(managers, mapping) && !text_equal(mapping->path, "[heap]"))
        return (struct guess){BREAKDOWN_ANONYMOUS, .is_collected = true};
    // A library that is loaded later lies just below what was mapped before, and its .bss then joins that.
    const uint64_t largest_library_data = 8 << 20;
    bool follows_data =
        below && below->inode && below->writable && !below->shared && below->end == mapping->start;
    bool is_static_data =
        mapping->inode || (follows_data && (mapping->end - mapping->start < largest_library_data ||
                                            !strstr(below->path, ".so")));
    if (guess.part == BREAKDOWN_ANONYMOUS && managers->has_mapping_malloc && !managers->has_collector &&
        !is_static_data && mapping->end - mapping->start >= pagemap_window_size())
        return (struct guess){BREAKDOWN_ALLOCATOR, true};
    return guess;
}

// The kernel joins neighbouring mappings, so a large block may start at any page of one.
static void probe_for_block(struct count *count, const struct mapping *mapping, struct guess *guess,
                            uint64_t page)
{
    uint64_t header[ARENA_HEADER_WORDS];
    if (mapping->inode || guess->misses++ >= MOST_MISSES || count->probes++ >= MOST_PROBES ||
        pread(count->memory, header, sizeof header, (off_t)page) != sizeof header)
        return;
    for (size_t i = 0; allocators[i]; i++) {
        uint64_t size = allocators[i]->mapped_block_size
                            ? allocators[i]->mapped_block_size(header, (uint64_t)getpagesize())
                            : 0;
        if (size && size <= mapping->end - page) {
            ranges_add(&count->scan->history.older_blocks, page, page + size);
            guess->misses = 0;
            return;
        }
    }
}

static void count_known(struct count *count, const struct guess *guess, struct known_mapping *known,
                        uint64_t bytes)
{
    if (guess->is_collected || collector_has_code(&count->scan->history.managers, count->map, known->caller))
        count->collected += bytes;
    else
        known->own_bytes += bytes;
}

static void count_anonymous(struct count *count, const struct mapping *mapping, struct guess *guess,
                            uint64_t page, uint64_t bytes)
{
    struct rss_scan *scan = count->scan;
    struct known_mapping *known = (struct known_mapping *)vector_range_at(&scan->known, page);
    enum breakdown_part part = known && !known->is_older ? known->part : guess->part;
    if (guess->part == BREAKDOWN_PROFILER || ranges_contain(&scan->ours, page))
        part = BREAKDOWN_PROFILER;
    if (part == BREAKDOWN_ANONYMOUS && !known && !guess->is_collected && !scan->history.has_scanned &&
        !ranges_contain(&scan->history.older_blocks, page))
        probe_for_block(count, mapping, guess, page);
    bool may_be_block = part == BREAKDOWN_ANONYMOUS || part == BREAKDOWN_ALLOCATOR;
    if (may_be_block && !known && (guess->is_presumed || ranges_contain(&scan->history.older_blocks, page))) {
        part = BREAKDOWN_ALLOCATOR;
        scan->breakdown[BREAKDOWN_OLDER_BLOCKS] += bytes;
    }
    scan->breakdown[part] += bytes;
    if (part == BREAKDOWN_ANONYMOUS && known)
        count_known(count, guess, known, bytes);
    else if (part == BREAKDOWN_ANONYMOUS)
        *(guess->is_collected ? &count->collected : &guess->unknown_bytes) += bytes;
}

// Pages of files and shared memory are summed by the kernel, and are counted here only to tell whose they
// are.
static void count_other(struct count *count, const struct mapping *mapping, const struct guess *guess,
                        uint64_t page, uint64_t bytes)
{
    struct known_mapping *known = (struct known_mapping *)vector_range_at(&count->scan->known, page);
    if (guess->part == BREAKDOWN_PROFILER)
        *(strstr(mapping->path, "memfd:") ? &count->our_shared : &count->our_files) += bytes;
    else if (guess->is_collected)
        count->collected += bytes;
    else if (known && known->part == BREAKDOWN_ANONYMOUS && mapping->shared)
        count_known(count, guess, known, bytes);
}

static void count_mapping(struct count *count, const struct mapping *mapping, uint64_t stride)
{
    uint64_t entries[PAGEMAP_WINDOW_PAGES];
    uint64_t page_size = (uint64_t)getpagesize(), window_size = pagemap_window_size();
    struct guess guess = guess_use(count, mapping);
    count->scan->breakdown[BREAKDOWN_IS_ESTIMATED] |= stride > 1;
    for (uint64_t group = ROUND_DOWN(mapping->start, window_size); group < mapping->end;
         group += stride * window_size) {
        // One window represents each group. A hash picks it, so that it is the same in every scan but follows
        // no pattern.
        uint64_t window = group + hash_pair(group, 0) % stride * window_size;
        uint64_t start = MAXIMUM(window, mapping->start), end = MINIMUM(window + window_size, mapping->end);
        size_t pages = start < end ? pagemap_read(count->pagemap, start, end, entries) : 0;
        for (size_t i = 0; i < pages; i++) {
            if (entries[i] & PAGEMAP_PRESENT && entries[i] & PAGEMAP_FILE_OR_SHARED)
                count_other(count, mapping, &guess, start + i * page_size, stride * page_size);
            else if (entries[i] & PAGEMAP_PRESENT)
                count_anonymous(count, mapping, &guess, start + i * page_size, stride * page_size);
        }
    }
    if (guess.unknown_bytes)
        vector_push(&count->unknown_ranges,
                    (struct range){mapping->start, mapping->end, guess.unknown_bytes});
    count->unknown += guess.unknown_bytes;
}

static bool is_small(const struct mapping *mapping)
{
    return mapping->end - mapping->start <= SMALL_MAPPING_WINDOWS * pagemap_window_size();
}

// Returns 0 for a mapping that can hold no memory worth looking for.
static uint64_t windows_in(const struct rss_scan *scan, const struct mapping *mapping)
{
    const struct known_mapping *known = vector_range_from(&scan->known, mapping->start);
    bool is_of_interest = !mapping->shared ? mapping->writable
                                           : (known && known->start < mapping->end) ||
                                                 collector_has_mapping(&scan->history.managers, mapping);
    if (mapping_is_reserved(mapping) || (mapping->inode && !is_of_interest && !is_small(mapping)))
        return 0;
    return (mapping->end - mapping->start) / pagemap_window_size() + 1;
}

static void count_all(struct count *count, const struct memory_map *map)
{
    // A mapping's share is limited, so that a vast and nearly empty one does not make the others' estimates
    // coarse.
    enum { LARGEST_SHARE = MOST_WINDOWS / 2 };
    uint64_t total = 0;
    vector_for_each(mapping, &map->mappings)
        total += MINIMUM(windows_in(count->scan, mapping), LARGEST_SHARE);
    vector_for_each(mapping, &map->mappings) {
        uint64_t windows = windows_in(count->scan, mapping);
        uint64_t stride = (total / MOST_WINDOWS + 1) * (windows / LARGEST_SHARE + 1);
        if (windows)
            count_mapping(count, mapping, is_small(mapping) ? 1 : stride);
    }
}

// An older mapping proves to be an allocator's only when a recorded block turns up in it.
static void note_reclassified(struct count *count)
{
    struct rss_scan *scan = count->scan;
    vector_for_each(range, &scan->history.unknown) {
        const struct range *block =
            scan->blocks.items ? vector_range_from(&scan->blocks, range->start) : NULL;
        if (block && block->start < range->end && !vector_range_at(&count->unknown_ranges, block->start))
            scan->reclassified_bytes += range->value;
    }
    vector_deinit(&scan->history.unknown);
    scan->history.unknown = count->unknown_ranges;
    scan->breakdown[BREAKDOWN_RECLASSIFIED] = scan->reclassified_bytes;
}

static void divide_anonymous(const struct count *count)
{
    struct rss_scan *scan = count->scan;
    struct rss_history *history = &scan->history;
    uint64_t own = count->unknown;
    if (!history->has_scanned)
        history->first_unknown_bytes = count->unknown;
    history->has_scanned = true;
    if (history->managers.has_collector) {
        // A collector replaces the mappings that it made before the recording, so their loss offsets its new
        // ones. What they gain may be anyone's.
        uint64_t older = MINIMUM(count->unknown, history->first_unknown_bytes);
        scan->breakdown[BREAKDOWN_COLLECTED + history->managers.collector] =
            MAXIMUM(count->collected + older, 1);
        own -= older;
        if (history->managers.collector == COLLECTOR_JVM)
            scan->breakdown[BREAKDOWN_SURVIVING] = jvm_surviving_bytes(count->map, count->memory);
    }
    vector_for_each(known, &scan->known)
        own += known->own_bytes;
    scan->breakdown[BREAKDOWN_OWN_MAPPINGS] = scan->knows_mappings ? own : 0;
}

void rss_history_reset(struct rss_history *history)
{
    id_map_deinit(&history->managers.examined);
    vector_deinit(&history->older_blocks);
    vector_deinit(&history->unknown);
    *history = (struct rss_history){0};
}

bool rss_scan_run(struct rss_scan *scan)
{
    pid_t view = proc_live_thread(scan->pid);
    AUTO_CLOSE int pagemap = proc_open(view, "pagemap", O_RDONLY);
    AUTO_CLOSE int memory = proc_open(view, "mem", O_RDONLY);
    struct memory_map map;
    struct count count = {scan, pagemap, memory, &map};
    uint64_t *breakdown = scan->breakdown, entries[PAGEMAP_WINDOW_PAGES];
    bool has_map = memory_map_init(&map, view);
    if (has_map) {
        memory_managers_find(&scan->history.managers, &map, memory);
        count_all(&count, &map);
        note_reclassified(&count);
        divide_anonymous(&count);
    }
    memory_map_deinit(&map);
    AUTO_FREE char *status = proc_read(view, "status", NULL);
    uint64_t files = proc_status_bytes(status, "RssFile"), shared = proc_status_bytes(status, "RssShmem");
    breakdown[BREAKDOWN_RSS] = proc_status_bytes(status, "VmRSS");
    breakdown[BREAKDOWN_FILES] = files - MINIMUM(count.our_files, files);
    breakdown[BREAKDOWN_SHARED] = shared - MINIMUM(count.our_shared, shared);
    breakdown[BREAKDOWN_PROFILER] += count.our_files + count.our_shared;
    // The count is complete only if the address space still exists.
    return has_map && breakdown[BREAKDOWN_RSS] && pagemap_read(pagemap, 0, (uint64_t)getpagesize(), entries);
}
