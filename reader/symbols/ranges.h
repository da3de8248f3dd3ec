// A list of address ranges, to be sorted once and then searched.
#pragma once

#include "share/util/memory.h"

#include <stdint.h>

struct range {
    uint64_t start, end;
    uint64_t value;
    uint32_t rank; // among ranges with one start, the highest wins
};

typedef VECTOR(struct range) range_list;

// For a list whose values are the addresses of allocated names.
void ranges_free_with_names(range_list *ranges);

void ranges_sort(range_list *ranges);

// The range that contains the address and starts nearest to it, or NULL.
const struct range *ranges_find(const range_list *ranges, uint64_t address);
