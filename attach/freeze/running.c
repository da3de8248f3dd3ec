#include "attach/freeze/running.h"

#include "attach/base/signals.h"
#include "share/linux/memory_limits.h"
#include "share/linux/pagemap.h"
#include "share/util/text.h"

#include <fcntl.h>

enum { LARGEST_DATA = 4 << 20, ARENA_ALIGNMENT = 64 << 20 };

enum turn { TURN_VARIABLES, TURN_MAPPINGS, TURN_MAIN_HEAP, TURN_ARENAS, TURN_NEVER };

struct saving {
    struct description *description;
    const struct target *target;
    int pagemap;
    uint64_t room;
};

static enum turn turn_of(const struct freeze_mapping *mapping)
{
    const struct frozen_region *region = &mapping->region;
    bool is_small = region->end - region->start <= LARGEST_DATA;
    if (region->flags & (REGION_SHARED | REGION_NO_POINTERS) || (region->flags & REGION_FILE && !is_small))
        return TURN_NEVER;
    if (text_equal(mapping->path, "[heap]"))
        return TURN_MAIN_HEAP;
    if (region->start % ARENA_ALIGNMENT == 0)
        return TURN_ARENAS;
    return is_small || region->flags & REGION_MAIN_STACK ? TURN_VARIABLES : TURN_MAPPINGS;
}

// Reading an untouched page would give the program page tables for it. A module's data is read whole.
static bool save_window(struct saving *saving, const struct frozen_region *region, uint64_t start,
                        uint64_t end)
{
    uint64_t entries[PAGEMAP_WINDOW_PAGES], page_size = (uint64_t)getpagesize();
    size_t known = region->flags & REGION_FILE ? 0 : pagemap_read(saving->pagemap, start, end, entries);
    for (size_t first = 0, count = (end - start) / page_size; first < count; first++) {
        size_t last = first;
        while (last < count && (last >= known || entries[last] & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)))
            last++;
        struct range run = {start + first * page_size, start + last * page_size};
        if (run.end - run.start > saving->room ||
            !description_store(saving->description, saving->target, region, run))
            return false;
        saving->room -= run.end - run.start;
        first = last;
    }
    return true;
}

static void save_part(struct saving *saving, const struct freeze_mapping *mapping, uint64_t start,
                      uint64_t end)
{
    struct freeze_mapping part = *mapping;
    part.region.file_offset += start - part.region.start;
    part.region.saved_at = saving->description->size;
    part.region.start = part.region.end = start;
    while (part.region.end < end && saving->room) {
        uint64_t next = MINIMUM(part.region.end + pagemap_window_size(), end);
        if (!signals_cancel_pending() && save_window(saving, &part.region, part.region.end, next))
            part.region.end = next;
        else
            saving->room = 0;
    }
    if (part.region.end > start)
        description_add_saved(saving->description, &part);
}

// Saves what has not been saved yet. The kernel puts a later mapping at a lower address.
static void save_map(struct saving *saving, const struct freeze_map *map)
{
    AUTO_FREE range_list saved = {0};
    vector_for_each(mapping, &saving->description->saved)
        ranges_add(&saved, mapping->region.start, mapping->region.end);
    ranges_merge(&saved);
    for (enum turn turn = 0; turn < TURN_NEVER; turn++) {
        for (size_t i = map->mappings.count; i-- > 0;) {
            const struct freeze_mapping *mapping = &map->mappings.items[i];
            for (uint64_t at = mapping->region.start; turn_of(mapping) == turn && at < mapping->region.end;) {
                const struct range *next = vector_range_from(&saved, at);
                save_part(saving, mapping, at, MINIMUM(next ? next->start : UINT64_MAX, mapping->region.end));
                at = next ? next->end : UINT64_MAX;
            }
        }
    }
}

void running_save(struct description *description, const struct target *target, struct freeze_map *before,
                  struct freeze_map *after)
{
    pid_t view = target_view(target);
    AUTO_CLOSE int pagemap = proc_open(view, "pagemap", O_RDONLY);
    // The rest is for the reader's tables, and for the program.
    uint64_t room = MINIMUM(memory_limits_of(getpid()).room / 3, cgroup_room_shared_with(view) / 4);
    struct saving saving = {description, target, pagemap, pagemap < 0 ? 0 : room};
    freeze_map_init(before, view);
    save_map(&saving, before);
    // The newest blocks lie where its heaps have grown meanwhile.
    freeze_map_init(after, view);
    save_map(&saving, after);
    vector_sort(&description->saved, compare_starts);
}
