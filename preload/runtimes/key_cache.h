// Caches the keys of script frames, which are costly hashes of their texts. Any thread may use it at any
// time, without a lock.
#pragma once

#include "preload/base/cache_entry.h"

enum { KEY_CACHE_SIZE = 4096 };

struct key_cache {
    struct cache_entry entries[KEY_CACHE_SIZE];
};

ALWAYS_INLINE struct cache_entry *key_cache_entry(struct key_cache *cache, uintptr_t address)
{
    return &cache->entries[(address >> 3 ^ address >> 15) % KEY_CACHE_SIZE];
}
