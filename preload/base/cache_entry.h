// An entry of a cache that all threads read and write without a lock.
#pragma once

#include "share/util/compiler.h"

#include <stdatomic.h>
#include <stdint.h>

struct cache_entry {
    // `check` is the key ^ the value, so that halves from two racing writers match no key.
    _Atomic uint64_t check, value;
};

// Returns the key for which `*value` was stored.
ALWAYS_INLINE uint64_t cache_entry_load(struct cache_entry *entry, uint64_t *value)
{
    *value = atomic_load_explicit(&entry->value, memory_order_relaxed);
    return atomic_load_explicit(&entry->check, memory_order_relaxed) ^ *value;
}

// Returns 0 unless the entry holds this key.
ALWAYS_INLINE uint64_t cache_entry_find(struct cache_entry *entry, uint64_t key)
{
    uint64_t value;
    return cache_entry_load(entry, &value) == key ? value : 0;
}

// Returns `value`. It is stored with release ordering, for a reader that needs what was written before it.
static inline uint64_t cache_entry_store(struct cache_entry *entry, uint64_t key, uint64_t value)
{
    atomic_store_explicit(&entry->check, key ^ value, memory_order_relaxed);
    atomic_store_explicit(&entry->value, value, memory_order_release);
    return value;
}
