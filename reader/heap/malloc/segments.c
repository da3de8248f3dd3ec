#include "reader/heap/malloc/segments.h"

#include "reader/heap/malloc/mapped_chunks.h"

enum { LARGEST_HEAP_INFO = 64, PAGE = MACHINE_PAGE_SIZE };

// What each heap of a thread's arena starts with.
struct heap_info {
    uint64_t arena, previous, size;
};

struct search {
    struct heap *heap;
    struct space *space;
    block_list *blocks;
    uint64_t *found_bytes; // for each arena
    struct id_map seen_heaps;
    uint64_t trial_budget; // in blocks, so that no file can make trial walks take quadratic time
};

static const char broken_header[] = "a chunk's header is overwritten";

// Where the writable memory at `address` ends.
static uint64_t writable_end(const struct space *space, uint64_t address)
{
    const struct region *region = space_region(space, address);
    for (; region && region <= vector_last(&space->regions); region++) {
        if (region->start > address || !region_is_anonymous_data(region) || !region->stored_size)
            break;
        address = region->start + region->stored_size;
    }
    return address;
}

// A thread may have been stopped after it moved the top, and before it wrote the header there.
static uint64_t top_end(struct space *space, const struct arena *arena)
{
    uint64_t size = space_word(space, arena->top + WORD_SIZE),
             end = arena->top + (size & ~(uint64_t)CHUNK_FLAGS);
    bool is_sound = size >= SMALLEST_CHUNK && size <= arena->system_bytes + CHUNK_FLAGS && end % PAGE == 0;
    return is_sound ? end : writable_end(space, arena->top);
}

// `whole` is what the run may cover, with `skipped` bytes before its first chunk. A trial leaves no
// trace unless it finds a sound run. Returns how the run ended, and moves whole->start past it.
static enum run_end walk_run(struct search *search, uint32_t index, struct span *whole, uint64_t skipped,
                             bool is_trial)
{
    const struct arena *arena = &search->heap->arenas.items[index];
    struct segment segment = {{ROUND_UP(whole->start + skipped, CHUNK_ALIGNMENT)}, index};
    enum run_end end = chunks_walk(search->space, arena, whole->end, &segment, search->blocks);
    if (end == RUN_DAMAGED && is_trial) {
        search->trial_budget -= MINIMUM(search->trial_budget, segment.block_count);
        search->blocks->count = segment.first_block;
        return end;
    }
    if (end == RUN_DAMAGED)
        heap_note_damage(search->heap, segment.span.end, broken_header);
    if (end == RUN_AT_TOP) {
        segment.span.end = MAXIMUM(arena->is_main ? top_end(search->space, arena) : whole->end, arena->top);
        segment.free_bytes += segment.span.end - arena->top;
    }
    segment.span.start = whole->start;
    search->found_bytes[index] += segment.span.end - segment.span.start;
    whole->start = segment.span.end;
    vector_push(&search->heap->segments, segment);
    return end;
}

static void walk_threads_arena(struct search *search, uint32_t index)
{
    const struct arena *arena = &search->heap->arenas.items[index];
    uint64_t first = ROUND_DOWN(arena->state.start, ARENA_HEAP_SIZE), info_size = arena->state.start - first;
    struct heap_info info;
    for (uint64_t at = ROUND_DOWN(arena->top, ARENA_HEAP_SIZE);; at = info.previous) {
        uint32_t fresh = (uint32_t)search->seen_heaps.count;
        if (info_size > LARGEST_HEAP_INFO || at % ARENA_HEAP_SIZE ||
            !space_read(search->space, at, &info, sizeof info) || info.arena != arena->state.start ||
            info.size > ARENA_HEAP_SIZE || info.size < PAGE || info.size % PAGE ||
            id_map_intern(&search->seen_heaps, at, fresh) != fresh) {
            heap_note_damage(search->heap, at, "the list of a thread's heaps is broken");
            return;
        }
        walk_run(search, index, &(struct span){at, at + info.size},
                 at == first ? arena->state.end - first : info_size, false);
        if (at == first)
            return;
    }
}

static bool may_start_run(uint64_t size_word)
{
    return size_word % CHUNK_ALIGNMENT == CHUNK_PREVIOUS_IN_USE && size_word > SMALLEST_CHUNK;
}

// After a fence lies what the program took by sbrk itself, and then the next run.
static enum run_end walk_after_gap(struct search *search, uint32_t index, struct span *rest)
{
    for (uint64_t at = rest->start; at < rest->end && search->trial_budget; at += CHUNK_ALIGNMENT) {
        struct span trial = {at, rest->end};
        if (!may_start_run(space_word(search->space, at + WORD_SIZE)))
            continue;
        enum run_end end = walk_run(search, index, &trial, 0, true);
        if (end != RUN_DAMAGED) {
            // glibc counts the gap as its own.
            search->found_bytes[index] += at - rest->start;
            rest->start = trial.start;
            return end;
        }
    }
    return RUN_DAMAGED;
}

static void walk_main_arena(struct search *search, uint32_t index)
{
    enum { NOT_CONTIGUOUS = 2 };
    const struct arena *arena = &search->heap->arenas.items[index];
    // The flags follow the lock. Runs that come from mmap are found among the mappings.
    if (!arena->system_bytes || space_word(search->space, arena->state.start) >> 32 & NOT_CONTIGUOUS)
        return;
    uint64_t end = arena->top < SPACE_END ? top_end(search->space, arena) : 0;
    struct span rest = {end - MINIMUM(arena->system_bytes, end), end};
    if (rest.start > arena->top || writable_end(search->space, rest.start) <= arena->top) {
        heap_note_damage(search->heap, arena->top, "the main heap is not where its arena says");
        return;
    }
    rest.end = MINIMUM(rest.end, writable_end(search->space, rest.start));
    enum run_end how = walk_run(search, index, &rest, 0, false);
    while (how == RUN_AT_FENCE)
        how = walk_after_gap(search, index, &rest);
}

// memalign leaves the first header alone, and writes another before the aligned block.
static uint64_t mapped_block_start(struct space *space, struct span mapping)
{
    for (uint64_t alignment = SMALLEST_CHUNK; alignment < mapping.end - mapping.start; alignment *= 2) {
        uint64_t block = ROUND_UP(mapping.start + CHUNK_HEADER + SMALLEST_CHUNK, alignment);
        uint64_t chunk = block - CHUNK_HEADER;
        if (block < mapping.end && space_word(space, chunk) == chunk - mapping.start &&
            space_word(space, chunk + WORD_SIZE) == ((mapping.end - chunk) | CHUNK_IS_MAPPED))
            return block;
    }
    return mapping.start + CHUNK_HEADER;
}

// Returns where what it found at this page ends, or the page itself.
static uint64_t claim_page(struct search *search, uint64_t page, uint64_t size_word, uint64_t limit)
{
    struct heap *heap = search->heap;
    struct span rest = {page, MINIMUM(limit, writable_end(search->space, page))};
    uint64_t size = size_word - CHUNK_IS_MAPPED;
    if (size % PAGE == 0 && size && size <= rest.end - page && size < SPACE_END >> 8) {
        struct segment segment = {{page, page + size}, ID_NONE, search->blocks->count, 1};
        uint64_t block = mapped_block_start(search->space, segment.span);
        vector_push(search->blocks, (struct heap_block){block, segment.span.end - block});
        vector_push(&heap->segments, segment);
        return segment.span.end;
    }
    for (uint32_t i = 0; i < heap->arenas.count && may_start_run(size_word) && search->trial_budget; i++) {
        const struct arena *arena = &heap->arenas.items[i];
        if (arena->is_main && search->found_bytes[i] < arena->system_bytes &&
            walk_run(search, i, &rest, 0, true) != RUN_DAMAGED)
            return rest.start;
    }
    return page;
}

// A mapping's first chunk has no previous one.
static void search_mappings(struct search *search, uint64_t at, uint64_t limit)
{
    const struct piece *piece;
    while (at < limit && (piece = space_next_piece(search->space, at, limit))) {
        uint64_t sizes[PIECE_SIZE / PAGE] = {0}, start = piece->start, end = piece->end;
        for (uint64_t page = start; page < end; page += PAGE) {
            const uint64_t *words = piece->words + (page - start) / WORD_SIZE;
            sizes[(page - start) / PAGE] = words[0] ? 0 : words[1];
        }
        for (at = start; at < end;) {
            uint64_t size_word = sizes[(at - start) / PAGE];
            uint64_t claimed = size_word ? claim_page(search, at, size_word, limit) : at;
            at = MAXIMUM(ROUND_UP(claimed, PAGE), at + PAGE);
        }
    }
}

static void search_unclaimed_memory(struct search *search)
{
    span_list claimed = {0}, candidates = {0};
    vector_for_each(segment, &search->heap->segments)
        spans_add(&claimed, ROUND_DOWN(segment->span.start, PAGE), ROUND_UP(segment->span.end, PAGE));
    vector_for_each(own, &search->space->own)
        spans_add(&claimed, own->start, own->end);
    vector_for_each(region, &search->space->regions) {
        if (region_is_anonymous_data(region))
            spans_add(&candidates, region->start, region->end);
    }
    spans_settle(&claimed);
    spans_settle(&candidates);
    vector_for_each(candidate, &candidates) {
        for (uint64_t at = candidate->start; at < candidate->end;) {
            const struct span *next = spans_from(&claimed, at);
            search_mappings(search, at, next ? MINIMUM(next->start, candidate->end) : candidate->end);
            at = next ? next->end : candidate->end;
        }
    }
    vector_deinit(&claimed);
    vector_deinit(&candidates);
}

void segments_walk(struct heap *heap, struct space *space, block_list *blocks)
{
    enum { TRIAL_BUDGET = 1 << 24 };
    AUTO_FREE uint64_t *found_bytes = must_calloc(heap->arenas.count, sizeof *found_bytes);
    struct search search = {heap, space, blocks, found_bytes, .trial_budget = TRIAL_BUDGET};
    for (uint32_t i = 0; i < heap->arenas.count; i++)
        (heap->arenas.items[i].is_main ? walk_main_arena : walk_threads_arena)(&search, i);
    search_unclaimed_memory(&search);
    for (size_t i = 0; i < heap->arenas.count; i++) {
        const struct arena *arena = &heap->arenas.items[i];
        if (arena->is_main && found_bytes[i] < arena->system_bytes)
            heap_note_damage(heap, arena->state.start, "a part of the main heap cannot be found");
    }
    if (!mapped_chunks_verify(heap, space, blocks))
        heap_note_damage(heap, 0, "the chunks with mappings of their own do not add up to glibc's count");
    id_map_deinit(&search.seen_heaps);
}
