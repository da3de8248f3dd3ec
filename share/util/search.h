// Binary search in a VECTOR that is sorted by a uint64_t field.
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline size_t count_keys_up_to(const void *items, size_t count, size_t item_size, size_t key_at,
                                      uint64_t value)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (*(const uint64_t *)((const char *)items + middle * item_size + key_at) <= value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

// How many items have a `field` of at most `value`, and so the index of the first that has a greater.
#define vector_count_up_to(vector, field, value) \
    count_keys_up_to((vector)->items, (vector)->count, sizeof(*(vector)->items), \
                     offsetof(__typeof__(*(vector)->items), field), value)
