// Walks a run of glibc's chunks, and tells those in use from those in its bins.
#pragma once

#include "reader/heap/block_index.h"
#include "reader/heap/malloc/glibc/arenas.h"

// A chunk starts with the previous chunk's size (or that chunk's last word, while it is in use), and then has
// its own size and the block.
enum { CHUNK_HEADER = 16, CHUNK_ALIGNMENT = 16, SMALLEST_CHUNK = 32, CHUNK_OVERHEAD = 8 };
enum { CHUNK_PREVIOUS_IN_USE = 1, CHUNK_IS_MAPPED = 2, CHUNK_NOT_MAIN = 4, CHUNK_FLAGS = 7 };

// Undoes safe-linking: since glibc 2.32, a link in a fastbin or a thread's cache is XORed with its own
// address.
static inline uint64_t chunk_unmix(uint64_t word, uint64_t address)
{
    return word ^ address >> 12;
}

// A segment is one run of chunks, or one mapped chunk.
struct segment {
    struct range range;
    uint32_t arena; // ID_NONE for a mapped chunk
    size_t first_block, block_count;
    uint64_t first_chunk, free_bytes;
};

enum run_end {
    RUN_AT_TOP, // the arena's last chunk, which is free, starts at range.end
    RUN_AT_FENCE, // the run ends with fenceposts, and the arena goes on elsewhere
    RUN_DAMAGED, // the header of the chunk at range.end, or of the next one, is invalid
};

// Walks from segment->range.start, to `limit` at most. Appends the blocks, and fills in the segment.
enum run_end chunks_walk(struct space *space, const struct arena *arena, uint64_t limit,
                         struct segment *segment, block_list *blocks);
