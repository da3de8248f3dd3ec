// Remembers the keys of script frames, which are costly hashes of their texts. Any thread may use it at
// any time, without a lock.
#pragma once

#include "share/util/compiler.h"

#include <stdatomic.h>
#include <stdint.h>

enum { KEY_CACHE_SIZE = 4096 };

struct cached_key {
    // The identity ^ the key, so that halves from two racing writers match no identity.
    _Atomic uint64_t check, key;
};

struct key_cache {
    struct cached_key entries[KEY_CACHE_SIZE];
};

ALWAYS_INLINE struct cached_key *key_cache_entry(struct key_cache *cache, uintptr_t address)
{
    return &cache->entries[(address >> 3 ^ address >> 15) % KEY_CACHE_SIZE];
}

// 0 unless it was stored for this identity.
ALWAYS_INLINE uint64_t cached_key_get(struct cached_key *entry, uint64_t identity)
{
    uint64_t key = atomic_load_explicit(&entry->key, memory_order_relaxed);
    return (atomic_load_explicit(&entry->check, memory_order_relaxed) ^ key) == identity ? key : 0;
}

static inline uint64_t cached_key_set(struct cached_key *entry, uint64_t identity, uint64_t key)
{
    atomic_store_explicit(&entry->key, key, memory_order_relaxed);
    atomic_store_explicit(&entry->check, identity ^ key, memory_order_relaxed);
    return key;
}
