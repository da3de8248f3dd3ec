#include "reader/heap/holders/scripts/ruby/pages.h"

// The descriptor's start of the slots is followed by a free list, two links, and bitmaps. Of those, the marks
// come second.
static uint64_t marks_after(const struct ruby *ruby, uint64_t start_at)
{
    uint64_t bits = ((uint64_t)1 << ruby->at.page_bits) / SMALLEST_SLOT;
    return start_at + 4 * (uint64_t)WORD_SIZE + ROUND_UP(bits, 64) / 8;
}

// What such an object points to may have been swept, and its slot given to any other.
static bool is_dead(struct ruby *ruby, const struct ruby_page *page, uint64_t slot)
{
    uint64_t bit = slot % ((uint64_t)1 << ruby->at.page_bits) / SMALLEST_SLOT;
    return page->marks && !(script_u8(ruby->memory, page->marks + bit / 8) >> bit % 8 & 1);
}

// A page's first word points to its descriptor, which starts with the size and number of its slots. One of
// the next few words points back. Sets a count of 0 for a page that awaits its next use.
static bool read_page(struct ruby *ruby, uint64_t address, uint64_t descriptor, struct ruby_page *page)
{
    enum { LARGEST_SLOT = 640, AWAITS_SWEEP = 1 };
    struct {
        uint16_t slot_size, slot_count;
        uint64_t words[6];
    } content;
    if (!descriptor || descriptor % WORD_SIZE ||
        !script_read(ruby->memory, descriptor, &content, sizeof content))
        return false;
    uint64_t size = content.slot_size, room = (uint64_t)1 << ruby->at.page_bits;
    bool is_size = size && size % SMALLEST_SLOT == 0 && LARGEST_SLOT % size == 0;
    bool has_marks = ruby_u32(ruby, descriptor + ruby->at.page_flags) & AWAITS_SWEEP;
    for (size_t i = 0; i < LENGTH(content.words); i++) {
        uint64_t offset = content.words[i] - address;
        *page = (struct ruby_page){content.words[i], content.slot_size, content.slot_count};
        if (has_marks)
            page->marks =
                marks_after(ruby, descriptor + offsetof(__typeof__(content), words) + i * WORD_SIZE);
        if (!offset && !size && !page->slot_count && ruby->release >= RUBY_3_4)
            return true;
        if (is_size && offset && offset < 2 * size && page->start % SMALLEST_SLOT == 0 &&
            page->slot_count == (room - offset) / size)
            return true;
    }
    return false;
}

static void take_slots(struct ruby *ruby, const struct ruby_page *page, struct script_blocks *blocks)
{
    id_map_intern(&ruby->page_ids, page->start >> ruby->at.page_bits, (uint32_t)ruby->pages.count);
    vector_push(&ruby->pages, *page);
    for (uint64_t slot = page->start, left = page->slot_count; left--; slot += page->slot_size) {
        uint64_t flags = ruby_word(ruby, slot);
        if (!flags)
            continue;
        script_add_block(blocks, slot, page->slot_size);
        if ((flags & T_MASK) == T_DATA)
            vector_push(&ruby->data_objects, slot);
        else if ((flags & INTERNAL_TYPE_MASK) == INTERNAL_ISEQ && !is_dead(ruby, page, slot))
            vector_push(&ruby->codes, slot);
        else if ((flags & INTERNAL_TYPE_MASK) == INTERNAL_METHOD_ENTRY && !is_dead(ruby, page, slot))
            vector_push(&ruby->methods, slot);
    }
}

// Pieces skip what the program has only reserved.
static void search(struct ruby *ruby, uint64_t start, uint64_t end, struct script_blocks *blocks)
{
    uint64_t size = (uint64_t)1 << ruby->at.page_bits;
    const struct piece *piece;
    for (uint64_t at = ROUND_UP(start, size); (piece = space_next_piece(ruby->memory->space, at, end));) {
        for (at = ROUND_UP(piece->start, size); at < piece->end; at += size) {
            struct ruby_page page;
            if (at + size > end || !read_page(ruby, at, piece->words[(at - piece->start) / WORD_SIZE], &page))
                continue;
            ranges_add(&blocks->memory, at, at + size);
            if (page.slot_count)
                take_slots(ruby, &page, blocks);
        }
    }
}

void ruby_find_pages(struct ruby *ruby, const struct heap *heap, struct script_blocks *blocks)
{
    AUTO_FREE range_list outside = script_memory_outside(heap, ruby->memory->space);
    vector_for_each(range, &outside)
        search(ruby, range->start, range->end, blocks);
}

enum {
    TRANSIENT_SIZE = 32 << 20,
    TRANSIENT_PART = 32 << 10,
    TRANSIENT_HEADER = 16,
    TRANSIENT_MAGIC = 0xfeab
};

// A part starts with the number of its used bytes, and a buffer with the magic number and its size.
static void take_transient_part(struct ruby *ruby, uint64_t part, struct script_blocks *blocks)
{
    uint64_t at = part + TRANSIENT_HEADER, end = at + (uint16_t)ruby_u32(ruby, part);
    while (at < end) {
        uint32_t header = ruby_u32(ruby, at), size = header >> 16;
        if ((uint16_t)header != TRANSIENT_MAGIC || size < TRANSIENT_HEADER ||
            at + size > part + TRANSIENT_PART)
            break;
        script_add_block(blocks, at, size);
        at += size;
    }
    // A thread may be about to write the header.
    if (at < end)
        script_add_block(blocks, at, MINIMUM(end, part + TRANSIENT_PART) - at);
}

// The address is followed by the number of parts, which form lists by their second words.
void ruby_try_transient_heap(struct ruby *ruby, uint64_t place)
{
    uint64_t start = ruby_word(ruby, place);
    if (ruby->release <= RUBY_3_2 && start % TRANSIENT_PART == 0 &&
        ruby_u32(ruby, place + WORD_SIZE) == TRANSIENT_SIZE / TRANSIENT_PART &&
        (ruby_word(ruby, start + TRANSIENT_PART + WORD_SIZE) - start < TRANSIENT_SIZE ||
         ruby_word(ruby, start + WORD_SIZE) - start < TRANSIENT_SIZE))
        ruby->transient_heap = (struct range){start, start + TRANSIENT_SIZE};
}

// In a mapping, the parts that have never been used take next to no memory, and do not count as free.
void ruby_add_transient_blocks(struct ruby *ruby, const struct heap *heap, struct script_blocks *blocks)
{
    bool is_from_malloc = ranges_contain(&heap->accounted, ruby->transient_heap.start);
    for (uint64_t part = ruby->transient_heap.start; part < ruby->transient_heap.end;
         part += TRANSIENT_PART) {
        if (!is_from_malloc && !ruby_u32(ruby, part + TRANSIENT_HEADER))
            continue;
        ranges_add(&blocks->memory, part, part + TRANSIENT_PART);
        take_transient_part(ruby, part, blocks);
    }
}
