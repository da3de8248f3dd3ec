// Gives each distinct string a small id. Id 0 is the empty string.
#pragma once

#include "share/util/id_map.h"

struct string_pool {
    VECTOR(char *) strings;
    struct id_map ids;
};

void string_pool_init(struct string_pool *pool);
void string_pool_deinit(struct string_pool *pool);

// The text ends after `limit` bytes or at a NUL.
uint32_t string_pool_add(struct string_pool *pool, const char *text, size_t limit);
// The text must have this length, which is not 0. Returns ID_NONE if it has not been added.
uint32_t string_pool_find(const struct string_pool *pool, const char *text, size_t length);

static inline const char *string_pool_get(const struct string_pool *pool, uint32_t id)
{
    return pool->strings.items[id];
}
