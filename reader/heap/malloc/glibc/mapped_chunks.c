#include "reader/heap/malloc/glibc/mapped_chunks.h"

enum { MOST_FALSE = 64, USUALLY_ALLOWED = 65536 };

// These two are parts of struct malloc_par. The sizes follow the counts, with padding since glibc 2.35.
struct counts {
    uint32_t now, allowed, highest, is_tuned;
};

struct sizes {
    uint64_t now, highest, main_heap[2]; // the main heap's start is in the second word up to glibc 2.23
};

struct candidate {
    struct segment *segment;
    unsigned open_ends;
    bool is_false;
};

typedef VECTOR(struct candidate) candidate_list;

// Returns the size of the mapping whose chunk lies at `offset` and has `size_word`, or 0 if there can be
// none. Since glibc 2.43, the chunk leaves room for another header at the mapping's end.
static uint64_t mapping_size(const struct space *space, uint64_t offset, uint64_t size_word)
{
    uint64_t end = offset + size_word - CHUNK_IS_MAPPED, size = ROUND_UP(end, space->page_size);
    return size_word > SMALLEST_CHUNK && size_word < SPACE_END >> 8 &&
                   (size == end || size == end + CHUNK_HEADER)
               ? size
               : 0;
}

static bool has_inner_header(struct space *space, uint64_t start, uint64_t offset)
{
    return (space_word(space, start + offset) & ~(uint64_t)MAPPED_IN_HUGE_PAGES) == offset &&
           mapping_size(space, offset, space_word(space, start + offset + WORD_SIZE));
}

// memalign leaves the first header alone, and writes another before the aligned block. realloc updates only
// the second, and may move the mapping, after which the block is merely aligned to a page. Nothing but the
// byte that malloc fills new blocks with lies between the two. Returns the second's offset, or 0.
static uint64_t inner_header_offset(struct space *space, struct range room, uint64_t first_size)
{
    enum { MOST_LOST_ALIGNMENT = 2 << 20 };
    uint64_t size = MINIMUM(room.end - room.start, first_size), page_size = space->page_size;
    for (uint64_t alignment = SMALLEST_CHUNK; alignment < size; alignment *= 2) {
        uint64_t offset = ROUND_UP(room.start + SMALLEST_CHUNK, alignment) - CHUNK_HEADER - room.start;
        if (offset < size && has_inner_header(space, room.start, offset))
            return offset;
    }
    // Before glibc 2.43, the space before an aligned block is never smaller than a chunk.
    if (has_inner_header(space, room.start, SMALLEST_CHUNK + CHUNK_HEADER))
        return SMALLEST_CHUNK + CHUNK_HEADER;
    uint64_t filling = space_word(space, room.start + CHUNK_HEADER);
    for (uint64_t offset = page_size - CHUNK_HEADER; offset < MINIMUM(size, MOST_LOST_ALIGNMENT);
         offset += page_size) {
        if (space_word(space, room.start + offset) != filling)
            return has_inner_header(space, room.start, offset) ? offset : 0;
    }
    return 0;
}

bool mapped_chunk_read(struct space *space, uint64_t size_word, struct range *mapping,
                       struct heap_block *block)
{
    uint64_t size = mapping_size(space, 0, size_word);
    uint64_t offset = size ? inner_header_offset(space, *mapping, size) : 0;
    if (offset) {
        size_word = space_word(space, mapping->start + offset + WORD_SIZE);
        size = mapping_size(space, offset, size_word);
    }
    const struct region *last = space_region(space, mapping->start + size - 1);
    if (!size || size > mapping->end - mapping->start || !last || !region_is_private_anonymous(last))
        return false;
    uint64_t chunk_size = size_word - CHUNK_IS_MAPPED;
    mapping->end = mapping->start + size;
    // A pointer to the mapping's end is one to the next mapping. No request is so large that it ends there.
    bool fills_mapping = offset + chunk_size == size;
    *block = (struct heap_block){mapping->start + offset + CHUNK_HEADER,
                                 chunk_size - (fills_mapping ? CHUNK_HEADER : CHUNK_OVERHEAD), fills_mapping};
    return true;
}

// In glibc 2.43, each remapping adds a header's size too much to the count of bytes.
static bool may_count_too_much(const struct glibc_heap *heap)
{
    return !heap->arenas.items[0].has_fastbins;
}

static bool starts_main_heap(const struct glibc_heap *heap, uint64_t address)
{
    vector_for_each(segment, &heap->segments) {
        if (segment->range.start == address && segment->arena == 0)
            return true;
    }
    return false;
}

static bool are_plausible(const struct glibc_heap *heap, const struct counts *counts,
                          const struct sizes *sizes)
{
    uint64_t unit = may_count_too_much(heap) ? CHUNK_HEADER : heap->space->page_size;
    return counts->now <= counts->highest && counts->is_tuned <= 1 && sizes->now <= sizes->highest &&
           sizes->now % unit == 0 && sizes->highest % unit == 0 &&
           (counts->now ? sizes->now != 0 : !sizes->now || may_count_too_much(heap)) &&
           !counts->highest == !sizes->highest &&
           counts->highest <= sizes->highest / heap->space->page_size &&
           (counts->allowed == USUALLY_ALLOWED ||
            (counts->is_tuned &&
             (starts_main_heap(heap, sizes->main_heap[0]) || starts_main_heap(heap, sizes->main_heap[1]))));
}

// struct malloc_par lies near the main arena. With two copies of glibc in the process, no count can be used.
static bool read_counts(const struct glibc_heap *heap, struct snapshot_sum *sum)
{
    enum { NEAR = 4096 };
    unsigned main_arenas = 0;
    vector_for_each(arena, &heap->arenas)
        main_arenas += arena->is_main;
    uint64_t arena = heap->arenas.items[0].state.start;
    bool is_found = false;
    for (uint64_t at = arena - NEAR; at != arena + NEAR && main_arenas == 1; at += WORD_SIZE) {
        struct counts counts;
        struct sizes sizes;
        for (size_t padding = 0; padding <= sizeof(int); padding += sizeof(int)) {
            if (space_read(heap->space, at, &sizes, sizeof sizes) &&
                space_read(heap->space, at - padding - sizeof counts, &counts, sizeof counts) &&
                are_plausible(heap, &counts, &sizes)) {
                *sum = (struct snapshot_sum){counts.now, ROUND_DOWN(sizes.now, heap->space->page_size)};
                // Read one word early, the counts of a single chunk pass for those of a tuned malloc.
                if (counts.allowed == USUALLY_ALLOWED)
                    return true;
                is_found = true;
            }
        }
    }
    return is_found;
}

static uint64_t size_of(const struct candidate *candidate)
{
    return candidate->segment->range.end - candidate->segment->range.start;
}

// A real mapped chunk usually borders on another one or on the end of its region. The candidates are in order
// of address.
static void count_open_ends(candidate_list *candidates, const struct space *space)
{
    vector_for_each(candidate, candidates) {
        struct range range = candidate->segment->range;
        candidate->open_ends +=
            space_region(space, range.start) == space_region(space, range.start - 1) &&
            (candidate == candidates->items || candidate[-1].segment->range.end != range.start);
        candidate->open_ends +=
            space_region(space, range.end) == space_region(space, range.end - 1) &&
            (candidate == vector_last(candidates) || candidate[1].segment->range.start != range.end);
    }
}

static int compare_candidates(const void *first, const void *second)
{
    const struct candidate *a = first, *b = second;
    return a->open_ends != b->open_ends ? COMPARE(b->open_ends, a->open_ends)
                                        : COMPARE(a->segment, b->segment);
}

// Marks as false the first subset of the candidates whose count and size add up to the excess.
static bool choose_false(candidate_list *candidates, size_t from, struct snapshot_sum excess,
                         uint64_t *budget)
{
    for (size_t i = from; excess.blocks && i < candidates->count && *budget; i++) {
        uint64_t size = size_of(&candidates->items[i]);
        --*budget;
        if (size <= excess.bytes &&
            choose_false(candidates, i + 1, (struct snapshot_sum){excess.blocks - 1, excess.bytes - size},
                         budget))
            return candidates->items[i].is_false = true;
    }
    return !excess.blocks && !excess.bytes;
}

// Where only the count of chunks is exact, marks the most doubtful candidates as false.
static bool choose_most_doubtful(candidate_list *candidates, struct snapshot_sum excess)
{
    for (size_t i = 0; i < excess.blocks && i < candidates->count; i++) {
        candidates->items[i].is_false = true;
        excess.bytes -= size_of(&candidates->items[i]);
    }
    return (int64_t)excess.bytes <= 0;
}

// A candidate that is as doubtful as a dropped one may be the false one instead, so it becomes a root and is
// never called lost.
static void drop_false(struct glibc_heap *heap, const candidate_list *candidates)
{
    unsigned doubted = UINT32_MAX;
    size_t kept = 0;
    vector_for_each(candidate, candidates)
        doubted = candidate->is_false ? candidate->open_ends : doubted;
    vector_for_each(candidate, candidates) {
        heap->found.items[candidate->segment->first_block].is_root = candidate->open_ends >= doubted;
        candidate->segment->block_count = !candidate->is_false;
    }
    vector_for_each(segment, &heap->segments) {
        if (segment->arena != ID_NONE || segment->block_count)
            heap->segments.items[kept++] = *segment;
    }
    heap->segments.count = kept;
}

bool mapped_chunks_verify(struct glibc_heap *heap)
{
    AUTO_FREE candidate_list candidates = {0};
    struct snapshot_sum counted, excess;
    uint64_t budget = 1 << 22;
    heap->knows_mapped_count = read_counts(heap, &counted);
    if (!heap->knows_mapped_count)
        return true;
    excess = (struct snapshot_sum){-counted.blocks, -counted.bytes};
    vector_for_each(segment, &heap->segments) {
        if (segment->arena != ID_NONE)
            continue;
        vector_push(&candidates, (struct candidate){segment});
        excess.blocks++;
        excess.bytes += size_of(vector_last(&candidates));
    }
    count_open_ends(&candidates, heap->space);
    vector_sort(&candidates, compare_candidates);
    bool agrees = excess.blocks <= MOST_FALSE &&
                  (choose_false(&candidates, 0, excess, &budget) ||
                   (may_count_too_much(heap) && choose_most_doubtful(&candidates, excess)));
    if (agrees)
        drop_false(heap, &candidates);
    return agrees;
}
