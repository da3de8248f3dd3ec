#include "reader/record/sources/mappings.h"

#include "reader/heap/malloc/arenas.h"
#include "share/protocol/mapping_calls.h"

#include <sys/mman.h>

#define ADDRESS_LIMIT ((uint64_t)1 << BLOCK_FIELD_BITS)

// The flag of an extent in `heaps`.
enum { HEAP_OF_ARENA = 1 };

struct change {
    struct mappings *mappings;
    const struct mapping_books *books;
    const struct wire_mapping *record; // NULL for an exec
    uint32_t stack;
    bool is_from_libc;
};

void mappings_deinit(struct mappings *mappings)
{
    extents_deinit(&mappings->mapped);
    extents_deinit(&mappings->heaps);
    extents_deinit(&mappings->given_back);
}

void mappings_seed(struct mappings *mappings, const struct memory_map *map)
{
    vector_for_each(mapping, &map->mappings) {
        if (mapping->end <= ADDRESS_LIMIT && mapping_is_reserved(mapping))
            extents_put(&mappings->mapped, (struct extent){mapping->start, mapping->end, .origin = ID_NONE,
                                                           .flags = EXTENT_OLDER | EXTENT_RESERVED |
                                                                    (mapping->inode ? EXTENT_FILE : 0)});
    }
}

static uint32_t group_of(struct catalogue *catalogue, uint32_t flags)
{
    const char *name = flags & EXTENT_RESERVED ? "[reserved]"
                       : flags & EXTENT_FILE   ? "[file]"
                       : flags & EXTENT_SHARED ? "[shared]"
                                               : "[anonymous]";
    return catalogue_frame_of_text(catalogue, FRAME_GROUP, name, "", 0);
}

static void count_in(const struct change *change, struct extents *extents, struct layer *layer,
                     struct extent extent)
{
    extent.stamp = change->record->stamp;
    extent.born_us = change->books->now_us;
    extent.pieces = NULL;
    if (extent.origin != ID_NONE)
        sums_add_birth(&layer->ledger.sums, extent.origin, 1, extent.end - extent.start, extent.born_us);
    extents_put(extents, extent);
}

static void add(const struct change *change, enum source source, struct extent extent, bool is_realloc)
{
    const struct mapping_books *books = change->books;
    struct layer *layer = source == SOURCE_MMAP ? books->mmap : books->brk;
    if (extent.start >= extent.end)
        return;
    extent.origin = ID_NONE;
    if (layer)
        extent.origin = origins_intern(
            books->origins,
            &(struct origin_facts){change->stack, books->thread, size_class_of(extent.end - extent.start),
                                   source, is_realloc,
                                   source == SOURCE_MMAP ? group_of(books->catalogue, extent.flags) : 0});
    count_in(change, source == SOURCE_MMAP ? &change->mappings->mapped : &change->mappings->heaps, layer,
             extent);
}

static void release(const struct change *change, struct layer *layer, struct extent *piece,
                    enum death_manner manner)
{
    bool is_last = extent_drop(piece);
    if (piece->origin == ID_NONE || !layer)
        return;
    uint32_t releaser = manner == MANNER_REALLOC ? change->stack : STACK_EMPTY;
    sums_add_death(&layer->ledger.sums, piece->origin, is_last, piece->end - piece->start, piece->born_us,
                   (struct release){change->books->now_us, releaser, manner});
}

// Calls are recorded once they are done. By then another thread may have mapped what one gave up.
static bool came_since(const struct change *change, const struct extent *piece)
{
    return piece->stamp && !wire_before(piece->stamp, change->record->began);
}

enum reach { ALL, OLDER_THAN_THE_CALL };

static void clear_in(const struct change *change, struct extents *extents, struct layer *layer,
                     struct extent range, enum reach reach, enum death_manner manner)
{
    const extent_list *pieces = extents_cut(extents, range.start, range.end);
    vector_for_each(piece, pieces) {
        if (reach == OLDER_THAN_THE_CALL && came_since(change, piece))
            extents_put(extents, *piece);
        else
            release(change, layer, piece, manner);
    }
}

static void clear(const struct change *change, struct extent range, enum reach reach,
                  enum death_manner manner)
{
    clear_in(change, &change->mappings->mapped, change->books->mmap, range, reach, manner);
    clear_in(change, &change->mappings->heaps, change->books->brk, range, reach, manner);
    clear_in(change, &change->mappings->given_back, NULL, range, reach, manner);
}

// Empty where no kernel could have accepted it.
static struct extent pages_at(uint64_t start, uint64_t size)
{
    bool is_sound = start < ADDRESS_LIMIT && size < ADDRESS_LIMIT - start - MACHINE_PAGE_SIZE &&
                    start % MACHINE_PAGE_SIZE == 0;
    return (struct extent){start, is_sound ? start + ROUND_UP(size, MACHINE_PAGE_SIZE) : start};
}

static void take_mmap(const struct change *change, const struct wire_mapping *record)
{
    struct extent extent = pages_at(record->result, record->arguments[1]);
    uint32_t protection = (uint32_t)record->arguments[2], flags = (uint32_t)record->arguments[3];
    extent.flags = (protection ? 0 : EXTENT_RESERVED) | (flags & MAP_ANONYMOUS ? 0 : EXTENT_FILE) |
                   (flags & MAP_SHARED ? EXTENT_SHARED : 0);
    if (flags & MAP_STACK)
        extent.flags |= EXTENT_STACK;
    else if (record->is_in_allocator || change->is_from_libc)
        extent.flags |= EXTENT_ALLOCATOR;
    clear(change, extent, ALL, MANNER_FREE);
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
        moved.flags = record->is_in_allocator || change->is_from_libc ? EXTENT_ALLOCATOR : EXTENT_OLDER;
    if (!(record->arguments[3] & KEEPS_OLD_MAPPING))
        clear(change, old, OLDER_THAN_THE_CALL, MANNER_REALLOC);
    clear(change, moved, ALL, MANNER_FREE);
    add(change, SOURCE_MMAP, moved, true);
}

// An arena that grows or shrinks at `top` shows that it has taken back all below.
static void take_back_below(const struct change *change, uint64_t top)
{
    const extent_list *pieces =
        extents_cut(&change->mappings->given_back, ROUND_DOWN(top, ARENA_HEAP_SIZE), top);
    vector_for_each(piece, pieces) {
        extent_drop(piece);
        count_in(change, &change->mappings->heaps, change->books->brk, *piece);
    }
}

static void grow_heap(const struct change *change, struct extent extent)
{
    clear_in(change, &change->mappings->heaps, change->books->brk, extent, ALL, MANNER_UNSEEN);
    clear_in(change, &change->mappings->given_back, NULL, extent, ALL, MANNER_UNSEEN);
    add(change, SOURCE_BRK, extent, false);
}

static void take_mprotect(const struct change *change, const struct wire_mapping *record)
{
    struct extent range = pages_at(record->arguments[0], record->arguments[1]);
    uint32_t protection = (uint32_t)record->arguments[2], reserved = protection ? 0 : EXTENT_RESERVED;
    const struct extent *known = extents_find(&change->mappings->mapped, range.start);
    // libc makes only two things usable so: an arena's heap, and a thread's stack.
    bool grows_arena = change->is_from_libc && protection == (PROT_READ | PROT_WRITE) &&
                       !(known && known->flags & EXTENT_STACK);
    const extent_list *pieces = extents_cut(&change->mappings->mapped, range.start, range.end);
    vector_for_each(piece, pieces) {
        if ((piece->flags & EXTENT_RESERVED) == reserved) {
            extents_put(&change->mappings->mapped, *piece);
            continue;
        }
        release(change, change->books->mmap, piece, MANNER_REALLOC);
        piece->flags ^= EXTENT_RESERVED;
        piece->flags = grows_arena ? (piece->flags & ~EXTENT_OLDER) | EXTENT_ALLOCATOR : piece->flags;
        add(change, SOURCE_MMAP, *piece, true);
    }
    if (grows_arena && change->books->brk) {
        range.flags = HEAP_OF_ARENA;
        take_back_below(change, range.start);
        grow_heap(change, range);
    }
}

// malloc_trim also gives up pages in the middle of a heap, which is not that heap shrinking.
static void take_madvise(const struct change *change, const struct wire_mapping *record)
{
    struct mappings *mappings = change->mappings;
    struct extent range = pages_at(record->arguments[0], record->arguments[1]);
    const struct extent *last = extents_find(&mappings->heaps, range.end - 1);
    last = last ? last : extents_find(&mappings->given_back, range.end - 1);
    if (!change->is_from_libc || !last || !(last->flags & HEAP_OF_ARENA) ||
        (range.end % ARENA_HEAP_SIZE && extents_find(&mappings->heaps, range.end)))
        return;
    take_back_below(change, range.end - (range.end % ARENA_HEAP_SIZE == 0));
    const extent_list *pieces = extents_cut(&mappings->heaps, range.start, range.end);
    vector_for_each(piece, pieces) {
        release(change, change->books->brk, piece, MANNER_FREE);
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
        clear_in(change, &change->mappings->heaps, change->books->brk, (struct extent){to, from}, ALL,
                 MANNER_FREE);
}

bool mappings_take(struct mappings *mappings, const struct mapping_books *books,
                   const struct wire_mapping *record)
{
    struct change change = {mappings, books, record, catalogue_stack(books->catalogue, record->stack),
                            catalogue_is_in_libc(books->catalogue, record->caller)};
    if (change.stack == ID_NONE || books->thread == ID_NONE)
        return false;
    switch (record->call) {
    case CALL_MMAP:
        take_mmap(&change, record);
        break;
    case CALL_MUNMAP:
        clear(&change, pages_at(record->arguments[0], record->arguments[1]), OLDER_THAN_THE_CALL,
              MANNER_FREE);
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

void mappings_release_all(struct mappings *mappings, const struct mapping_books *books)
{
    clear(&(struct change){mappings, books}, (struct extent){0, UINT64_MAX}, ALL, MANNER_EXEC);
}
