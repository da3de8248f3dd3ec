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

// Counts the items whose `field` is at most `value`. That is also the index of the first item with a greater
// one.
#define vector_count_up_to(vector, field, value) \
    count_keys_up_to((vector)->items, (vector)->count, sizeof(*(vector)->items), \
                     offsetof(__typeof__(*(vector)->items), field), value)

// The next two search items that have a `start` and an `end`, are sorted, and do not overlap.
// This one gives the first item that ends after `address`, or NULL.
#define vector_range_from(vector, address) \
    ({ \
        size_t index_ = vector_count_up_to(vector, end, address); \
        index_ < (vector)->count ? &(vector)->items[index_] : NULL; \
    })

// This one gives the item that contains `address`, or NULL.
#define vector_range_at(vector, address) \
    ({ \
        __auto_type item_ = vector_range_from(vector, address); \
        item_ != NULL && item_->start <= (address) ? item_ : NULL; \
    })
