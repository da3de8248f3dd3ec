// jemalloc's base: the mappings in which it keeps its own structures, and which it never reuses for blocks.
#pragma once

#include "reader/heap/space.h"

enum { JEMALLOC_PAGE = 4 << 10, JEMALLOC_HUGE_PAGE = 2 << 20, DESCRIPTOR_ALIGNMENT = 64 };

// An extent is a run of pages. Its descriptor lies in the base, and starts with these words.
struct extent_header {
    uint64_t bits, address, size; // the low bits of the size are a serial number
};

struct jemalloc_base {
    range_list mappings; // sorted; each ends where its unused part starts
    // The words that give an extent's address, also in descriptors that are no longer in use. Such an address
    // is often a block's too, but does not hold it.
    range_list extent_addresses;
    range_list oldest_addresses; // the same for the copies that jemalloc 5.3 keeps; not so in earlier ones
    VECTOR(uint64_t) pointers; // all other words that point to writable memory outside the base
};

void jemalloc_base_init(struct jemalloc_base *base, struct space *space);
void jemalloc_base_deinit(struct jemalloc_base *base);

bool jemalloc_base_contains(const struct jemalloc_base *base, uint64_t address, uint64_t size);
