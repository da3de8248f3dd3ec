// glibc's whole heap: the blocks in use in every arena and mapping, and what each arena holds.
// It knows glibc's structures from 2.17 on, and needs no symbols.
#pragma once

#include "reader/heap/malloc/chunks.h"
#include "share/protocol/snapshot.h"

enum { SIZE_CLASSES = 65 };

struct arena_use {
    uint64_t system_bytes; // taken from the kernel
    uint64_t used_blocks, used_bytes;
    uint64_t free_bytes; // in its bins and its top
    uint64_t cached_bytes; // freed, but kept by a thread
    uint64_t resident_bytes; // of a live space
};

struct heap {
    arena_list arenas; // empty where there is no such heap
    VECTOR(struct arena_use) uses; // one for each arena, and a last for the mapped chunks
    VECTOR(struct segment) segments; // by address
    struct heap_block *blocks; // in use, by address
    size_t block_count, capacity;
    struct snapshot_sum free_by_class[SIZE_CLASSES]; // chunks, the cached ones too
    span_list accounted; // memory in which only the blocks hold pointers
    // The first thing that made no sense, or empty. Blocks may then be missing, or be free after all.
    struct error damage;
    uint64_t damage_at;
};

void heap_init(struct heap *heap, struct space *space);
void heap_deinit(struct heap *heap);

// For the parts of the walk.
void heap_note_damage(struct heap *heap, uint64_t address, const char *what);
