#include "reader/snapshot/heap_profile.h"

#include "reader/heap/malloc/allocators.h"
#include "reader/heap/malloc/join.h"
#include "share/util/units.h"

static const char other_way[] = "record it with --find-leaks, which works with any allocator";

bool heap_profile_init(struct heap_profile *profile, struct space *space, struct error *error)
{
    *profile = (struct heap_profile){space};
    struct heap *heap = &profile->heap;
    allocators_walk(heap, space);
    const char *allocator = allocators_find_unsupported(heap, space);
    if (heap->block_count)
        scripts_find(&profile->holders.scripts, heap, space);
    if (!space_check_reads(space, error))
        return false;
    if (allocator && !heap->block_count)
        return fail(
            error,
            "its malloc is that of %s, and a snapshot reads only the heaps of glibc and jemalloc 5; %s",
            allocator, other_way);
    if (heap->unknown_version[0] && (heap->damage.text[0] || !heap->allocator))
        return fail(error,
                    "it runs on %s, which is newer than this memattach, and its heap is not laid out as in "
                    "earlier versions: %s. Update memattach, or %s",
                    heap->unknown_version, heap->allocator ? heap->damage.text : "no arena was found",
                    other_way);
    if (!heap->allocator)
        return fail(error,
                    "no heap of glibc's or jemalloc's is in it. If it allocates at all, it does so by other "
                    "means; %s",
                    other_way);
    if (allocator)
        space_note(space, "its malloc is that of %s, and only the blocks in %s's own heap are counted; %s",
                   allocator, heap->allocator->name, other_way);
    // A running program's heap never adds up.
    if (space->is_running) {
        profile->is_partial = allocator;
        heap->damage_at = 0;
        return true;
    }
    if (heap->damage.text[0])
        space_note(space,
                   "the heap is %s: %s. The figures cover only the part that makes sense, where some freed "
                   "blocks may count as used",
                   space->lacks_roots ? "incomplete" : "corrupt", heap->damage.text);
    profile->finds_lost = !heap->damage.text[0] && !space->lacks_roots;
    profile->is_partial = allocator || !profile->finds_lost;
    if (!profile->finds_lost)
        space_note(space,
                   "no block can be called lost, so those that nothing was seen to hold are undecided");
    return true;
}

static uint64_t end_of(const struct heap_block *block)
{
    return block->start + MAXIMUM((uint64_t)block->size, 1);
}

// A recorded block in the free memory of a sound heap had a free that was missed.
static void add_missing_blocks(struct heap *heap, const block_list *recorded)
{
    AUTO_FREE block_list missing = {0};
    vector_for_each(block, recorded) {
        if (heap->damage.text[0] || !ranges_contain(&heap->accounted, block->start))
            vector_push(&missing, *block);
    }
    vector_sort(&missing, compare_starts);
    size_t next = 0, kept = 0;
    vector_for_each(block, &missing) {
        while (next < heap->block_count && end_of(&heap->blocks[next]) <= block->start)
            next++;
        if ((next == heap->block_count || end_of(block) <= heap->blocks[next].start) &&
            (!kept || end_of(&missing.items[kept - 1]) <= block->start))
            missing.items[kept++] = *block;
    }
    missing.count = kept;
    heaps_add_blocks(heap, missing.items, missing.count);
}

bool heap_profile_init_recorded(struct heap_profile *profile, struct space *space, const block_list *recorded,
                                struct error *error)
{
    static const char covered[] = "so holders cover only the blocks that were recorded exactly";
    *profile = (struct heap_profile){space, .is_recorded = true};
    struct heap *heap = &profile->heap;
    allocators_walk(heap, space);
    const char *allocator = allocators_find_unsupported(heap, space);
    const char *advice = recorded->count ? "" : "; record from the start, and without --sample";
    if (allocator)
        space_note(space, "the heap of %s cannot be walked, %s%s", allocator, covered, advice);
    else if (heap->unknown_version[0] && (heap->damage.text[0] || !heap->allocator))
        space_note(space, "the heap of %s cannot be walked, %s%s", heap->unknown_version, covered, advice);
    else if (heap->damage.text[0])
        space_note(space, "part of the heap was corrupt or in mid-change, %s in that part", covered);
    else if (!heap->allocator && recorded->count)
        space_note(space, "no heap of glibc's or jemalloc's is in it, %s", covered);
    profile->finds_lost = !heap->damage.text[0] && !space->lacks_roots;
    profile->is_partial = allocator || !profile->finds_lost || !heap->allocator;
    add_missing_blocks(heap, recorded);
    scripts_find(&profile->holders.scripts, heap, space);
    return space_check_reads(space, error);
}

static bool is_blank(const uint64_t *page, uint64_t page_size)
{
    return !page[0] && memcmp(page, page + 1, page_size - WORD_SIZE) == 0;
}

static void on_piece(void *context, const struct piece *piece)
{
    struct heap_profile *profile = context;
    uint64_t page_size = profile->space->page_size;
    types_take_piece(&profile->types, piece);
    if (!region_is_anonymous_data(space_region(profile->space, piece->start)))
        return;
    for (uint64_t page = piece->start; page < piece->end; page += page_size) {
        if (!ranges_contain(&profile->heap.accounted, page) && !ranges_contain(&profile->space->own, page) &&
            !is_blank(piece->words + (page - piece->start) / WORD_SIZE, page_size))
            profile->other_bytes += page_size;
    }
}

static void note_other_memory(struct heap_profile *profile)
{
    enum { NOTABLE_BYTES = 24 << 20 };
    uint64_t heap_bytes = 0;
    vector_for_each(use, &profile->heap.arenas)
        heap_bytes += use->system_bytes;
    if (!profile->is_partial && !profile->is_recorded &&
        profile->other_bytes > MAXIMUM(heap_bytes, NOTABLE_BYTES))
        space_note(profile->space,
                   "most of its memory, %s, is no part of %s's heap and is not counted; it may have a "
                   "garbage collector or an allocator of its own",
                   human_bytes(profile->other_bytes).text, profile->heap.allocator->name);
}

bool heap_profile_scan(struct heap_profile *profile, bool wants_chains, int root, struct error *error)
{
    const struct heap *heap = &profile->heap;
    struct scripts *scripts = &profile->holders.scripts;
    struct reach_query query = {heap->blocks,     (uint32_t)heap->block_count,
                                &heap->accounted, !profile->finds_lost || scripts->count,
                                wants_chains,     on_piece,
                                profile,          true};
    types_init(&profile->types, profile->space, query.blocks, query.count);
    if (!reach_init(&profile->reach, profile->space, &query, error))
        return false;
    scripts_walk(scripts, &profile->reach, &profile->types, root);
    scripts_decide(scripts, &profile->reach, profile->finds_lost);
    groups_init(&profile->groups, &profile->types, profile->reach.reachabilities);
    note_other_memory(profile);
    places_init(&profile->holders.places, profile->space, root);
    return true;
}

void heap_profile_drop_addresses(struct heap_profile *profile)
{
    struct heap *heap = &profile->heap;
    block_index_deinit(&profile->reach.index);
    table_memory_free(heap->blocks, heap->capacity * sizeof *heap->blocks);
    heap->blocks = NULL;
    heap->capacity = 0;
}

void heap_profile_find_holders(struct heap_profile *profile)
{
    holders_find(&profile->holders, &profile->reach.graph, &profile->groups, &profile->types, profile->space);
}

void heap_profile_deinit(struct heap_profile *profile)
{
    holders_deinit(&profile->holders);
    types_deinit(&profile->types);
    reach_deinit(&profile->reach);
    heap_deinit(&profile->heap);
    groups_deinit(&profile->groups);
}
