#include "reader/record/rss/survey.h"

#include "reader/heap/malloc/arenas.h"
#include "share/util/hash.h"
#include "share/util/pagemap.h"
#include "share/util/proc.h"
#include "share/util/text.h"

#include <fcntl.h>

enum {
    // Past about 8 GiB of address space, windows are sampled.
    MOST_WINDOWS = 4096,
    LARGEST_GUARD = 64 << 10,
    SMALL_MAPPING = 2 * PAGEMAP_WINDOW_SIZE,
};

struct count {
    struct survey *survey;
    int pagemap;
    size_t next_ours, next_known, next_block;
    uint64_t our_files, our_shared;
};

// Addresses must come in rising order.
static const struct range *first_after(const range_list *ranges, size_t *next, uint64_t address)
{
    while (*next < ranges->count && ranges->items[*next].end <= address)
        ++*next;
    return *next < ranges->count ? &ranges->items[*next] : NULL;
}

// For what was mapped before the recording, or while mappings were not followed.
static enum account_part guess_part(struct count *count, const struct memory_map *map,
                                    const struct mapping *mapping)
{
    const struct mapping *below = mapping > map->mappings.items ? mapping - 1 : NULL;
    const struct mapping *above = mapping < vector_last(&map->mappings) ? mapping + 1 : NULL;
    const struct range *block = first_after(&count->survey->blocks, &count->next_block, mapping->start);
    if (path_is_ours(mapping->path))
        return ACCOUNT_PROFILER;
    if (text_equal(mapping->path, "[stack]"))
        return ACCOUNT_STACKS;
    if (mapping->inode)
        return ACCOUNT_ANONYMOUS;
    if (text_equal(mapping->path, "[heap]") || (block && block->start < mapping->end) ||
        (mapping->start % ARENA_HEAP_SIZE == 0 && above && above->start == mapping->end &&
         mapping_is_reserved(above) && above->end == ROUND_UP(mapping->end, ARENA_HEAP_SIZE)))
        return ACCOUNT_ALLOCATOR;
    bool has_guard = below && below->end == mapping->start && mapping_is_reserved(below) && !below->inode &&
                     below->end - below->start <= LARGEST_GUARD;
    return has_guard ? ACCOUNT_STACKS : ACCOUNT_ANONYMOUS;
}

static enum account_part part_at(struct count *count, uint64_t address, enum account_part guess)
{
    const struct range *ours = first_after(&count->survey->ours, &count->next_ours, address);
    const struct range *known = first_after(&count->survey->known, &count->next_known, address);
    if (guess == ACCOUNT_PROFILER || (ours && ours->start <= address))
        return ACCOUNT_PROFILER;
    return known && known->start <= address ? known->value : guess;
}

static void count_mapping(struct count *count, const struct mapping *mapping, enum account_part guess,
                          uint64_t stride)
{
    uint64_t entries[PAGEMAP_WINDOW_PAGES], *account = count->survey->account;
    uint64_t *our_others = strstr(mapping->path, "memfd:") ? &count->our_shared : &count->our_files;
    account[ACCOUNT_IS_ESTIMATED] |= stride > 1;
    for (uint64_t group = ROUND_DOWN(mapping->start, PAGEMAP_WINDOW_SIZE); group < mapping->end;
         group += stride * PAGEMAP_WINDOW_SIZE) {
        // One window stands for each group: the same one every time, but in no pattern.
        uint64_t window = group + hash_pair(group, 0) % stride * PAGEMAP_WINDOW_SIZE;
        uint64_t start = MAXIMUM(window, mapping->start),
                 end = MINIMUM(window + PAGEMAP_WINDOW_SIZE, mapping->end);
        size_t pages = start < end ? pagemap_read(count->pagemap, start, end, entries) : 0;
        for (size_t i = 0; i < pages; i++) {
            if (!(entries[i] & PAGEMAP_PRESENT))
                continue;
            if (!(entries[i] & PAGEMAP_FILE_OR_SHARED))
                account[part_at(count, start + i * MACHINE_PAGE_SIZE, guess)] += stride * MACHINE_PAGE_SIZE;
            else if (guess == ACCOUNT_PROFILER)
                *our_others += stride * MACHINE_PAGE_SIZE;
        }
    }
}

// 0 where it can hold no anonymous memory worth looking for.
static uint64_t windows_in(const struct mapping *mapping)
{
    uint64_t size = mapping->end - mapping->start;
    if (mapping_is_reserved(mapping) ||
        (mapping->inode && (mapping->shared || !mapping->writable) && size > SMALL_MAPPING))
        return 0;
    return size / PAGEMAP_WINDOW_SIZE + 1;
}

static void count_all(struct count *count, const struct memory_map *map)
{
    // So that one vast and nearly empty mapping does not blur the others.
    enum { LARGEST_SHARE = MOST_WINDOWS / 2 };
    uint64_t total = 0;
    vector_for_each(mapping, &map->mappings)
        total += MINIMUM(windows_in(mapping), LARGEST_SHARE);
    vector_for_each(mapping, &map->mappings) {
        uint64_t windows = windows_in(mapping);
        uint64_t stride = (total / MOST_WINDOWS + 1) * (windows / LARGEST_SHARE + 1);
        enum account_part guess = guess_part(count, map, mapping);
        if (windows)
            count_mapping(count, mapping, guess, mapping->end - mapping->start <= SMALL_MAPPING ? 1 : stride);
    }
}

bool survey_run(struct survey *survey)
{
    pid_t view = proc_live_thread(survey->pid);
    AUTO_CLOSE int pagemap = proc_open(view, "pagemap", O_RDONLY);
    struct count count = {survey, pagemap};
    struct memory_map map;
    uint64_t *account = survey->account, entries[PAGEMAP_WINDOW_PAGES];
    bool has_map = memory_map_init(&map, view);
    if (has_map)
        count_all(&count, &map);
    memory_map_deinit(&map);
    AUTO_FREE char *status = proc_read(view, "status", NULL);
    uint64_t files = proc_status_bytes(status, "RssFile"), shared = proc_status_bytes(status, "RssShmem");
    account[ACCOUNT_RSS] = proc_status_bytes(status, "VmRSS");
    account[ACCOUNT_FILES] = files - MINIMUM(count.our_files, files);
    account[ACCOUNT_SHARED] = shared - MINIMUM(count.our_shared, shared);
    account[ACCOUNT_PROFILER] += count.our_files + count.our_shared;
    // Only if the address space is still there was all of it counted.
    return has_map && account[ACCOUNT_RSS] && pagemap_read(pagemap, 0, MACHINE_PAGE_SIZE, entries);
}
