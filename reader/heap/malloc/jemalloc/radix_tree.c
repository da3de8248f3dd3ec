#include "reader/heap/malloc/jemalloc/radix_tree.h"

#include "reader/heap/malloc/jemalloc/busy_threads.h"
#include "reader/heap/modules.h"

#define ADDRESS_END ((uint64_t)1 << ENTRY_CLASS_SHIFT)

// A jemalloc for addresses of 48 bits has two levels. One for 57 bits has three, and no room in an entry's
// pointer for the size class, which takes a second word.
static const struct geometry {
    unsigned height, bits, entry_words; // `bits` index each level
} geometries[] = {{2, 18, 1}, {3, 15, 2}};

// Levels count from the leaves, which are 0.
static uint64_t node_size(const struct geometry *geometry, unsigned level)
{
    return (uint64_t)WORD_SIZE * (level ? 1 : geometry->entry_words) << geometry->bits;
}

static uint64_t slot_span(const struct geometry *geometry, unsigned level)
{
    return (uint64_t)JEMALLOC_PAGE << level * geometry->bits;
}

struct search {
    struct space *space;
    const struct jemalloc_base *base;
    const struct geometry *geometry;
    uint64_t budget; // of pieces to read in what may be leaves
};

// Lists up to `most` words that are not zero: each one's place as the start of a range, and its value.
// Returns how many pieces that took.
static uint64_t list_words(struct space *space, uint64_t start, uint64_t end, size_t most, range_list *words)
{
    uint64_t pieces = 0;
    const struct piece *piece;
    for (uint64_t at = start; at < end && words->count < most && (piece = space_next_piece(space, at, end));
         at = piece->end, pieces++) {
        for (uint64_t place = MAXIMUM(piece->start, start);
             place < MINIMUM(piece->end, end) && words->count < most; place += WORD_SIZE) {
            uint64_t word = piece->words[(place - piece->start) / WORD_SIZE];
            if (word)
                vector_push(words, (struct range){place, place + WORD_SIZE, word});
        }
    }
    return pieces;
}

static bool may_be_node(const struct jemalloc_base *base, uint64_t address, uint64_t size)
{
    return address % DESCRIPTOR_ALIGNMENT == 0 && jemalloc_base_contains(base, address, size);
}

// Lists a node's slots that are in use: each one's index as the start of a range, and its value. Entries of
// two words are packed as those of one are.
static uint64_t list_slots(struct space *space, const struct geometry *geometry, unsigned level,
                           uint64_t node, size_t most, range_list *slots)
{
    enum { FLAG_BITS = 5 };
    uint64_t words = level ? 1 : geometry->entry_words;
    uint64_t pieces = list_words(space, node, node + node_size(geometry, level), most, slots);
    size_t kept = 0;
    vector_for_each(slot, slots) {
        uint64_t word = (slot->start - node) / WORD_SIZE, value = slot->value;
        if (word % words)
            continue;
        if (words > 1) {
            uint64_t details = (uint32_t)space_word(space, slot->end);
            value |= details % (1 << FLAG_BITS) | details >> FLAG_BITS << ENTRY_CLASS_SHIFT;
        }
        slots->items[kept++] = (struct range){word / words, .value = value};
    }
    slots->count = kept;
    return pieces;
}

static uint64_t descriptor_of(uint64_t entry)
{
    return ROUND_DOWN(entry % ADDRESS_END, DESCRIPTOR_ALIGNMENT);
}

static bool read_extent(struct space *space, const struct jemalloc_base *base, uint64_t entry,
                        struct extent *extent)
{
    *extent = (struct extent){.descriptor = descriptor_of(entry), .entry = entry};
    if (!jemalloc_base_contains(base, extent->descriptor, DESCRIPTOR_SIZE) ||
        !space_read(space, extent->descriptor, &extent->header, sizeof extent->header) ||
        extent->header.address >= ADDRESS_END || extent->header.size >= ADDRESS_END)
        return false;
    extent->start = ROUND_DOWN(extent->header.address, JEMALLOC_PAGE);
    extent->end = extent->start + ROUND_DOWN(extent->header.size, JEMALLOC_PAGE);
    return extent->start && extent->start < extent->end;
}

// A node proves itself by an entry whose position is that of its extent's first or last page. Returns that
// page, or 0.
static uint64_t page_in_node(struct search *search, unsigned level, uint64_t node)
{
    enum { TRIED_SLOTS = 16 };
    const struct geometry *geometry = search->geometry;
    AUTO_FREE range_list slots = {0};
    if (!search->budget || !may_be_node(search->base, node, node_size(geometry, level)))
        return 0;
    uint64_t pieces = list_slots(search->space, geometry, level, node, TRIED_SLOTS, &slots);
    search->budget -= MINIMUM(search->budget, pieces + 1);
    vector_for_each(slot, &slots) {
        struct extent extent;
        uint64_t pages[2] = {level ? page_in_node(search, level - 1, slot->value) : 0};
        if (!level && read_extent(search->space, search->base, slot->value, &extent)) {
            pages[0] = extent.start;
            pages[1] = extent.end - JEMALLOC_PAGE;
        }
        for (size_t i = 0; i < LENGTH(pages); i++) {
            if (pages[i] &&
                pages[i] % slot_span(geometry, level + 1) / slot_span(geometry, level) == slot->start)
                return pages[i];
        }
    }
    return 0;
}

// The region's data and the .bss after it.
static struct range static_data(struct space *space, const struct region *region)
{
    const struct region *last = region;
    while (last < vector_last(&space->regions) && last[1].start == last->end &&
           region_is_anonymous_data(last + 1))
        last++;
    uint64_t end = module_end(space, region->start);
    return (struct range){region->start, end ? MINIMUM(last->end, end) : last->end};
}

static void search_module(struct search *search, const struct region *region, range_list *roots)
{
    struct space *space = search->space;
    struct range data = static_data(space, region);
    AUTO_FREE range_list children = {0};
    const struct piece *piece;
    unsigned top = search->geometry->height - 1;
    uint64_t root_size = node_size(search->geometry, top), child_size = node_size(search->geometry, top - 1);
    if (data.end < data.start + root_size)
        return;
    for (uint64_t at = data.start; at < data.end && (piece = space_next_piece(space, at, data.end));
         at = piece->end) {
        for (size_t i = 0; i < (piece->end - piece->start) / WORD_SIZE; i++) {
            if (piece->words[i] && may_be_node(search->base, piece->words[i], child_size))
                vector_push(&children,
                            (struct range){piece->start + i * WORD_SIZE, .value = piece->words[i]});
        }
    }
    vector_for_each(child, &children) {
        if (!search->budget || child->start < data.start)
            continue;
        uint64_t page = page_in_node(search, top - 1, child->value),
                 offset = page / slot_span(search->geometry, top) * WORD_SIZE;
        uint64_t root = child->start - offset;
        if (!page || offset > child->start - data.start || root + root_size > data.end)
            continue;
        data.start = root + root_size;
        vector_push(roots, (struct range){root, data.start, (uint64_t)(region - space->regions.items)});
    }
}

void radix_trees_find(struct space *space, const struct jemalloc_base *base, range_list *roots)
{
    enum { MOST_PIECES = 1 << 15, MOST_TREES = 16 };
    struct search search = {space, base, .budget = MOST_PIECES};
    vector_for_each(region, &space->regions) {
        bool is_data = (region->flags & (REGION_FILE | REGION_WRITABLE | REGION_SHARED)) ==
                       (REGION_FILE | REGION_WRITABLE);
        size_t known = roots->count;
        for (size_t i = 0; is_data && base->mappings.count && roots->count == known && i < LENGTH(geometries);
             i++) {
            search.geometry = &geometries[i];
            search_module(&search, region, roots);
        }
    }
    roots->count = MINIMUM(roots->count, MOST_TREES);
}

static void read_leaf(struct jemalloc_heap *heap, const struct geometry *geometry, uint64_t leaf,
                      uint64_t first_page)
{
    AUTO_FREE range_list entries = {0};
    list_slots(heap->space, geometry, 0, leaf, SIZE_MAX, &entries);
    vector_for_each(entry, &entries) {
        struct extent extent;
        uint64_t page = first_page + entry->start * JEMALLOC_PAGE;
        uint64_t descriptor = descriptor_of(entry->value);
        const struct extent *last = heap->extents.count ? vector_last(&heap->extents) : NULL;
        // An entry that was cleared keeps a size class.
        if (!descriptor || (last && last->descriptor == descriptor && page < last->end))
            continue;
        if (read_extent(heap->space, heap->base, entry->value, &extent) && extent.start == page &&
            (!last || last->end <= page) &&
            space_read(heap->space, descriptor + BITMAP_OFFSET, extent.free_bits, sizeof extent.free_bits))
            vector_push(&heap->extents, extent);
        else if (!busy_threads_point_to(heap, descriptor, DESCRIPTOR_SIZE, CALL_FRAMES))
            heap_note_damage(heap->result, page, "jemalloc's map of its pages disagrees with an extent");
    }
}

// `room` is how many bytes of further nodes the base can hold, which bounds the work on a corrupt tree.
static void read_node(struct jemalloc_heap *heap, const struct geometry *geometry, unsigned level,
                      uint64_t node, uint64_t first_page, uint64_t *room)
{
    AUTO_FREE range_list slots = {0};
    uint64_t child_size = node_size(geometry, level - 1);
    list_slots(heap->space, geometry, level, node, SIZE_MAX, &slots);
    vector_for_each(slot, &slots) {
        uint64_t page = first_page + slot->start * slot_span(geometry, level);
        if (*room < child_size || !may_be_node(heap->base, slot->value, child_size)) {
            heap_note_damage(heap->result, node + slot->start * WORD_SIZE,
                             "jemalloc's map of its pages is overwritten");
            continue;
        }
        *room -= child_size;
        if (level > 1)
            read_node(heap, geometry, level - 1, slot->value, page, room);
        else
            read_leaf(heap, geometry, slot->value, page);
    }
}

void radix_tree_read(struct jemalloc_heap *heap, struct range root)
{
    const struct geometry *geometry = &geometries[root.end - root.start != node_size(geometries, 1)];
    uint64_t room = 0;
    vector_for_each(mapping, &heap->base->mappings)
        room += mapping->end - mapping->start;
    read_node(heap, geometry, geometry->height - 1, root.start, 0, &room);
}
