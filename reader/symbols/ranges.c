#include "reader/symbols/ranges.h"

#include "share/util/search.h"

static int compare_ranges(const void *first, const void *second)
{
    const struct range *a = first, *b = second;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(b->value, a->value);
}

void ranges_free_with_names(range_list *ranges)
{
    vector_for_each(range, ranges)
        free((void *)(uintptr_t)range->value);
    vector_deinit(ranges);
}

void ranges_sort(range_list *ranges)
{
    vector_sort(ranges, compare_ranges);
}

const struct range *ranges_find(const range_list *ranges, uint64_t address)
{
    // Ranges nest only rarely, as where assembly has a label inside a function.
    enum { LOOK_BACK = 8 };
    size_t started = vector_count_up_to(ranges, start, address);
    for (size_t back = 1; back <= MINIMUM(started, LOOK_BACK); back++) {
        if (address < ranges->items[started - back].end)
            return &ranges->items[started - back];
    }
    return NULL;
}
