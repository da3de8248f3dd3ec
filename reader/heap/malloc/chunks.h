// Walks a run of glibc's chunks, and tells those in use from those in its bins.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/malloc/arenas.h"

// A chunk is the previous one's size (or its last word, if that is in use), its own size, and the block.
enum { CHUNK_HEADER = 16, CHUNK_ALIGNMENT = 16, SMALLEST_CHUNK = 32, CHUNK_OVERHEAD = 8 };
enum { CHUNK_PREVIOUS_IN_USE = 1, CHUNK_IS_MAPPED = 2, CHUNK_NOT_MAIN = 4, CHUNK_FLAGS = 7 };

// Since glibc 2.32, a link in a fastbin or a thread's cache is mixed with its own address.
static inline uint64_t chunk_unmix(uint64_t word, uint64_t address)
{
    return word ^ address >> 12;
}

typedef VECTOR(struct heap_block) block_list;

// One run of chunks, or one mapped chunk.
struct segment {
    struct span span;
    uint32_t arena; // ID_NONE for a mapped chunk
    size_t first_block, block_count;
    uint64_t first_chunk, free_bytes;
};

enum run_end {
    RUN_AT_TOP, // the arena's last chunk, which is free, starts at span.end
    RUN_AT_FENCE, // the arena goes on elsewhere
    RUN_DAMAGED, // the chunk at span.end, or the next one's header, makes no sense
};

// Walks from segment->span.start, to `limit` at most. Appends the blocks, and fills in the segment.
enum run_end chunks_walk(struct space *space, const struct arena *arena, uint64_t limit,
                         struct segment *segment, block_list *blocks);
