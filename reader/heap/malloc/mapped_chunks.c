#include "reader/heap/malloc/mapped_chunks.h"

enum { PAGE = MACHINE_PAGE_SIZE, MOST_FALSE = 64 };

// Of struct malloc_par. The sizes follow the counts, after padding since glibc 2.35.
struct counts {
    uint32_t now, allowed, highest, is_tuned;
};

struct sizes {
    uint64_t now, highest, main_heap[2]; // the second up to 2.23
};

struct suspect {
    struct segment *segment;
    unsigned loose_ends;
    bool is_false;
};

typedef VECTOR(struct suspect) suspect_list;

static bool starts_main_heap(const struct heap *heap, uint64_t address)
{
    vector_for_each(segment, &heap->segments) {
        if (segment->span.start == address && segment->arena == 0)
            return true;
    }
    return false;
}

static bool are_plausible(const struct heap *heap, const struct counts *counts, const struct sizes *sizes)
{
    enum { USUALLY_ALLOWED = 65536 };
    return counts->now <= counts->highest && counts->is_tuned <= 1 && sizes->now <= sizes->highest &&
           sizes->now % PAGE == 0 && sizes->highest % PAGE == 0 && !counts->now == !sizes->now &&
           !counts->highest == !sizes->highest &&
           (counts->allowed == USUALLY_ALLOWED ||
            (counts->is_tuned &&
             (starts_main_heap(heap, sizes->main_heap[0]) || starts_main_heap(heap, sizes->main_heap[1]))));
}

// They lie in the same data as the main arena. A second copy of glibc would have its own.
static bool read_counts(const struct heap *heap, struct space *space, struct snapshot_sum *sum)
{
    enum { NEAR = 4096 };
    unsigned main_arenas = 0;
    vector_for_each(arena, &heap->arenas)
        main_arenas += arena->is_main;
    uint64_t arena = heap->arenas.items[0].state.start;
    for (uint64_t at = arena - NEAR; at != arena + NEAR && main_arenas == 1; at += WORD_SIZE) {
        struct counts counts;
        struct sizes sizes;
        for (size_t padding = 0; padding <= sizeof(int); padding += sizeof(int)) {
            if (space_read(space, at, &sizes, sizeof sizes) &&
                space_read(space, at - padding - sizeof counts, &counts, sizeof counts) &&
                are_plausible(heap, &counts, &sizes)) {
                *sum = (struct snapshot_sum){counts.now, sizes.now};
                return true;
            }
        }
    }
    return false;
}

static uint64_t size_of(const struct suspect *suspect)
{
    return suspect->segment->span.end - suspect->segment->span.start;
}

// A real one mostly borders on another, or on the end of its region. They were found in order of address.
static void count_loose_ends(suspect_list *suspects, const struct space *space)
{
    vector_for_each(suspect, suspects) {
        struct span span = suspect->segment->span;
        suspect->loose_ends += space_region(space, span.start) == space_region(space, span.start - 1) &&
                               (suspect == suspects->items || suspect[-1].segment->span.end != span.start);
        suspect->loose_ends +=
            space_region(space, span.end) == space_region(space, span.end - 1) &&
            (suspect == vector_last(suspects) || suspect[1].segment->span.start != span.end);
    }
}

static int compare_suspects(const void *first, const void *second)
{
    const struct suspect *a = first, *b = second;
    return a->loose_ends != b->loose_ends ? COMPARE(b->loose_ends, a->loose_ends)
                                          : COMPARE(a->segment, b->segment);
}

// Marks the earliest choice that makes up the excess.
static bool choose_false(suspect_list *suspects, size_t from, struct snapshot_sum excess, uint64_t *budget)
{
    for (size_t i = from; excess.blocks && i < suspects->count && *budget; i++) {
        uint64_t size = size_of(&suspects->items[i]);
        --*budget;
        if (size <= excess.bytes &&
            choose_false(suspects, i + 1, (struct snapshot_sum){excess.blocks - 1, excess.bytes - size},
                         budget))
            return suspects->items[i].is_false = true;
    }
    return !excess.blocks && !excess.bytes;
}

// One that is as suspect as a false one may be false in its place, so it is never called lost.
static void drop_false(struct heap *heap, const suspect_list *suspects, block_list *blocks)
{
    unsigned doubted = UINT32_MAX;
    size_t kept = 0;
    vector_for_each(suspect, suspects)
        doubted = suspect->is_false ? suspect->loose_ends : doubted;
    vector_for_each(suspect, suspects) {
        blocks->items[suspect->segment->first_block].is_root = suspect->loose_ends >= doubted;
        suspect->segment->block_count = !suspect->is_false;
    }
    vector_for_each(segment, &heap->segments) {
        if (segment->arena != ID_NONE || segment->block_count)
            heap->segments.items[kept++] = *segment;
    }
    heap->segments.count = kept;
}

bool mapped_chunks_verify(struct heap *heap, struct space *space, block_list *blocks)
{
    suspect_list suspects = {0};
    struct snapshot_sum counted, excess;
    uint64_t budget = 1 << 22;
    if (!read_counts(heap, space, &counted))
        return true;
    excess = (struct snapshot_sum){-counted.blocks, -counted.bytes};
    vector_for_each(segment, &heap->segments) {
        if (segment->arena != ID_NONE)
            continue;
        vector_push(&suspects, (struct suspect){segment});
        excess.blocks++;
        excess.bytes += size_of(vector_last(&suspects));
    }
    count_loose_ends(&suspects, space);
    vector_sort(&suspects, compare_suspects);
    bool agrees = excess.blocks <= MOST_FALSE && choose_false(&suspects, 0, excess, &budget);
    if (agrees)
        drop_false(heap, &suspects, blocks);
    vector_deinit(&suspects);
    return agrees;
}
