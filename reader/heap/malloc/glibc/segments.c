#include "reader/heap/malloc/glibc/segments.h"

#include "reader/heap/malloc/glibc/mapped_chunks.h"
#include "share/util/text.h"

enum { LARGEST_HEAP_INFO = 64, SMALLEST_HEAP = 1 << 20 };
#define LARGEST_HEAP ((uint64_t)4 << 30)

// Each heap of a thread's arena starts with this structure.
struct heap_info {
    uint64_t arena, previous, size;
};

struct search {
    struct glibc_heap *heap;
    struct space *space;
    range_list extents; // the address ranges without gaps
    uint64_t *found_bytes; // for each arena
    struct id_map seen_heaps;
    uint64_t trial_budget; // in blocks; keeps a crafted core from causing quadratic time
};

static const char broken_header[] = "a chunk's header is overwritten";

// Returns the end of the contiguous writable memory at `address`.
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

// The program may protect the pages within its blocks, or map something else over them. A core may then leave
// those pages out.
static void find_extents(const struct space *space, range_list *extents)
{
    enum { WIDEST_OMISSION = 1 << 30 };
    vector_for_each(region, &space->regions) {
        struct range *last = extents->count ? vector_last(extents) : NULL;
        if (last && region->start - last->end <= (space->is_live ? 0 : WIDEST_OMISSION))
            last->end = region->end;
        else
            ranges_add(extents, region->start, region->end);
    }
}

// Returns how far a run of chunks or a mapped chunk that starts at `address` can reach.
static uint64_t extent_end(const struct search *search, uint64_t address)
{
    const struct region *region = space_region(search->space, address);
    const struct range *extent = vector_range_at(&search->extents, address);
    return region && extent && region_is_private_anonymous(region) && region->stored_size ? extent->end
                                                                                          : address;
}

// A thread may have been stopped after it moved the top, and before it wrote the header there.
static uint64_t top_end(struct space *space, const struct arena *arena)
{
    uint64_t size = space_word(space, arena->top + WORD_SIZE),
             end = arena->top + (size & ~(uint64_t)CHUNK_FLAGS);
    bool is_sound =
        size >= SMALLEST_CHUNK && size <= arena->system_bytes + CHUNK_FLAGS && end % space->page_size == 0;
    return is_sound ? end : writable_end(space, arena->top);
}

// Walks one run of chunks within `whole`, whose first chunk comes after `skipped` bytes. A trial changes
// nothing unless the run is valid. Returns how the run ended, and moves whole->start past it.
static enum run_end walk_run(struct search *search, uint32_t index, struct range *whole, uint64_t skipped,
                             bool is_trial)
{
    const struct arena *arena = &search->heap->arenas.items[index];
    struct segment segment = {{ROUND_UP(whole->start + skipped, CHUNK_ALIGNMENT)}, index};
    enum run_end end = chunks_walk(search->space, arena, whole->end, &segment, &search->heap->found);
    if (end == RUN_DAMAGED && is_trial) {
        search->trial_budget -= MINIMUM(search->trial_budget, segment.block_count);
        search->heap->found.count = segment.first_block;
        return end;
    }
    if (end == RUN_DAMAGED)
        heap_note_damage(search->heap->result, segment.range.end, broken_header);
    if (end == RUN_AT_TOP) {
        segment.range.end = MAXIMUM(arena->is_main ? top_end(search->space, arena) : whole->end, arena->top);
        segment.free_bytes += segment.range.end - arena->top;
    }
    segment.range.start = whole->start;
    search->found_bytes[index] += segment.range.end - segment.range.start;
    whole->start = segment.range.end;
    vector_push(&search->heap->segments, segment);
    return end;
}

// Returns the next address at which several chunks follow one another, or the end of `rest`.
static uint64_t find_chunks(struct search *search, const struct arena *arena, struct range rest)
{
    enum { CONVINCING_BLOCKS = 4, TRIAL_COST = 64, TRIAL_SIZE = 4 << 20 };
    block_list *found = &search->heap->found;
    for (uint64_t at = rest.start; at < rest.end && search->trial_budget; at += CHUNK_ALIGNMENT) {
        uint64_t word = space_word(search->space, at + WORD_SIZE);
        if (word < SMALLEST_CHUNK || word >= rest.end - at || word & (WORD_SIZE | CHUNK_IS_MAPPED))
            continue;
        struct segment trial = {{at}};
        chunks_walk(search->space, arena, MINIMUM(rest.end, at + TRIAL_SIZE), &trial, found);
        found->count = trial.first_block;
        search->trial_budget -= MINIMUM(search->trial_budget, TRIAL_COST);
        if (trial.block_count >= CONVINCING_BLOCKS)
            return at;
    }
    return rest.end;
}

// In a running program, the top has moved since the arena was read, and chunks are split and merged between
// two reads. So the walk ignores the top, and goes on after whatever makes no sense, which counts as free.
static void walk_changing_run(struct search *search, uint32_t index, struct range rest, uint64_t skipped)
{
    struct arena arena = search->heap->arenas.items[index];
    arena.top = 0;
    search->found_bytes[index] += rest.end - rest.start;
    for (; rest.start < rest.end; skipped = 0) {
        struct segment segment = {{ROUND_UP(rest.start + skipped, CHUNK_ALIGNMENT)}, index};
        chunks_walk(search->space, &arena, rest.end, &segment, &search->heap->found);
        uint64_t next =
            find_chunks(search, &arena, (struct range){segment.range.end + CHUNK_HEADER, rest.end});
        segment.free_bytes += next - MINIMUM(segment.range.end, next);
        segment.range = (struct range){rest.start, next};
        vector_push(&search->heap->segments, segment);
        rest.start = next;
    }
}

static bool read_heap_info(struct space *space, const struct arena *arena, uint64_t at,
                           struct heap_info *info)
{
    return at % SMALLEST_HEAP == 0 && space_read(space, at, info, sizeof *info) &&
           info->arena == arena->state.start && info->size && info->size % space->page_size == 0 &&
           info->size <= MINIMUM(at & -at, LARGEST_HEAP);
}

// The alignment of heaps depends on a tunable. Of the possible starts, only the true one reaches the top.
static uint64_t heap_of_top(struct space *space, const struct arena *arena)
{
    struct heap_info info;
    for (uint64_t alignment = LARGEST_HEAP; alignment >= SMALLEST_HEAP; alignment /= 2) {
        uint64_t at = ROUND_DOWN(arena->top, alignment);
        if (read_heap_info(space, arena, at, &info) && arena->top - at < info.size)
            return at;
    }
    return ROUND_DOWN(arena->top, ARENA_HEAP_SIZE);
}

static void walk_threads_arena(struct search *search, uint32_t index)
{
    const struct arena *arena = &search->heap->arenas.items[index];
    uint64_t first = ROUND_DOWN(arena->state.start, SMALLEST_HEAP), info_size = arena->state.start - first;
    struct heap_info info;
    for (uint64_t at = heap_of_top(search->space, arena);; at = info.previous) {
        if (info_size > LARGEST_HEAP_INFO || !read_heap_info(search->space, arena, at, &info) ||
            !id_map_add(&search->seen_heaps, at)) {
            heap_note_damage(search->heap->result, at, "the list of a thread's heaps is broken");
            return;
        }
        struct range run = {at, at + info.size};
        uint64_t skipped = at == first ? arena->state.end - first : info_size;
        if (search->space->is_running) {
            run.end = MAXIMUM(run.end, MINIMUM(writable_end(search->space, at), at + ARENA_HEAP_SIZE));
            walk_changing_run(search, index, run, skipped);
        } else {
            walk_run(search, index, &run, skipped, false);
        }
        if (at == first)
            return;
    }
}

static bool may_start_run(uint64_t size_word)
{
    return size_word % CHUNK_ALIGNMENT == CHUNK_PREVIOUS_IN_USE && size_word > SMALLEST_CHUNK;
}

// After fenceposts comes memory that the program took with sbrk itself, and then the next run.
static enum run_end walk_after_gap(struct search *search, uint32_t index, struct range *rest)
{
    uint64_t last = MINIMUM(rest->end, writable_end(search->space, rest->start));
    for (uint64_t at = rest->start; at < last && search->trial_budget; at += CHUNK_ALIGNMENT) {
        struct range trial = {at, rest->end};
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

static struct range brk_range(const struct space *space)
{
    struct range range = {0};
    vector_for_each(region, &space->regions) {
        if (text_equal(region->path, "[heap]"))
            range = (struct range){range.end ? range.start : region->start, region->end};
    }
    return range;
}

static void walk_main_arena(struct search *search, uint32_t index)
{
    enum { NOT_CONTIGUOUS = 2 };
    const struct arena *arena = &search->heap->arenas.items[index];
    // The arena's flags follow its lock. Runs that come from mmap are found later, by search_mappings().
    if (!arena->system_bytes || space_word(search->space, arena->state.start) >> 32 & NOT_CONTIGUOUS)
        return;
    if (search->space->is_running) {
        walk_changing_run(search, index, brk_range(search->space), 0);
        return;
    }
    uint64_t end = arena->top < SPACE_END ? top_end(search->space, arena) : 0;
    struct range rest = {end - MINIMUM(arena->system_bytes, end), end};
    if (rest.start > arena->top || extent_end(search, rest.start) <= arena->top) {
        heap_note_damage(search->heap->result, arena->top, "the main heap is not where its arena says");
        return;
    }
    rest.end = MINIMUM(rest.end, extent_end(search, rest.start));
    enum run_end how = walk_run(search, index, &rest, 0, false);
    while (how == RUN_AT_FENCE)
        how = walk_after_gap(search, index, &rest);
}

// Looks for a mapped chunk or a run of chunks at this page. Returns its end, or `page` if there is none.
static uint64_t claim_page(struct search *search, uint64_t page, uint64_t size_word, uint64_t limit)
{
    struct glibc_heap *heap = search->heap;
    struct range rest = {page, MINIMUM(limit, extent_end(search, page))}, mapping = rest;
    struct heap_block block;
    if (mapped_chunk_read(search->space, size_word, &mapping, &block)) {
        vector_push(&heap->segments, (struct segment){mapping, ID_NONE, heap->found.count, 1});
        vector_push(&heap->found, block);
        return mapping.end;
    }
    for (uint32_t i = 0; i < heap->arenas.count && may_start_run(size_word) && search->trial_budget; i++) {
        const struct arena *arena = &heap->arenas.items[i];
        if (arena->is_main && search->found_bytes[i] < arena->system_bytes &&
            walk_run(search, i, &rest, 0, true) != RUN_DAMAGED)
            return rest.start;
    }
    return page;
}

// Looks at each page up to `last` that could start a mapping's first chunk, which has no previous size.
// Returns where to go on. What is found may reach up to `limit`.
static uint64_t search_mappings(struct search *search, uint64_t at, uint64_t last, uint64_t limit)
{
    const struct piece *piece;
    uint64_t page_size = search->space->page_size;
    while (at < last && (piece = space_next_piece(search->space, at, last))) {
        uint64_t sizes[PIECE_SIZE / SMALLEST_PAGE] = {0}, start = piece->start, end = piece->end;
        for (uint64_t page = start; page < end; page += page_size) {
            const uint64_t *words = piece->words + (page - start) / WORD_SIZE;
            sizes[(page - start) / page_size] = words[0] & ~(uint64_t)MAPPED_IN_HUGE_PAGES ? 0 : words[1];
        }
        for (at = start; at < end;) {
            uint64_t size_word = sizes[(at - start) / page_size];
            uint64_t claimed = size_word ? claim_page(search, at, size_word, limit) : at;
            at = MAXIMUM(ROUND_UP(claimed, page_size), at + page_size);
        }
    }
    return MAXIMUM(at, last);
}

static void search_unclaimed_memory(struct search *search)
{
    AUTO_FREE range_list claimed = {0};
    AUTO_FREE range_list candidates = {0};
    uint64_t page_size = search->space->page_size;
    vector_for_each(segment, &search->heap->segments)
        ranges_add(&claimed, ROUND_DOWN(segment->range.start, page_size),
                   ROUND_UP(segment->range.end, page_size));
    vector_for_each(own, &search->space->own)
        ranges_add(&claimed, own->start, own->end);
    vector_for_each(region, &search->space->regions) {
        if (region_is_private_anonymous(region))
            ranges_add(&candidates, region->start, region->end);
    }
    ranges_merge(&claimed);
    ranges_merge(&candidates);
    uint64_t at = 0;
    vector_for_each(candidate, &candidates) {
        for (at = MAXIMUM(at, candidate->start); at < candidate->end;) {
            const struct range *next = vector_range_from(&claimed, at);
            uint64_t limit = next ? next->start : SPACE_END;
            at = at < limit ? search_mappings(search, at, MINIMUM(limit, candidate->end), limit) : next->end;
        }
    }
}

void segments_walk(struct glibc_heap *heap)
{
    enum { TRIAL_BUDGET = 1 << 24 };
    AUTO_FREE uint64_t *found_bytes = must_calloc(heap->arenas.count, sizeof *found_bytes);
    struct search search = {heap, heap->space, .found_bytes = found_bytes, .trial_budget = TRIAL_BUDGET};
    find_extents(heap->space, &search.extents);
    for (uint32_t i = 0; i < heap->arenas.count; i++)
        (heap->arenas.items[i].is_main ? walk_main_arena : walk_threads_arena)(&search, i);
    search_unclaimed_memory(&search);
    for (size_t i = 0; i < heap->arenas.count; i++) {
        const struct arena *arena = &heap->arenas.items[i];
        if (arena->is_main && found_bytes[i] < arena->system_bytes)
            heap_note_damage(heap->result, arena->state.start, "a part of the main heap cannot be found");
    }
    if (!mapped_chunks_verify(heap))
        heap_note_damage(heap->result, 0,
                         "the chunks with mappings of their own do not add up to glibc's count");
    id_map_deinit(&search.seen_heaps);
    vector_deinit(&search.extents);
}
