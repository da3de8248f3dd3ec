#include "reader/snapshot/census.h"

#include "reader/heap/modules.h"
#include "reader/trace/snapshot_format.h"
#include "share/util/hash.h"
#include "share/util/units.h"

#include <inttypes.h>
#include <stdio.h>

static const char other_way[] = "record it with --find-leaks, which works with any allocator";

bool census_init(struct census *census, struct space *space, struct error *error)
{
    *census = (struct census){space};
    struct heap *heap = &census->heap;
    heap_init(heap, space);
    const char *allocator = module_with_own_malloc(space);
    if (!space_check_reads(space, error))
        return false;
    if (allocator && !heap->block_count)
        return fail(error, "its malloc is that of %s, and a snapshot reads only glibc's heap; %s", allocator,
                    other_way);
    if (!heap->arenas.count)
        return fail(error,
                    "no heap of glibc's is in it. If it allocates at all, it does so by other means; %s",
                    other_way);
    if (allocator)
        space_note(space, "its malloc is that of %s, and only the blocks in glibc's own heap are counted; %s",
                   allocator, other_way);
    if (heap->damage.text[0])
        space_note(space,
                   "the heap is %s: %s. The figures cover only the part that makes sense, where some freed "
                   "blocks may count as used",
                   space->lacks_roots ? "incomplete" : "corrupt", heap->damage.text);
    census->finds_lost = !heap->damage.text[0] && !space->lacks_roots;
    census->is_partial = allocator || !census->finds_lost;
    if (!census->finds_lost)
        space_note(space,
                   "no block can be called lost, so those that nothing was seen to hold are undecided");
    return true;
}

static bool is_blank(const uint64_t *page)
{
    return !page[0] && memcmp(page, page + 1, MACHINE_PAGE_SIZE - WORD_SIZE) == 0;
}

static void on_piece(void *context, const struct piece *piece)
{
    struct census *census = context;
    types_take_piece(&census->types, piece);
    if (!region_is_anonymous_data(space_region(census->space, piece->start)))
        return;
    for (uint64_t page = piece->start; page < piece->end; page += MACHINE_PAGE_SIZE) {
        if (!spans_contain(&census->heap.accounted, page) && !spans_contain(&census->space->own, page) &&
            !is_blank(piece->words + (page - piece->start) / WORD_SIZE))
            census->other_bytes += MACHINE_PAGE_SIZE;
    }
}

static struct group group_for(const struct census *census, uint32_t block)
{
    return (struct group){census->reach.fates[block], census->types.of_block[block],
                          census->heap.blocks[block].size};
}

static bool is_same_group(const struct group *a, const struct group *b)
{
    return a->fate == b->fate && a->type == b->type && a->size == b->size;
}

// ID_NONE for a new one, which is to be filed under `key`.
static uint32_t find_group(const struct census *census, const struct group *wanted, uint64_t *key)
{
    for (*key = hash_pair(wanted->size, (uint64_t)wanted->type << 8 | wanted->fate);; ++*key) {
        uint32_t id = id_map_find(&census->group_ids, *key);
        if (id == ID_NONE || is_same_group(&census->groups.items[id], wanted))
            return id;
    }
}

uint32_t census_group_of(const struct census *census, uint32_t block)
{
    uint64_t key;
    struct group wanted = group_for(census, block);
    return find_group(census, &wanted, &key);
}

static void sum_groups(struct census *census)
{
    for (uint32_t block = 0; block < census->heap.block_count; block++) {
        uint64_t key;
        struct group wanted = group_for(census, block);
        uint32_t id = find_group(census, &wanted, &key);
        if (id == ID_NONE) {
            id = id_map_intern(&census->group_ids, key, (uint32_t)census->groups.count);
            vector_push(&census->groups, wanted);
        }
        census->groups.items[id].count++;
    }
}

static void note_other_memory(struct census *census)
{
    enum { NOTABLE_BYTES = 24 << 20 };
    uint64_t heap_bytes = 0;
    vector_for_each(use, &census->heap.uses)
        heap_bytes += use->system_bytes;
    if (!census->is_partial && census->other_bytes > MAXIMUM(heap_bytes, NOTABLE_BYTES))
        space_note(census->space,
                   "most of its memory, %s, is no part of glibc's heap and is not counted; it may have a "
                   "garbage collector or an allocator of its own",
                   human_bytes(census->other_bytes).text);
}

bool census_scan(struct census *census, bool wants_holders, struct error *error)
{
    const struct heap *heap = &census->heap;
    struct reach_query query = {heap->blocks,
                                (uint32_t)heap->block_count,
                                &heap->accounted,
                                !census->finds_lost,
                                wants_holders,
                                on_piece,
                                census};
    types_init(&census->types, census->space, query.blocks, query.count);
    if (!reach_init(&census->reach, census->space, &query, error))
        return false;
    sum_groups(census);
    note_other_memory(census);
    return true;
}

void census_deinit(struct census *census)
{
    types_deinit(&census->types);
    reach_deinit(&census->reach);
    heap_deinit(&census->heap);
    vector_deinit(&census->groups);
    id_map_deinit(&census->group_ids);
}

void census_frames(const struct census *census, const struct group *group, struct group_frames *frames)
{
    static const char *const fates[] = {[FATE_UNDECIDED] = GROUP_UNDECIDED,
                                        [FATE_ANCHORED] = GROUP_ANCHORED,
                                        [FATE_STACK_ONLY] = GROUP_STACK_ONLY};
    frames->count = 0;
    frames->names[frames->count++] = fate_is_lost(group->fate) ? GROUP_UNREACHABLE : fates[group->fate];
    if (group->fate == FATE_UNREFERENCED)
        frames->names[frames->count++] = GROUP_UNREFERENCED;
    frames->names[frames->count++] =
        group->type ? string_pool_get(&census->types.names, group->type) : GROUP_UNTYPED;
    snprintf(frames->size, sizeof frames->size, "%" PRIu64 " bytes", group->size);
    frames->names[frames->count++] = frames->size;
}
