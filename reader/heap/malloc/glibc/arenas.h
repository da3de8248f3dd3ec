// Finds glibc's arenas (struct malloc_state) by their layout alone, without symbols.
#pragma once

#include "reader/heap/space.h"

enum { FASTBIN_COUNT = 10, BIN_COUNT = 127 };

// A thread's arena grows by heaps of this size and alignment. From glibc 2.35 to 2.42, the tunable hugetlb
// makes that four huge pages instead.
enum { ARENA_HEAP_SIZE = 64 << 20 };

struct arena {
    struct range state; // the structure itself, whose pointers hold no block
    uint64_t top, next, system_bytes;
    uint64_t fastbins[FASTBIN_COUNT];
    bool is_main; // its memory comes from brk, or from mmap where that fails
    bool has_fastbins;
    uint64_t first_bin; // the address of its two links, which those of the other bins follow
};

typedef VECTOR(struct arena) arena_list;

// Lists each main arena, followed by its threads' arenas. Returns false if their circular list is broken.
bool arenas_find(struct space *space, arena_list *arenas);
