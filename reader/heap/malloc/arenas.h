// Finds glibc's arenas, its struct malloc_state, by their shape alone.
#pragma once

#include "reader/heap/space.h"

enum { FASTBIN_COUNT = 10 };

// A thread's arena grows by heaps of this size and alignment.
enum { ARENA_HEAP_SIZE = 64 << 20 };

struct arena {
    struct span state; // the structure itself, whose pointers hold no block
    uint64_t top, next, system_bytes;
    uint64_t fastbins[FASTBIN_COUNT];
    bool is_main; // its memory comes from brk, or from mmap where that fails
};

typedef VECTOR(struct arena) arena_list;

// Each main arena is followed by its threads' arenas. False if the ring of these is broken.
bool arenas_find(struct space *space, arena_list *arenas);
