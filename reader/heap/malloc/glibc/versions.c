#include "reader/heap/malloc/glibc/versions.h"

#include "reader/arch/code.h"
#include "reader/heap/modules.h"

#include <stdio.h>

unsigned glibc_version(struct space *space, char name[ALLOCATOR_VERSION_SIZE])
{
    enum { MINORS = 1000 };
    struct byte_source memory = space_bytes(space);
    unsigned newest = 0;
    vector_for_each(region, &space->regions) {
        uint64_t function = module_symbol(space, region, "gnu_get_libc_version");
        char text[8] = "", *rest;
        if (!function || !space_read(space, code_returned_address(&memory, function), text, sizeof text - 1))
            continue;
        unsigned major = (unsigned)strtoul(text, &rest, 10) % MINORS;
        unsigned minor = *rest == '.' ? (unsigned)strtoul(rest + 1, NULL, 10) % MINORS : 0;
        if (major < 2 || (major - 2) * MINORS + minor <= newest)
            continue;
        newest = (major - 2) * MINORS + minor;
        snprintf(name, ALLOCATOR_VERSION_SIZE, "glibc %u.%u", major, minor);
    }
    return newest;
}

// Returns true if the bins hold as many bytes as the walk found free. Of very long lists, only the first
// chunks are checked.
static bool bins_agree(const struct free_lists *lists, const struct arena *arena, uint64_t free_bytes)
{
    enum { MOST_CHUNKS = 1 << 17 };
    struct space *space = lists->heap->space;
    uint64_t bytes = space_word(space, arena->top + WORD_SIZE) & ~(uint64_t)CHUNK_FLAGS, chunks = 0;
    for (uint64_t bin = 0; bin < BIN_COUNT; bin++) {
        uint64_t head = arena->first_bin + bin * 2 * WORD_SIZE - CHUNK_HEADER;
        for (uint64_t chunk = head; (chunk = space_word(space, chunk + CHUNK_HEADER)) != head; chunks++) {
            uint64_t size = space_word(space, chunk + WORD_SIZE) & ~(uint64_t)CHUNK_FLAGS;
            if (size < SMALLEST_CHUNK || block_index_find(&lists->index, chunk + CHUNK_HEADER) != ID_NONE)
                return false;
            bytes += size;
            if (chunks == MOST_CHUNKS)
                return bytes <= free_bytes;
        }
    }
    return bytes == free_bytes;
}

static void check_arenas(const struct free_lists *lists)
{
    struct glibc_heap *heap = lists->heap;
    AUTO_FREE uint64_t *sizes = must_calloc(heap->arenas.count, sizeof *sizes);
    AUTO_FREE uint64_t *free_bytes = must_calloc(heap->arenas.count, sizeof *free_bytes);
    vector_for_each(segment, &heap->segments) {
        if (segment->arena == ID_NONE)
            continue;
        sizes[segment->arena] += segment->range.end - segment->range.start;
        free_bytes[segment->arena] += segment->free_bytes;
    }
    for (size_t i = 0; i < heap->arenas.count; i++) {
        const struct arena *arena = &heap->arenas.items[i];
        // An arena starts with its lock. While that is held, the figures need not agree.
        if ((uint32_t)space_word(heap->space, arena->state.start) || (!arena->system_bytes && !sizes[i]))
            continue;
        if (!arena->is_main && sizes[i] != arena->system_bytes)
            heap_note_damage(heap->result, arena->state.start, "an arena's heaps do not add up to its size");
        if (!bins_agree(lists, arena, free_bytes[i]))
            heap_note_damage(heap->result, arena->state.start, "an arena's bins do not hold its free chunks");
    }
}

// glibc marks each cached block with a random key, which it keeps among its variables.
static void list_possible_keys(const struct glibc_heap *heap, struct id_map *keys)
{
    enum { DATA_SIZE = 1 << 20, FEWEST_BITS = 16, MOST_BITS = 48 };
    uint64_t start = heap->arenas.items[0].state.end,
             end = MINIMUM(module_end(heap->space, start), start + DATA_SIZE);
    const struct piece *piece;
    for (uint64_t at = start; (piece = space_next_piece(heap->space, at, end)); at = piece->end) {
        for (size_t i = 0; i < (piece->end - piece->start) / WORD_SIZE; i++) {
            int bits = __builtin_popcountll(piece->words[i]);
            if (piece->words[i] >= SPACE_END >> 8 && bits >= FEWEST_BITS && bits <= MOST_BITS)
                id_map_add(keys, piece->words[i]);
        }
    }
}

// Looks for a block that is linked and marked as a cached one is, but is in no cache that was found.
static void check_cached_blocks(const struct free_lists *lists)
{
    AUTO(id_map) keys = {0};
    const struct piece *piece = NULL;
    list_possible_keys(lists->heap, &keys);
    for (uint32_t id = 0; id < lists->index.count; id++) {
        uint64_t start = lists->index.blocks[id].start;
        if ((!piece || start >= piece->end) &&
            !(piece = space_next_piece(lists->heap->space, start, SPACE_END)))
            return;
        if (start < piece->start || lists->listings[id])
            continue;
        const uint64_t *words = piece->words + (start - piece->start) / WORD_SIZE;
        uint64_t next = chunk_unmix(words[0], start);
        if (id_map_find(&keys, words[1]) != ID_NONE &&
            (!next || block_index_find(&lists->index, next) != ID_NONE))
            heap_note_damage(lists->heap->result, start, "a freed block is in no thread's cache");
    }
}

void versions_check_walk(const struct free_lists *lists)
{
    struct glibc_heap *heap = lists->heap;
    if (!heap->knows_mapped_count)
        heap_note_damage(heap->result, 0,
                         "its count of the chunks with mappings of their own cannot be found");
    if (heap->has_unknown_cache)
        heap_note_damage(heap->result, 0, "a thread's cache has an unknown layout");
    check_arenas(lists);
    check_cached_blocks(lists);
}
