#include "reader/heap/malloc/glibc/arenas.h"

// These offsets count words from the field `top`. That part of the structure has changed only once, when
// glibc 2.23 added attached_threads.
enum {
    FIRST_BIN = 2,
    NEXT = FIRST_BIN + 2 * BIN_COUNT + 2,
    ATTACHED_THREADS = NEXT + 2,
    WORDS_FROM_TOP = ATTACHED_THREADS + 3,
};

// The fields before `top` vary in size. They are a lock and flags, the fastbins up to glibc 2.42, and
// have_fastchunks since 2.27.
enum { HEAD_BARE = 8, HEAD_OLD = HEAD_BARE + FASTBIN_COUNT * WORD_SIZE, HEAD_USUAL = HEAD_OLD + WORD_SIZE };
enum { MOST_ARENAS = 1 << 14, MOST_MAIN_ARENAS = 16 };

struct layout {
    uint64_t head;
    bool counts_threads;
};

// Both links of an empty bin point 16 bytes before the bin. Some bins are always empty, because no size maps
// to them.
static bool has_bins(const uint64_t *words, uint64_t top_at)
{
    unsigned empty = 0;
    for (size_t bin = 0; bin < BIN_COUNT; bin++) {
        const uint64_t *links = words + FIRST_BIN + 2 * bin, own = top_at + 2 * bin * WORD_SIZE;
        if (!links[0] || !links[1])
            return false;
        empty += links[0] == own && links[1] == own;
    }
    return empty >= 2;
}

static bool read_arena(struct space *space, uint64_t address, struct layout layout, struct arena *arena)
{
    uint64_t words[WORDS_FROM_TOP], top_at = address + layout.head;
    if (address >= SPACE_END || !space_read(space, top_at, words, sizeof words) || !has_bins(words, top_at))
        return false;
    size_t system_at = ATTACHED_THREADS + layout.counts_threads;
    *arena = (struct arena){
        {address, top_at + (system_at + 2) * WORD_SIZE}, words[0], words[NEXT], words[system_at]};
    arena->first_bin = top_at + (uint64_t)FIRST_BIN * WORD_SIZE;
    arena->has_fastbins = layout.head >= HEAD_OLD;
    if (arena->has_fastbins)
        space_read(space, top_at - sizeof arena->fastbins, arena->fastbins, sizeof arena->fastbins);
    return true;
}

// Follows the circular list of arenas. Returns true if it comes back to its start.
static bool add_ring(struct space *space, arena_list *arenas, uint64_t top_at, uint64_t head)
{
    // In a glibc without attached_threads, this word is system_mem.
    uint64_t threads_or_bytes = space_word(space, top_at + (uint64_t)ATTACHED_THREADS * WORD_SIZE);
    struct layout layout = {head,
                            head != HEAD_OLD || (threads_or_bytes && threads_or_bytes < space->page_size)};
    struct arena arena;
    size_t first = arenas->count;
    for (uint64_t address = top_at - head; read_arena(space, address, layout, &arena); address = arena.next) {
        for (size_t i = 0; i < arenas->count; i++) {
            if (arenas->items[i].state.start == address)
                return i == first;
        }
        if (arenas->count == MOST_ARENAS)
            break;
        arena.is_main = arenas->count == first;
        vector_push(arenas, arena);
    }
    return false;
}

static bool add_main_arena(struct space *space, arena_list *arenas, uint64_t top_at)
{
    // The commonest layout is tried again last, so that its result is the one kept of a broken list.
    static const uint64_t heads[] = {HEAD_USUAL, HEAD_OLD, HEAD_BARE, HEAD_USUAL};
    size_t before = arenas->count;
    for (size_t i = 0; i < LENGTH(heads); i++) {
        arenas->count = before;
        if (add_ring(space, arenas, top_at, heads[i]))
            return true;
    }
    return arenas->count == before;
}

static bool is_known(const arena_list *arenas, uint64_t address)
{
    vector_for_each(arena, arenas) {
        if (address >= arena->state.start && address < arena->state.end)
            return true;
    }
    return false;
}

// A thread's arena lies at the start of a heap, whose first word points to it.
static bool is_threads_arena(struct space *space, uint64_t top_at)
{
    uint64_t page = ROUND_DOWN(top_at, space->page_size);
    return top_at - space_word(space, page) <= HEAD_USUAL && space_word(space, page) - page <= 64;
}

// Returns the address of `top` if this word is an arena's last bin, or else 0. That bin is always empty, and
// the bitmap of bins follows it.
static uint64_t top_before(const struct piece *piece, size_t index, struct space *space)
{
    uint64_t address = piece->start + index * WORD_SIZE, own = address - 2 * (uint64_t)WORD_SIZE;
    if (piece->words[index] != own || space_word(space, address + WORD_SIZE) != own ||
        space_word(space, address + 2 * (uint64_t)WORD_SIZE) == address)
        return 0;
    uint64_t top_at = own - 2 * (uint64_t)(BIN_COUNT - 1) * WORD_SIZE;
    // The link to the next arena tells the last bin from any other that ends a run of empty bins.
    uint64_t next = space_word(space, top_at + (uint64_t)NEXT * WORD_SIZE);
    bool is_alone = top_at - next <= HEAD_USUAL;
    return is_alone ||
                   (next % space->page_size && space_word(space, ROUND_DOWN(next, space->page_size)) == next)
               ? top_at
               : 0;
}

bool arenas_find(struct space *space, arena_list *arenas)
{
    bool whole = true;
    unsigned tried = 0;
    vector_for_each(region, &space->regions) {
        // A main arena is in a module's initialised data. A truncated core may not say which regions those
        // are.
        if (!(region->flags & REGION_WRITABLE) || region->flags & REGION_SHARED ||
            (space->knows_files && !(region->flags & REGION_FILE)))
            continue;
        const struct piece *piece;
        for (uint64_t at = region->start; (piece = space_next_piece(space, at, region->end));
             at = piece->end) {
            for (size_t i = 0; i < (piece->end - piece->start) / WORD_SIZE && tried < MOST_MAIN_ARENAS; i++) {
                uint64_t top_at = top_before(piece, i, space);
                if (!top_at || is_known(arenas, top_at) || is_threads_arena(space, top_at))
                    continue;
                size_t before = arenas->count;
                whole &= add_main_arena(space, arenas, top_at);
                tried += arenas->count > before;
            }
        }
    }
    return whole;
}
