#include "reader/heap/holders/scripts/lua/luajit_allocator.h"

// A chunk starts with the size of the one before it, and its own size with two flags. Its block follows.
enum { SIZE_AT = 8, CHUNK_HEADER = 16, SMALLEST_CHUNK = 32, FOLLOWS_USED = 1, IS_USED = 2, FLAGS = 3 };
enum { FENCE = WORD_SIZE | FLAGS }; // stands for a size at the end of a segment or a mapping
enum { IS_MAPPED = 1, MAPPED_FOOTER = 32 };

// The allocator's own structure is the first block of its first segment. Newer versions add a word to it.
enum { TOP_AT = 32, SEGMENTS_AT = 840, ALLOCATOR_CHUNK = 872 };
enum { SEGMENT_SIZE_AT = 8, SEGMENT_NEXT_AT = 16 };

struct search {
    struct script_heap *script;
    range_list segments; // each one's value is its allocator
    range_list mapped;
};

static void add_allocator(struct search *search, uint64_t allocator)
{
    struct script_memory *memory = &search->script->memory;
    size_t before = search->segments.count;
    bool has_allocator = false;
    // `seen` is renewed at each power of two, which detects any cycle (Brent's algorithm).
    for (uint64_t record = allocator + SEGMENTS_AT, seen = 0, steps = 1; record && record != seen; steps++) {
        uint64_t start = script_word(memory, record), size = script_word(memory, record + SEGMENT_SIZE_AT);
        if (!size || size >= SPACE_END || (start | size) % SMALLEST_PAGE ||
            !space_region(memory->space, start))
            break;
        vector_push(&search->segments, (struct range){start, start + size, allocator});
        has_allocator |= allocator - start < size;
        seen = steps & (steps - 1) ? seen : record;
        record = script_word(memory, record + SEGMENT_NEXT_AT);
    }
    search->segments.count = has_allocator ? search->segments.count : before;
}

// Segments grow at both ends and the kernel joins mappings, so any page may be the start of something.
static void consider_page(struct search *search, uint64_t page, const uint64_t *words)
{
    struct script_memory *memory = &search->script->memory;
    uint64_t size = words[1] & ~(uint64_t)FLAGS;
    if (!(words[1] & IS_USED) || size >= SPACE_END)
        return;
    if (size == ALLOCATOR_CHUNK || size == ALLOCATOR_CHUNK + WORD_SIZE)
        add_allocator(search, page + CHUNK_HEADER);
    else if (words[0] == IS_MAPPED && !(words[1] & FOLLOWS_USED) &&
             (size + MAPPED_FOOTER) % SMALLEST_PAGE == 0 &&
             script_word(memory, page + size + SIZE_AT) == FENCE)
        ranges_add(&search->mapped, page, page + size + MAPPED_FOOTER);
}

static void search_pages(struct search *search, uint64_t start, uint64_t end)
{
    const struct piece *piece;
    for (uint64_t at = start; at < end && (piece = space_next_piece(search->script->memory.space, at, end));
         at = piece->end) {
        for (uint64_t page = piece->start; page < piece->end; page += SMALLEST_PAGE)
            consider_page(search, page, piece->words + (page - piece->start) / WORD_SIZE);
    }
}

// Returns the end of the part that makes sense. The chunks end with the top one, or else with a record of the
// segment and then a fence.
static uint64_t add_chunks(struct script_heap *script, const struct range *segment)
{
    struct script_memory *memory = &script->memory;
    uint64_t allocator = segment->value, top = script_word(memory, allocator + TOP_AT);
    for (uint64_t chunk = segment->start, size; chunk != top; chunk += size) {
        uint64_t head = script_word(memory, chunk + SIZE_AT);
        size = head & ~(uint64_t)FLAGS;
        if (head == FENCE)
            break;
        if (size < SMALLEST_CHUNK || size % WORD_SIZE || size > segment->end - chunk - CHUNK_HEADER) {
            script_damage(memory, "a chunk of its allocator has an impossible size");
            return chunk;
        }
        if (head & IS_USED && chunk + CHUNK_HEADER != allocator &&
            script_word(memory, chunk + size + SIZE_AT) != FENCE)
            script_add_block(&script->blocks, chunk + CHUNK_HEADER, size - WORD_SIZE);
    }
    return segment->end;
}

void luajit_add_blocks(struct script_heap *script, const struct heap *heap)
{
    struct search search = {script};
    AUTO_FREE range_list outside = script_memory_outside(heap, script->memory.space);
    vector_for_each(range, &outside)
        search_pages(&search, range->start, range->end);
    // Without a segment, a mapping of that shape is another dlmalloc's.
    for (size_t i = 0, has_segments = search.segments.count; has_segments && i < search.mapped.count; i++)
        vector_push(&search.segments, search.mapped.items[i]);
    ranges_sort(&search.segments);
    // Whatever starts inside another range is only the content of a block.
    uint64_t end = 0;
    vector_for_each(range, &search.segments) {
        if (range->start < end)
            continue;
        end = range->end;
        if (!range->value)
            script_add_block(&script->blocks, range->start + CHUNK_HEADER,
                             end - range->start - CHUNK_HEADER - MAPPED_FOOTER);
        ranges_add(&script->blocks.memory, range->start, range->value ? add_chunks(script, range) : end);
    }
    vector_deinit(&search.segments);
    vector_deinit(&search.mapped);
}
