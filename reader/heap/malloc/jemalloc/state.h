// The state that the steps of a walk over one jemalloc's heap share.
#pragma once

#include "reader/heap/heap.h"
#include "reader/heap/malloc/jemalloc/base.h"

enum { MOST_SLAB_BLOCKS = 512, BITMAP_WORDS = MOST_SLAB_BLOCKS / 64 };
enum { BITMAP_OFFSET = 64, DESCRIPTOR_SIZE = BITMAP_OFFSET + BITMAP_WORDS * WORD_SIZE };

// What differs between versions and builds.
struct jemalloc_layout {
    bool is_before_5_3;
    unsigned quantum; // the distance between the smallest size classes
};

enum extent_use {
    EXTENT_SLAB, // small blocks of one size
    EXTENT_LARGE, // one block
    EXTENT_FREE,
    EXTENT_RETAINED, // only addresses: the pages have been given back, or were never used
    EXTENT_UNKNOWN, // in mid-change, or corrupt; its memory counts as a root
};

struct extent {
    uint64_t start, end;
    uint64_t descriptor, entry; // the descriptor's address, and the radix tree's entry for the first page
    struct extent_header header;
    uint64_t free_bits[BITMAP_WORDS]; // of a slab's blocks

    enum extent_use use;
    uint32_t arena;
    bool is_guarded; // by a protected page after it, and perhaps one before
    uint64_t block_size;
    size_t first_block, block_count; // among the heap's, which at first include the cached ones
};

// A word in the registers or the innermost frames of a thread that may be inside jemalloc.
struct busy_word {
    uint64_t value;
    uint64_t depth; // in bytes above the stack pointer; 0 for a register
};

struct jemalloc_heap {
    struct heap *result;
    struct space *space;
    const struct jemalloc_base *base; // of all copies of jemalloc in the space
    bool is_one_of_several;
    VECTOR(struct busy_word) busy_words; // by value
    struct jemalloc_layout layout;
    VECTOR(struct extent) extents; // by address
};
