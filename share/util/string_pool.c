#include "share/util/string_pool.h"

#include "share/util/hash.h"

#include <string.h>

void string_pool_init(struct string_pool *pool)
{
    *pool = (struct string_pool){0};
    vector_push(&pool->strings, must_strdup(""));
}

void string_pool_deinit(struct string_pool *pool)
{
    vector_for_each(string, &pool->strings)
        free(*string);
    vector_deinit(&pool->strings);
    id_map_deinit(&pool->ids);
}

uint32_t string_pool_add(struct string_pool *pool, const char *text, size_t limit)
{
    size_t length = limit ? strnlen(text, limit) : 0;
    if (length == 0)
        return 0;
    // When hashes collide, a string takes the next free key.
    for (uint64_t key = hash_bytes(0, text, length);; key++) {
        uint32_t id = id_map_intern(&pool->ids, key, (uint32_t)pool->strings.count);
        if (id == pool->strings.count)
            vector_push(&pool->strings, must_strndup(text, length));
        if (strncmp(pool->strings.items[id], text, length) == 0 && !pool->strings.items[id][length])
            return id;
    }
}

uint32_t string_pool_find(const struct string_pool *pool, const char *text, size_t length)
{
    for (uint64_t key = hash_bytes(0, text, length);; key++) {
        uint32_t id = id_map_find(&pool->ids, key);
        if (id == ID_NONE ||
            (strncmp(pool->strings.items[id], text, length) == 0 && !pool->strings.items[id][length]))
            return id;
    }
}
