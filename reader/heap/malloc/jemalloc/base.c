#include "reader/heap/malloc/jemalloc/base.h"

// Each mapping starts with this.
struct base_header {
    uint64_t size, next;
    struct extent_header unused; // the rest of the mapping
};

static bool is_header(const struct space *space, const struct base_header *header, uint64_t at)
{
    return header->size && header->size % JEMALLOC_HUGE_PAGE == 0 && header->size < SPACE_END &&
           header->next % JEMALLOC_HUGE_PAGE == 0 && header->unused.size < header->size &&
           header->unused.address + header->unused.size == at + header->size &&
           space_region(space, at + header->size - 1);
}

static void find_mappings(struct jemalloc_base *base, struct space *space)
{
    uint64_t at = 0;
    vector_for_each(region, &space->regions) {
        if (!region_is_anonymous_data(region) || region->flags & REGION_NO_POINTERS)
            continue;
        at = MAXIMUM(at, ROUND_UP(region->start, JEMALLOC_HUGE_PAGE));
        while (at < region->start + region->stored_size) {
            struct base_header header;
            bool is_base = space_read(space, at, &header, sizeof header) && is_header(space, &header, at);
            if (is_base)
                ranges_add(&base->mappings, at, header.unused.address);
            at += is_base ? header.size : JEMALLOC_HUGE_PAGE;
        }
    }
}

// Other structures may really hold a block, such as the program's extent hooks or an array of caches.
static bool is_extent_address(const struct piece *piece, size_t word)
{
    const uint64_t largest_extent = (uint64_t)1 << 40;
    return word * WORD_SIZE % DESCRIPTOR_ALIGNMENT == offsetof(struct extent_header, address) &&
           piece->words[word + 1] >= JEMALLOC_PAGE && piece->words[word + 1] < largest_extent;
}

// Since 5.3, each bin of free extents remembers the address of its oldest, even after that was reused.
static bool is_oldest_address(const struct jemalloc_base *base, struct space *space, uint64_t place)
{
    enum { MOST_PENDING = 1 << 20 };
    struct {
        uint64_t tree, pending, serial_number, address;
    } bins[2];
    space_read(space, place + WORD_SIZE - sizeof *bins, bins, sizeof bins);
    for (size_t i = 0; i < LENGTH(bins); i++) {
        if ((bins[i].tree && !ranges_contain(&base->mappings, bins[i].tree)) ||
            bins[i].pending >= MOST_PENDING || bins[i].serial_number > UINT32_MAX ||
            bins[i].address % JEMALLOC_PAGE)
            return false;
    }
    return true;
}

static void sort_words(struct jemalloc_base *base, struct space *space, const struct piece *piece)
{
    for (size_t i = 0; i < (piece->end - piece->start) / WORD_SIZE; i++) {
        uint64_t word = piece->words[i], place = piece->start + i * WORD_SIZE;
        if (word < JEMALLOC_PAGE || word >= SPACE_END || word % WORD_SIZE)
            continue;
        if (is_extent_address(piece, i)) {
            ranges_add(&base->extent_addresses, place, place + WORD_SIZE);
        } else if (word % JEMALLOC_PAGE == 0 && is_oldest_address(base, space, place)) {
            ranges_add(&base->oldest_addresses, place, place + WORD_SIZE);
        } else if (!ranges_contain(&base->mappings, word)) {
            const struct region *region = space_region(space, word);
            if (region && region->flags & REGION_WRITABLE)
                vector_push(&base->pointers, word);
        }
    }
}

void jemalloc_base_init(struct jemalloc_base *base, struct space *space)
{
    *base = (struct jemalloc_base){0};
    find_mappings(base, space);
    vector_for_each(mapping, &base->mappings) {
        const struct piece *piece;
        for (uint64_t at = mapping->start;
             at < mapping->end && (piece = space_next_piece(space, at, mapping->end)); at = piece->end)
            sort_words(base, space, piece);
    }
}

void jemalloc_base_deinit(struct jemalloc_base *base)
{
    vector_deinit(&base->mappings);
    vector_deinit(&base->extent_addresses);
    vector_deinit(&base->oldest_addresses);
    vector_deinit(&base->pointers);
}

bool jemalloc_base_contains(const struct jemalloc_base *base, uint64_t address, uint64_t size)
{
    const struct range *mapping = vector_range_at(&base->mappings, address);
    return mapping && size <= mapping->end - address;
}
