// Address ranges, and sorted lists of them.
#pragma once

#include "share/util/memory.h"
#include "share/util/search.h"

#include <stdbool.h>

struct range {
    uint64_t start, end; // the end is not included
    uint64_t value; // whatever the list's owner attaches to the range
    uint32_t rank; // of ranges with the same start, ranges_find() prefers the one with the highest rank
};

typedef VECTOR(struct range) range_list;

// Does nothing for an empty range.
void ranges_add(range_list *ranges, uint64_t start, uint64_t end);

// Frees a list whose values are the addresses of allocated strings.
void ranges_free_with_names(range_list *ranges);

void ranges_sort(range_list *ranges);

// Sorts the ranges, and joins those that overlap or touch.
void ranges_merge(range_list *ranges);

// Searches a sorted list whose ranges may nest. Returns the innermost one that has the address, or NULL.
const struct range *ranges_find(const range_list *ranges, uint64_t address);

// The list must be merged.
static inline bool ranges_contain(const range_list *ranges, uint64_t address)
{
    return vector_range_at(ranges, address) != NULL;
}

// Orders any structures that begin with a uint64_t start address, for vector_sort().
int compare_starts(const void *first, const void *second);
