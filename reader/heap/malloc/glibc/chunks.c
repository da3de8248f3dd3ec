#include "reader/heap/malloc/glibc/chunks.h"

struct header {
    uint64_t previous_size, size, flags;
};

struct walk {
    struct space *space;
    uint64_t limit;
    struct piece piece;
    unsigned headers_read;
};

// The first few headers are read through the cache and not as a whole piece, because most trial walks end
// there.
static struct header read_header(struct walk *walk, uint64_t chunk)
{
    enum { TRIAL_HEADERS = 4 };
    uint64_t words[2] = {0};
    if (unlikely(chunk >= walk->piece.end) && walk->headers_read++ >= TRIAL_HEADERS) {
        const struct piece *piece = space_next_piece(walk->space, chunk, walk->limit);
        walk->piece = piece ? *piece : (struct piece){walk->limit, walk->limit};
    }
    if (likely(chunk >= walk->piece.start && chunk < walk->piece.end))
        memcpy(words, walk->piece.words + (chunk - walk->piece.start) / WORD_SIZE, sizeof words);
    else if (!walk->piece.end)
        space_read(walk->space, chunk, words, sizeof words);
    return (struct header){words[0], words[1] & ~(uint64_t)CHUNK_FLAGS, words[1] & CHUNK_FLAGS};
}

// Returns the end of the fenceposts at `chunk`, or 0 if there are none. A main arena's run ends with two or
// three chunks that are too small to be real. A thread arena's ends with one small chunk and a header of size
// 0.
static uint64_t fence_end(struct walk *walk, const struct arena *arena, uint64_t chunk, uint64_t size)
{
    if (!arena->is_main) {
        bool fits = size <= SMALLEST_CHUNK && chunk + size + CHUNK_HEADER == walk->limit;
        return fits && read_header(walk, chunk + size).size == 0 ? walk->limit : 0;
    }
    uint64_t end = chunk;
    while (size == CHUNK_HEADER && end - chunk < 3 * (uint64_t)CHUNK_HEADER) {
        end += CHUNK_HEADER;
        size = end < walk->limit ? read_header(walk, end).size : 0;
    }
    return end - chunk >= SMALLEST_CHUNK ? end : 0;
}

enum run_end chunks_walk(struct space *space, const struct arena *arena, uint64_t limit,
                         struct segment *segment, block_list *blocks)
{
    struct walk walk = {space, limit};
    uint64_t chunk = segment->range.start, fence = 0;
    struct header header = read_header(&walk, chunk);
    segment->first_block = blocks->count;
    segment->first_chunk = chunk;
    segment->free_bytes = 0;
    while (chunk != arena->top) {
        uint64_t size = header.size, next = chunk + size;
        if (size <= SMALLEST_CHUNK && (fence = fence_end(&walk, arena, chunk, size)))
            break;
        if (size < SMALLEST_CHUNK || size % CHUNK_ALIGNMENT || header.flags & CHUNK_IS_MAPPED ||
            size >= SPACE_END >> 8 || next + CHUNK_HEADER > limit ||
            (chunk < arena->top && next > arena->top))
            break;
        // The top chunk may lack its header at this moment. It never follows a free chunk.
        struct header following = {.flags = CHUNK_PREVIOUS_IN_USE};
        if (next != arena->top)
            following = read_header(&walk, next);
        if (following.flags & CHUNK_PREVIOUS_IN_USE) {
            if (arena->is_main && header.flags & CHUNK_NOT_MAIN)
                break;
            vector_push(blocks, (struct heap_block){chunk + CHUNK_HEADER, size - CHUNK_OVERHEAD});
        } else if (following.previous_size == size) {
            segment->free_bytes += size;
        } else {
            break;
        }
        chunk = next;
        header = following;
    }
    enum run_end end = fence ? RUN_AT_FENCE : chunk == arena->top ? RUN_AT_TOP : RUN_DAMAGED;
    // Only the damaged header says that the last block is in use, so that block is dropped. In a running
    // program the header has merely changed.
    if (end == RUN_DAMAGED && !space->is_running && blocks->count > segment->first_block &&
        vector_last(blocks)->start + vector_last(blocks)->size - CHUNK_OVERHEAD == chunk)
        chunk = blocks->items[--blocks->count].start - CHUNK_HEADER;
    segment->range.end = fence ? fence : chunk;
    segment->block_count = blocks->count - segment->first_block;
    return end;
}
