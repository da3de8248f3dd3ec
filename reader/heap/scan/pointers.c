#include "reader/heap/scan/pointers.h"

#include "reader/heap/scan/edges.h"
#include "share/util/hash.h"

enum {
    ADDRESS_BITS = 47, // the kernel maps nothing higher unless it is asked to
    ZONE_SHIFT = 32,
    ZONES = 1 << (ADDRESS_BITS - ZONE_SHIFT),
    TOP_BYTE = 5, // the highest that is part of an address
    LOW_TAGS = 16,
    TAGGED_REACH = 256,
    LINE = 64, // bytes, for which a mask has a bit each
    BATCH = 256,
    MISS_KINDS = 1 << 10,
};

#define ALIGNED_ENDS ((uint64_t)0x8080808080808080)

struct miss {
    uint64_t kind, place;
};

struct line_masks {
    uint64_t top_bytes, zeros;
};

struct pointer_finder {
    const struct block_index *index;
    uint64_t address_mask;
    // These filter the words before any lookup. A zone is an aligned 4 GiB of addresses.
    bool has_blocks[ZONES];
    VECTOR(uint8_t) top_bytes; // of the blocks above the first zone
    uint64_t first_zone_end; // of its blocks, or 0

    uint64_t previous_end;
    struct line_masks previous; // of the line that ends there

    struct miss misses[MISS_KINDS]; // the latest of each kind, by a hash; see is_shifted_number()

    // The words that wait for a lookup.
    uint64_t places[BATCH + LINE], words[BATCH + LINE];
    VECTOR(struct pointer) found;
};

static uint64_t address_mask(const struct block_index *index)
{
    return index->end >> ADDRESS_BITS ? SPACE_END - 1 : ((uint64_t)1 << ADDRESS_BITS) - 1;
}

// Returns the block if the word holds it. No block starts between this one and the word's address.
static uint32_t judge(const struct block_index *index, uint32_t id, uint64_t word, uint64_t place)
{
    if (id == ID_NONE)
        return ID_NONE;
    const struct heap_block *block = &index->blocks[id];
    uint64_t address = word & address_mask(index), offset = address - block->start;
    bool is_tagged = word != address, is_unaligned = place % WORD_SIZE != 0;
    // Small numbers and their neighbours often make up a low address, as in a program that is not PIE.
    bool is_low = !(address >> ZONE_SHIFT);
    uint64_t reach =
        MAXIMUM((uint64_t)block->size - block->slack, MINIMUM(block->start & -block->start, LOW_TAGS) - 1);
    if (is_low && is_unaligned)
        return !is_tagged && !offset ? id : ID_NONE;
    // Of the 2^47 values of a random word without its tag, too many would lie in a large block.
    if (is_tagged)
        reach = MINIMUM(reach, is_low || is_unaligned ? LOW_TAGS - 1 : TAGGED_REACH);
    return offset <= reach ? id : ID_NONE;
}

uint32_t pointer_target(const struct block_index *index, uint64_t word, uint64_t place)
{
    uint64_t address = word & address_mask(index);
    uint32_t nearest;
    block_index_find_nearest(index, &address, 1, &nearest);
    return judge(index, nearest, word, place);
}

static void add_zone(struct pointer_finder *finder, uint64_t zone)
{
    uint8_t top_byte = (uint8_t)(zone >> (8 * TOP_BYTE - ZONE_SHIFT));
    finder->has_blocks[zone % ZONES] = true;
    if (zone &&
        !(finder->top_bytes.count && memchr(finder->top_bytes.items, top_byte, finder->top_bytes.count)))
        vector_push(&finder->top_bytes, top_byte);
}

struct pointer_finder *pointer_finder_new(const struct block_index *index)
{
    struct pointer_finder *finder = must_calloc(1, sizeof *finder);
    finder->index = index;
    finder->address_mask = address_mask(index);
    vector_for_each(cluster, &index->clusters) {
        for (uint64_t zone = cluster->start >> ZONE_SHIFT; zone <= (cluster->end - 1) >> ZONE_SHIFT; zone++)
            add_zone(finder, zone);
        if (!(cluster->start >> ZONE_SHIFT))
            finder->first_zone_end = cluster->end;
    }
    return finder;
}

void pointer_finder_free(struct pointer_finder *finder)
{
    vector_deinit(&finder->top_bytes);
    vector_deinit(&finder->found);
    free(finder);
}

// A counter or an id, read together with the last bytes of the field before it, sooner or later equals the
// low address of a block. It gives itself away in the records nearby: there, the same bytes at the same
// alignment start words that point to no block. So each such miss is remembered.
static bool is_shifted_number(struct pointer_finder *finder, struct pointer pointer, uint64_t word)
{
    enum { NEARBY = 16 << 10, RECORD_ALIGNMENT = 16 };
    uint64_t bytes_before = -pointer.place % sizeof(uint32_t);
    if (likely(!bytes_before || word >> ZONE_SHIFT))
        return false;
    uint64_t kind = (word & (((uint64_t)1 << 8 * bytes_before) - 1)) * RECORD_ALIGNMENT +
                    pointer.place % RECORD_ALIGNMENT;
    struct miss *miss = &finder->misses[hash_pair(kind, 0) % MISS_KINDS];
    if (pointer.target == ID_NONE)
        *miss = (struct miss){kind, pointer.place};
    return miss->kind == kind && pointer.place - miss->place < NEARBY;
}

static void look_up_waiting(struct pointer_finder *finder, size_t count)
{
    uint64_t addresses[LENGTH(finder->words)];
    uint32_t nearest[LENGTH(finder->words)];
    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        addresses[i] = finder->words[i] & finder->address_mask;
    block_index_find_nearest(finder->index, addresses, count, nearest);
    vector_reserve(&finder->found, finder->found.count + count);
    struct pointer *next = finder->found.items + finder->found.count;
    for (size_t i = 0; i < count; i++) {
        *next = (struct pointer){finder->places[i],
                                 judge(finder->index, nearest[i], finder->words[i], finder->places[i])};
        if (next->target != ID_NONE)
            next->target_offset = edge_offset(finder->words[i] - finder->index->blocks[next->target].start);
        next += !is_shifted_number(finder, *next, finder->words[i]) && next->target != ID_NONE;
    }
    finder->found.count = (size_t)(next - finder->found.items);
}

ALWAYS_INLINE uint64_t match_line(const uint8_t *line, uint8_t value)
{
    uint64_t mask = 0;
#pragma GCC unroll 4
    for (unsigned at = 0; at < LINE; at += MACHINE_COMPARED_BYTES)
        mask |= (uint64_t)machine_match_bytes(line + at, value) << at;
    return mask;
}

// Turns a mask of bytes into one of the words that end at each byte, and have a marked byte at this index.
ALWAYS_INLINE uint64_t words_with(uint64_t mask, uint64_t previous, unsigned byte)
{
    unsigned shift = WORD_SIZE - 1 - byte;
    return shift ? mask << shift | previous >> (LINE - shift) : mask;
}

// Returns a bit for each byte of the line at which a word that may be a pointer ends. Comparing the bytes
// side by side is much quicker than trying each word.
ALWAYS_INLINE uint64_t likely_ends(const struct pointer_finder *finder, const uint8_t *line,
                                   struct line_masks *masks)
{
    struct line_masks before = *masks;
    *masks = (struct line_masks){0};
    vector_for_each(top_byte, &finder->top_bytes)
        masks->top_bytes |= match_line(line, *top_byte);
    uint64_t ends = words_with(masks->top_bytes, before.top_bytes, TOP_BYTE);
    if (!finder->first_zone_end)
        return ends;
    uint64_t zeros = masks->zeros = match_line(line, 0);
    return ends | (zeros & words_with(zeros, before.zeros, 6) & words_with(zeros, before.zeros, 5) &
                   words_with(zeros, before.zeros, 4) &
                   ~(words_with(zeros, before.zeros, 3) & words_with(zeros, before.zeros, 2)));
}

ALWAYS_INLINE bool may_point(const struct pointer_finder *finder, uint64_t word, struct range blocks)
{
    return finder->has_blocks[(word >> ZONE_SHIFT) % ZONES] &
           ((word & finder->address_mask) - blocks.start < blocks.end - blocks.start);
}

// Returns the ends of the unaligned words among `ends` that are worth a lookup.
ALWAYS_INLINE uint64_t filter_unaligned(const struct pointer_finder *finder, const uint8_t *line,
                                        uint64_t ends, struct range blocks)
{
    uint64_t kept = 0;
    for (ends &= ~ALIGNED_ENDS; ends; ends &= ends - 1) {
        uint64_t word;
        memcpy(&word, line + __builtin_ctzll(ends) + 1 - WORD_SIZE, sizeof word);
        bool is_possible =
            (word >> ZONE_SHIFT != 0) | ((word < finder->first_zone_end) & (word % WORD_SIZE == 0));
        kept |= ends & -ends & -(uint64_t)(is_possible & may_point(finder, word, blocks));
    }
    return kept;
}

const struct pointer *pointer_finder_search(struct pointer_finder *finder, const struct piece *piece,
                                            size_t *count)
{
    const struct range blocks = {finder->index->start, finder->index->end};
    struct line_masks masks =
        piece->start == finder->previous_end ? finder->previous : (struct line_masks){0};
    const uint8_t *line = (const uint8_t *)piece->words;
    size_t waiting = 0;
    finder->found.count = 0;
    for (uint64_t at = piece->start, end = piece->end; at < end; at += LINE, line += LINE) {
        uint64_t unaligned = filter_unaligned(finder, line, likely_ends(finder, line, &masks), blocks), word;
        if (unlikely(unaligned)) {
            for (uint64_t ends = unaligned | ALIGNED_ENDS; ends; ends &= ends - 1) {
                int offset = __builtin_ctzll(ends) + 1 - WORD_SIZE;
                memcpy(&word, line + offset, sizeof word);
                finder->places[waiting] = at + (uint64_t)(int64_t)offset;
                finder->words[waiting] = word;
                waiting += may_point(finder, word, blocks);
            }
        } else {
#pragma GCC unroll 8
            for (unsigned offset = 0; offset < LINE; offset += WORD_SIZE) {
                memcpy(&word, line + offset, sizeof word);
                finder->places[waiting] = at + offset;
                finder->words[waiting] = word;
                waiting += may_point(finder, word, blocks);
            }
        }
        if (waiting >= BATCH) {
            look_up_waiting(finder, waiting);
            waiting = 0;
        }
    }
    look_up_waiting(finder, waiting);
    finder->previous = masks;
    finder->previous_end = piece->end;
    *count = finder->found.count;
    return finder->found.items;
}
