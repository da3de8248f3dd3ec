#include "share/util/ranges.h"

void ranges_add(range_list *ranges, uint64_t start, uint64_t end)
{
    if (start < end)
        vector_push(ranges, (struct range){start, end});
}

void ranges_free_with_names(range_list *ranges)
{
    vector_for_each(range, ranges)
        free((void *)(uintptr_t)range->value);
    vector_deinit(ranges);
}

int compare_starts(const void *first, const void *second)
{
    return COMPARE(*(const uint64_t *)first, *(const uint64_t *)second);
}

static int compare_ranges(const void *first, const void *second)
{
    const struct range *a = first, *b = second;
    if (a->start != b->start)
        return COMPARE(a->start, b->start);
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(b->value, a->value);
}

void ranges_sort(range_list *ranges)
{
    vector_sort(ranges, compare_ranges);
}

void ranges_merge(range_list *ranges)
{
    size_t kept = 0;
    ranges_sort(ranges);
    vector_for_each(range, ranges) {
        struct range *last = kept ? &ranges->items[kept - 1] : NULL;
        if (last && range->start <= last->end)
            last->end = MAXIMUM(last->end, range->end);
        else
            ranges->items[kept++] = *range;
    }
    ranges->count = kept;
}

const struct range *ranges_find(const range_list *ranges, uint64_t address)
{
    // Ranges nest only rarely, for example where assembly code has a label inside a function.
    enum { LOOK_BACK = 8 };
    size_t started = vector_count_up_to(ranges, start, address);
    for (size_t back = 1; back <= MINIMUM(started, LOOK_BACK); back++) {
        if (address < ranges->items[started - back].end)
            return &ranges->items[started - back];
    }
    return NULL;
}
