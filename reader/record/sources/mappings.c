#include "reader/record/sources/mappings.h"

#include "share/protocol/mapping_calls.h"

#include <sys/mman.h>

#define ADDRESS_LIMIT ((uint64_t)1 << BLOCK_FIELD_BITS)

// The flag of an extent in `heaps`.
enum { HEAP_OF_ARENA = 1 };

struct change {
    struct mappings *mappings;
    const struct mapping_context *context;
    const struct wire_mapping *record; // NULL for an exec
    uint32_t stack;
    uint64_t arena_size; // 0 unless the caller is the library of an allocator with arenas, such as glibc
};

void mappings_deinit(struct mappings *mappings)
{
    extents_deinit(&mappings->mapped);
    extents_deinit(&mappings->heaps);
    extents_deinit(&mappings->given_back);
}

void mappings_seed_range(struct mappings *mappings, struct reserved_range range)
{
    if (range.start < range.end && range.end <= ADDRESS_LIMIT)
        extents_put(&mappings->mapped, (struct extent){range.start, range.end, .bucket = ID_NONE,
                                                       .flags = EXTENT_OLDER | EXTENT_RESERVED |
                                                                (range.is_file ? EXTENT_FILE : 0)});
}

void mappings_seed(struct mappings *mappings, const struct memory_map *map)
{
    vector_for_each(mapping, &map->mappings) {
        if (mapping_is_reserved(mapping))
            mappings_seed_range(mappings,
                                (struct reserved_range){mapping->start, mapping->end, mapping->inode != 0});
    }
}

static uint32_t group_of(struct intern_tables *intern_tables, uint32_t flags)
{
    const char *name = flags & EXTENT_RESERVED ? "[reserved]"
                       : flags & EXTENT_FILE   ? "[file]"
                       : flags & EXTENT_SHARED ? "[shared]"
                                               : "[anonymous]";
    return intern_tables_frame_of_text(intern_tables, FRAME_GROUP, name, "", 0);
}

static void count_in(const struct change *change, struct extents *extents, struct layer *layer,
                     struct extent extent)
{
    extent.stamp = change->record->stamp;
    extent.allocated_us = change->context->now_us;
    extent.caller = change->record->caller;
    extent.pieces = NULL;
    if (extent.bucket != ID_NONE)
        sums_add_alloc(&layer->tracker.sums, extent.bucket, 1, extent.end - extent.start,
                       extent.allocated_us);
    extents_put(extents, extent);
}

static void add(const struct change *change, enum source source, struct extent extent, bool is_realloc)
{
    const struct mapping_context *context = change->context;
    struct layer *layer = source == SOURCE_MMAP ? context->mmap : context->brk;
    if (extent.start >= extent.end)
        return;
    extent.bucket = ID_NONE;
    if (layer)
        extent.bucket = buckets_intern(
            context->buckets,
            &(struct bucket_fields){
                change->stack, context->thread, size_class_of(extent.end - extent.start), source, is_realloc,
                source == SOURCE_MMAP ? group_of(context->intern_tables, extent.flags) : 0});
    count_in(change, source == SOURCE_MMAP ? &change->mappings->mapped : &change->mappings->heaps, layer,
             extent);
}

static void count_free(const struct change *change, struct layer *layer, struct extent *piece,
                       enum free_reason reason)
{
    bool is_last = extent_drop(piece);
    if (piece->bucket == ID_NONE || !layer)
        return;
    uint32_t free_stack = reason == REASON_REALLOC ? change->stack : STACK_EMPTY;
    sums_add_free(&layer->tracker.sums, piece->bucket, is_last, piece->end - piece->start,
                  piece->allocated_us, (struct free_info){change->context->now_us, free_stack, reason});
}

// A call is recorded after it returns. By then another thread may have mapped the range that the call gave
// up.
static bool came_since(const struct change *change, const struct extent *piece)
{
    return piece->stamp && !wire_before(piece->stamp, change->record->began);
}

enum reach { ALL, OLDER_THAN_THE_CALL };

static void clear_in(const struct change *change, struct extents *extents, struct layer *layer,
                     struct extent range, enum reach reach, enum free_reason reason)
{
    const extent_list *pieces = extents_cut(extents, range.start, range.end);
    vector_for_each(piece, pieces) {
        if (reach == OLDER_THAN_THE_CALL && came_since(change, piece))
            extents_put(extents, *piece);
        else
            count_free(change, layer, piece, reason);
    }
}

static void clear(const struct change *change, struct extent range, enum reach reach, enum free_reason reason)
{
    clear_in(change, &change->mappings->mapped, change->context->mmap, range, reach, reason);
    clear_in(change, &change->mappings->heaps, change->context->brk, range, reach, reason);
    clear_in(change, &change->mappings->given_back, NULL, range, reach, reason);
}

// Returns an empty extent for arguments that no kernel could have accepted.
static struct extent pages_at(uint64_t start, uint64_t size)
{
    uint64_t page_size = (uint64_t)getpagesize();
    bool is_sound =
        start < ADDRESS_LIMIT && size < ADDRESS_LIMIT - start - page_size && start % page_size == 0;
    return (struct extent){start, is_sound ? start + ROUND_UP(size, page_size) : start};
}

static void take_mmap(const struct change *change, const struct wire_mapping *record)
{
    struct extent extent = pages_at(record->result, record->arguments[1]);
    uint32_t protection = (uint32_t)record->arguments[2], flags = (uint32_t)record->arguments[3];
    extent.flags = (protection ? 0 : EXTENT_RESERVED) | (flags & MAP_ANONYMOUS ? 0 : EXTENT_FILE) |
                   (flags & MAP_SHARED ? EXTENT_SHARED : 0);
    if (flags & MAP_STACK)
        extent.flags |= EXTENT_STACK;
    else if (record->is_in_allocator || change->arena_size)
        extent.flags |= EXTENT_ALLOCATOR;
    clear(change, extent, ALL, REASON_FREE);
    add(change, SOURCE_MMAP, extent, false);
}

static void take_mremap(const struct change *change, const struct wire_mapping *record)
{
    enum { KEEPS_OLD_MAPPING = 4 }; // MREMAP_DONTUNMAP, which older headers lack
    struct extent old = pages_at(record->arguments[0], record->arguments[1]);
    struct extent moved = pages_at(record->result, record->arguments[2]);
    const struct extent *known = extents_find(&change->mappings->mapped, old.start);
    if (known && !came_since(change, known))
        moved.flags = known->flags;
    else
        moved.flags = record->is_in_allocator || change->arena_size ? EXTENT_ALLOCATOR : EXTENT_OLDER;
    if (!(record->arguments[3] & KEEPS_OLD_MAPPING))
        clear(change, old, OLDER_THAN_THE_CALL, REASON_REALLOC);
    clear(change, moved, ALL, REASON_FREE);
    add(change, SOURCE_MMAP, moved, true);
}

// When an arena grows or shrinks at `top`, it must have reused all that it had given back below that.
static void take_back_below(const struct change *change, uint64_t top)
{
    const extent_list *pieces =
        extents_cut(&change->mappings->given_back, ROUND_DOWN(top, change->arena_size), top);
    vector_for_each(piece, pieces) {
        extent_drop(piece);
        count_in(change, &change->mappings->heaps, change->context->brk, *piece);
    }
}

static void grow_heap(const struct change *change, struct extent extent)
{
    clear_in(change, &change->mappings->heaps, change->context->brk, extent, ALL, REASON_UNSEEN);
    clear_in(change, &change->mappings->given_back, NULL, extent, ALL, REASON_UNSEEN);
    add(change, SOURCE_BRK, extent, false);
}

static void take_mprotect(const struct change *change, const struct wire_mapping *record)
{
    struct extent range = pages_at(record->arguments[0], record->arguments[1]);
    uint32_t protection = (uint32_t)record->arguments[2], reserved = protection ? 0 : EXTENT_RESERVED;
    const struct extent *known = extents_find(&change->mappings->mapped, range.start);
    // libc makes only two things writable with mprotect: an arena's heap and a thread's stack.
    bool grows_arena = change->arena_size && protection == (PROT_READ | PROT_WRITE) &&
                       !(known && known->flags & EXTENT_STACK);
    const extent_list *pieces = extents_cut(&change->mappings->mapped, range.start, range.end);
    vector_for_each(piece, pieces) {
        if ((piece->flags & EXTENT_RESERVED) == reserved) {
            extents_put(&change->mappings->mapped, *piece);
            continue;
        }
        count_free(change, change->context->mmap, piece, REASON_REALLOC);
        piece->flags ^= EXTENT_RESERVED;
        piece->flags = grows_arena ? (piece->flags & ~EXTENT_OLDER) | EXTENT_ALLOCATOR : piece->flags;
        add(change, SOURCE_MMAP, *piece, true);
    }
    if (grows_arena && change->context->brk) {
        range.flags = HEAP_OF_ARENA;
        take_back_below(change, range.start);
        grow_heap(change, range);
    }
}

// Only an madvise at a heap's end shrinks that heap. malloc_trim also discards pages in the middle of one.
static void take_madvise(const struct change *change, const struct wire_mapping *record)
{
    struct mappings *mappings = change->mappings;
    struct extent range = pages_at(record->arguments[0], record->arguments[1]);
    const struct extent *last = extents_find(&mappings->heaps, range.end - 1);
    last = last ? last : extents_find(&mappings->given_back, range.end - 1);
    if (!change->arena_size || !last || !(last->flags & HEAP_OF_ARENA) ||
        (range.end % change->arena_size && extents_find(&mappings->heaps, range.end)))
        return;
    take_back_below(change, range.end - (range.end % change->arena_size == 0));
    const extent_list *pieces = extents_cut(&mappings->heaps, range.start, range.end);
    vector_for_each(piece, pieces) {
        count_free(change, change->context->brk, piece, REASON_FREE);
        piece->pieces = NULL;
        extents_put(&mappings->given_back, *piece);
    }
}

static void take_brk(const struct change *change, uint64_t from, uint64_t to)
{
    if (from >= ADDRESS_LIMIT || to >= ADDRESS_LIMIT)
        return;
    if (to > from)
        grow_heap(change, (struct extent){from, to});
    else
        clear_in(change, &change->mappings->heaps, change->context->brk, (struct extent){to, from}, ALL,
                 REASON_FREE);
}

bool mappings_take(struct mappings *mappings, const struct mapping_context *context,
                   const struct wire_mapping *record)
{
    const struct placed_module *caller = intern_tables_module_at(context->intern_tables, record->caller);
    struct change change = {mappings, context, record,
                            intern_tables_stack(context->intern_tables, record->stack),
                            caller ? caller->arena_size : 0};
    if (change.stack == ID_NONE || context->thread == ID_NONE)
        return false;
    switch (record->call) {
    case CALL_MMAP:
        take_mmap(&change, record);
        break;
    case CALL_MUNMAP:
        clear(&change, pages_at(record->arguments[0], record->arguments[1]), OLDER_THAN_THE_CALL,
              REASON_FREE);
        break;
    case CALL_MREMAP:
        take_mremap(&change, record);
        break;
    case CALL_MPROTECT:
        take_mprotect(&change, record);
        break;
    case CALL_MADVISE:
        take_madvise(&change, record);
        break;
    case CALL_BRK:
        take_brk(&change, record->result, record->arguments[0]);
        break;
    default:
        return false;
    }
    return true;
}

void mappings_free_all(struct mappings *mappings, const struct mapping_context *context)
{
    clear(&(struct change){mappings, context}, (struct extent){0, UINT64_MAX}, ALL, REASON_EXEC);
}

static uint64_t untrack_in(const struct change *change, struct extents *extents, struct layer *layer)
{
    uint64_t count = 0;
    const extent_list *pieces = extents_cut(extents, 0, UINT64_MAX);
    vector_for_each(piece, pieces) {
        count += layer && piece->bucket != ID_NONE;
        count_free(change, layer, piece, REASON_GAP);
        extents_put(extents, (struct extent){piece->start, piece->end, .bucket = ID_NONE, piece->flags});
    }
    return count;
}

uint64_t mappings_untrack_all(struct mappings *mappings, const struct mapping_context *context)
{
    const struct change change = {mappings, context};
    untrack_in(&change, &mappings->given_back, NULL);
    return untrack_in(&change, &mappings->mapped, context->mmap) +
           untrack_in(&change, &mappings->heaps, context->brk);
}
