// Reads the program's memory, and asks the kernel which pages of it can be read. Safe anywhere.
#pragma once

#include "preload/base/system.h"

enum page_state { PAGE_UNREADABLE, PAGE_READABLE, PAGE_UNKNOWN };

// Pages that were found readable, which need no second system call. It starts zeroed.
struct page_cache {
    uintptr_t pages[8];
};

// These cost a system call for each page that is not in `cache`, which may be NULL. Unlike mincore, they
// respect PROT_NONE.
enum page_state page_probe(uintptr_t address);
enum page_state range_probe(struct page_cache *cache, uintptr_t address, size_t size);

// If the kernel cannot be asked, the range counts as unreadable, and the reader is told.
bool range_is_readable_cached(struct page_cache *cache, uintptr_t address, size_t size);

static inline bool range_is_readable(uintptr_t address, size_t size)
{
    return range_is_readable_cached(NULL, address, size);
}

static inline bool page_is_readable(uintptr_t address)
{
    return range_is_readable(address, 1);
}

ALWAYS_INLINE uintptr_t word_at(uintptr_t address)
{
    return *(const uintptr_t *)address;
}

ALWAYS_INLINE uint32_t u32_at(uintptr_t address)
{
    return *(const uint32_t *)address;
}

ALWAYS_INLINE uint8_t byte_at(uintptr_t address)
{
    return *(const uint8_t *)address;
}
