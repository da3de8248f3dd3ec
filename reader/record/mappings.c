#include "reader/record/mappings.h"

#include "share/mapping_calls.h"

#include <sys/mman.h>

#define ADDRESS_LIMIT ((uint64_t)1 << BLOCK_FIELD_BITS)

// glibc gives each thread's arena heaps of this size and alignment.
enum { ARENA_HEAP_SIZE = 64 << 20 };
// The flag of a span in `heaps`.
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
    spans_deinit(&mappings->mapped);
    spans_deinit(&mappings->heaps);
    spans_deinit(&mappings->given_back);
}

void mappings_seed(struct mappings *mappings, const struct memory_map *map)
{
    vector_for_each(mapping, &map->mappings) {
        if (mapping->end <= ADDRESS_LIMIT && !mapping->readable && !mapping->writable && !mapping->executable)
            spans_put(&mappings->mapped,
                      (struct span){mapping->start, mapping->end, .origin = ID_NONE,
                                    .flags = SPAN_OLDER | SPAN_RESERVED | (mapping->inode ? SPAN_FILE : 0)});
    }
}

static uint32_t group_of(struct catalogue *catalogue, uint32_t flags)
{
    const char *name = flags & SPAN_RESERVED ? "[reserved]"
                       : flags & SPAN_FILE   ? "[file]"
                       : flags & SPAN_SHARED ? "[shared]"
                                             : "[anonymous]";
    return catalogue_frame_of_text(catalogue, FRAME_GROUP, name, "", 0);
}

static void count_in(const struct change *change, struct spans *spans, struct layer *layer, struct span span)
{
    span.stamp = change->record->stamp;
    span.born_us = change->books->now_us;
    span.pieces = NULL;
    if (span.origin != ID_NONE)
        ledger_count_birth(&layer->ledger, span.origin, 1, span.end - span.start, span.born_us);
    spans_put(spans, span);
}

static void add(const struct change *change, enum source source, struct span span, bool is_realloc)
{
    const struct mapping_books *books = change->books;
    struct layer *layer = source == SOURCE_MMAP ? books->mmap : books->brk;
    if (span.start >= span.end)
        return;
    span.origin = ID_NONE;
    if (layer)
        span.origin = origins_intern(
            books->origins,
            &(struct origin_facts){change->stack, books->thread, size_class_of(span.end - span.start), source,
                                   is_realloc,
                                   source == SOURCE_MMAP ? group_of(books->catalogue, span.flags) : 0});
    count_in(change, source == SOURCE_MMAP ? &change->mappings->mapped : &change->mappings->heaps, layer,
             span);
}

static void release(const struct change *change, struct layer *layer, struct span *piece,
                    enum death_manner manner)
{
    bool is_last = span_drop(piece);
    if (piece->origin == ID_NONE || !layer)
        return;
    struct block block = {piece->start, piece->end - piece->start, (uint16_t)piece->origin, piece->born_us,
                          piece->origin >> 16};
    uint32_t releaser = manner == MANNER_REALLOC ? change->stack : STACK_EMPTY;
    ledger_count_death(&layer->ledger, &block, is_last,
                       (struct release){change->books->now_us, releaser, manner});
}

// Calls are recorded once they are done. By then another thread may have mapped what one gave up.
static bool came_since(const struct change *change, const struct span *piece)
{
    return piece->stamp && !wire_before(piece->stamp, change->record->began);
}

enum reach { ALL, OLDER_THAN_THE_CALL };

static void clear_in(const struct change *change, struct spans *spans, struct layer *layer, struct span range,
                     enum reach reach, enum death_manner manner)
{
    const span_list *pieces = spans_cut(spans, range.start, range.end);
    vector_for_each(piece, pieces) {
        if (reach == OLDER_THAN_THE_CALL && came_since(change, piece))
            spans_put(spans, *piece);
        else
            release(change, layer, piece, manner);
    }
}

static void clear(const struct change *change, struct span range, enum reach reach, enum death_manner manner)
{
    clear_in(change, &change->mappings->mapped, change->books->mmap, range, reach, manner);
    clear_in(change, &change->mappings->heaps, change->books->brk, range, reach, manner);
    clear_in(change, &change->mappings->given_back, NULL, range, reach, manner);
}

// Empty where no kernel could have accepted it.
static struct span pages_at(uint64_t start, uint64_t size)
{
    bool is_sound = start < ADDRESS_LIMIT && size < ADDRESS_LIMIT - start - MACHINE_PAGE_SIZE &&
                    start % MACHINE_PAGE_SIZE == 0;
    return (struct span){start, is_sound ? start + ROUND_UP(size, MACHINE_PAGE_SIZE) : start};
}

static void take_mmap(const struct change *change, const struct wire_mapping *record)
{
    struct span span = pages_at(record->result, record->arguments[1]);
    uint32_t protection = (uint32_t)record->arguments[2], flags = (uint32_t)record->arguments[3];
    span.flags = (protection ? 0 : SPAN_RESERVED) | (flags & MAP_ANONYMOUS ? 0 : SPAN_FILE) |
                 (flags & MAP_SHARED ? SPAN_SHARED : 0);
    if (flags & MAP_STACK)
        span.flags |= SPAN_STACK;
    else if (record->is_in_allocator || change->is_from_libc)
        span.flags |= SPAN_ALLOCATOR;
    clear(change, span, ALL, MANNER_FREE);
    add(change, SOURCE_MMAP, span, false);
}

static void take_mremap(const struct change *change, const struct wire_mapping *record)
{
    enum { KEEPS_OLD_MAPPING = 4 }; // MREMAP_DONTUNMAP, which older headers lack
    struct span old = pages_at(record->arguments[0], record->arguments[1]);
    struct span moved = pages_at(record->result, record->arguments[2]);
    const struct span *known = spans_find(&change->mappings->mapped, old.start);
    if (known && !came_since(change, known))
        moved.flags = known->flags;
    else
        moved.flags = record->is_in_allocator || change->is_from_libc ? SPAN_ALLOCATOR : SPAN_OLDER;
    if (!(record->arguments[3] & KEEPS_OLD_MAPPING))
        clear(change, old, OLDER_THAN_THE_CALL, MANNER_REALLOC);
    clear(change, moved, ALL, MANNER_FREE);
    add(change, SOURCE_MMAP, moved, true);
}

// An arena that grows or shrinks at `top` shows that it has taken back all below.
static void take_back_below(const struct change *change, uint64_t top)
{
    const span_list *pieces = spans_cut(&change->mappings->given_back, ROUND_DOWN(top, ARENA_HEAP_SIZE), top);
    vector_for_each(piece, pieces) {
        span_drop(piece);
        count_in(change, &change->mappings->heaps, change->books->brk, *piece);
    }
}

static void grow_heap(const struct change *change, struct span span)
{
    clear_in(change, &change->mappings->heaps, change->books->brk, span, ALL, MANNER_UNSEEN);
    clear_in(change, &change->mappings->given_back, NULL, span, ALL, MANNER_UNSEEN);
    add(change, SOURCE_BRK, span, false);
}

static void take_mprotect(const struct change *change, const struct wire_mapping *record)
{
    struct span range = pages_at(record->arguments[0], record->arguments[1]);
    uint32_t protection = (uint32_t)record->arguments[2], reserved = protection ? 0 : SPAN_RESERVED;
    const struct span *known = spans_find(&change->mappings->mapped, range.start);
    // libc makes only two things usable so: an arena's heap, and a thread's stack.
    bool grows_arena = change->is_from_libc && protection == (PROT_READ | PROT_WRITE) &&
                       !(known && known->flags & SPAN_STACK);
    const span_list *pieces = spans_cut(&change->mappings->mapped, range.start, range.end);
    vector_for_each(piece, pieces) {
        if ((piece->flags & SPAN_RESERVED) == reserved) {
            spans_put(&change->mappings->mapped, *piece);
            continue;
        }
        release(change, change->books->mmap, piece, MANNER_REALLOC);
        piece->flags ^= SPAN_RESERVED;
        piece->flags = grows_arena ? (piece->flags & ~SPAN_OLDER) | SPAN_ALLOCATOR : piece->flags;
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
    struct span range = pages_at(record->arguments[0], record->arguments[1]);
    const struct span *last = spans_find(&mappings->heaps, range.end - 1);
    last = last ? last : spans_find(&mappings->given_back, range.end - 1);
    if (!change->is_from_libc || !last || !(last->flags & HEAP_OF_ARENA) ||
        (range.end % ARENA_HEAP_SIZE && spans_find(&mappings->heaps, range.end)))
        return;
    take_back_below(change, range.end - (range.end % ARENA_HEAP_SIZE == 0));
    const span_list *pieces = spans_cut(&mappings->heaps, range.start, range.end);
    vector_for_each(piece, pieces) {
        release(change, change->books->brk, piece, MANNER_FREE);
        piece->pieces = NULL;
        spans_put(&mappings->given_back, *piece);
    }
}

static void take_brk(const struct change *change, uint64_t from, uint64_t to)
{
    if (from >= ADDRESS_LIMIT || to >= ADDRESS_LIMIT)
        return;
    if (to > from)
        grow_heap(change, (struct span){from, to});
    else
        clear_in(change, &change->mappings->heaps, change->books->brk, (struct span){to, from}, ALL,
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
    clear(&(struct change){mappings, books}, (struct span){0, UINT64_MAX}, ALL, MANNER_EXEC);
}
