#include "reader/heap/malloc/jemalloc/extents.h"

#include "reader/heap/malloc/jemalloc/busy_threads.h"
#include "reader/heap/malloc/jemalloc/radix_tree.h"

enum { STATE_ACTIVE, STATE_DIRTY, STATE_MUZZY, STATE_RETAINED, STATE_LAST = 5 };
enum { SMALLEST_LARGE = 4 * JEMALLOC_PAGE };

static const struct jemalloc_layout layouts[] = {{false, 16}, {false, 8}, {true, 16}, {true, 8}};

struct fields {
    unsigned arena, state, size_class, free_count;
    bool is_slab, is_guarded;
};

static struct fields fields_of(const struct jemalloc_layout *layout, uint64_t bits)
{
    unsigned state_shift = layout->is_before_5_3 ? 16 : 17, state_width = layout->is_before_5_3 ? 2 : 3;
    uint64_t rest = bits >> (state_shift + state_width);
    return (struct fields){bits & 0xfff,   bits >> state_shift & ((1U << state_width) - 1),
                           rest & 0xff,    rest >> 8 & 0x3ff,
                           bits >> 12 & 1, !layout->is_before_5_3 && bits >> 16 & 1};
}

// This number marks an extent that holds no block.
static unsigned class_count(const struct jemalloc_layout *layout)
{
    return layout->quantum == 8 ? 235 : 232;
}

// After a class of 8 bytes come four multiples of the quantum, and then four classes for each doubling.
uint64_t jemalloc_class_size(const struct jemalloc_layout *layout, uint64_t number)
{
    uint64_t quantum = layout->quantum;
    if (number >= class_count(layout))
        return 0;
    if (quantum > 8 && !number--)
        return 8;
    return number < 4 ? (number + 1) * quantum : (5 + number % 4) * quantum << (number / 4 - 1);
}

static bool is_free(const struct extent *slab, uint64_t block)
{
    return slab->free_bits[block / 64] >> block % 64 & 1;
}

static uint64_t count_free(const struct extent *slab, uint64_t capacity)
{
    uint64_t count = 0;
    for (uint64_t first = 0; first < capacity; first += 64) {
        uint64_t mask = capacity - first < 64 ? ((uint64_t)1 << (capacity - first)) - 1 : UINT64_MAX;
        count += (uint64_t)__builtin_popcountll(slab->free_bits[first / 64] & mask);
    }
    return count;
}

static bool is_busy(const struct jemalloc_heap *heap, const struct extent *extent, uint64_t depth)
{
    return busy_threads_point_to(heap, extent->descriptor, DESCRIPTOR_SIZE, depth);
}

static enum extent_use use_of(const struct jemalloc_heap *heap, const struct jemalloc_layout *layout,
                              const struct extent *extent)
{
    struct fields fields = fields_of(layout, extent->header.bits);
    uint64_t size = extent->end - extent->start, offset = extent->header.address - extent->start;
    uint64_t class_size = jemalloc_class_size(layout, fields.size_class);
    if (fields.size_class == class_count(layout) && fields.state <= STATE_LAST) {
        // A block that grows in place has no class for a moment.
        if (fields.state == STATE_ACTIVE && is_busy(heap, extent, CALL_FRAMES))
            return EXTENT_UNKNOWN;
        // An active one is being given back, or is the untouched reserve from which guarded slabs are cut.
        return fields.state == STATE_RETAINED || fields.state == STATE_ACTIVE ? EXTENT_RETAINED : EXTENT_FREE;
    }
    if (!class_size || fields.state != STATE_ACTIVE ||
        fields.size_class != extent->entry >> ENTRY_CLASS_SHIFT ||
        fields.is_slab != (extent->entry & ENTRY_IS_SLAB))
        return EXTENT_UNKNOWN;
    if (fields.is_slab) {
        uint64_t capacity = size / class_size;
        return !offset && class_size < SMALLEST_LARGE && capacity && capacity <= MOST_SLAB_BLOCKS &&
                       (count_free(extent, capacity) == fields.free_count ||
                        is_busy(heap, extent, CALL_FRAMES))
                   ? EXTENT_SLAB
                   : EXTENT_UNKNOWN;
    }
    // A small block that jemalloc's profiler has sampled gets an extent of its own.
    if (class_size < SMALLEST_LARGE)
        return offset + class_size <= size && size <= SMALLEST_LARGE + JEMALLOC_PAGE ? EXTENT_LARGE
                                                                                     : EXTENT_UNKNOWN;
    // Since 5.3.1, a large block may be any number of pages that its class covers.
    return size >= SMALLEST_LARGE && size > jemalloc_class_size(layout, fields.size_class - 1) &&
                   size <= class_size + JEMALLOC_PAGE
               ? EXTENT_LARGE
               : EXTENT_UNKNOWN;
}

// Returns how many extents make sense in the best layout. Among equals, that is the one whose slabs are
// filled exactly, which they are unless their sizes were configured.
static uint64_t choose_layout(struct jemalloc_heap *heap)
{
    uint64_t most_known = 0, most_filled = 0;
    heap->layout = layouts[0];
    for (const struct jemalloc_layout *layout = layouts; layout < layouts + LENGTH(layouts); layout++) {
        uint64_t known = 0, filled = 0;
        vector_for_each(extent, &heap->extents) {
            enum extent_use use = use_of(heap, layout, extent);
            uint64_t size = jemalloc_class_size(layout, fields_of(layout, extent->header.bits).size_class);
            known += use != EXTENT_UNKNOWN;
            filled += use == EXTENT_SLAB && size && (extent->end - extent->start) % size == 0;
        }
        if (known + filled > most_known + most_filled) {
            heap->layout = *layout;
            most_known = known;
            most_filled = filled;
        }
    }
    return most_known;
}

// Unless that is turned off, each large extent has a further page, and its block starts at a random cache
// line of the first. Either shows in some extent.
static uint64_t find_padding(const struct jemalloc_heap *heap)
{
    vector_for_each(extent, &heap->extents) {
        if (extent->use == EXTENT_LARGE && extent->block_size >= SMALLEST_LARGE &&
            (extent->header.address != extent->start || extent->end - extent->start > extent->block_size))
            return JEMALLOC_PAGE;
    }
    return 0;
}

static bool is_mapped(const struct space *space, const struct extent *extent)
{
    return space_region(space, extent->start) && space_region(space, extent->end - 1);
}

bool extents_decode(struct jemalloc_heap *heap)
{
    if (choose_layout(heap) * 2 <= heap->extents.count)
        return false;
    vector_for_each(extent, &heap->extents) {
        struct fields fields = fields_of(&heap->layout, extent->header.bits);
        extent->use = use_of(heap, &heap->layout, extent);
        extent->arena = fields.arena;
        extent->is_guarded = fields.is_guarded;
        extent->block_size = jemalloc_class_size(&heap->layout, fields.size_class);
        if (extent->use <= EXTENT_LARGE && !is_mapped(heap->space, extent))
            extent->use = EXTENT_UNKNOWN;
        if (extent->use == EXTENT_UNKNOWN && !is_busy(heap, extent, CALL_FRAMES))
            heap_note_damage(heap->result, extent->start, "the descriptor of an extent makes no sense");
    }
    uint64_t padding = find_padding(heap);
    vector_for_each(extent, &heap->extents) {
        if (extent->use == EXTENT_LARGE && extent->block_size >= SMALLEST_LARGE)
            extent->block_size = extent->end - extent->start - padding;
    }
    return true;
}

// A thread that is taking a block from an extent, or returning one, may know only the extent.
static void list_blocks(struct jemalloc_heap *heap, const struct extent *extent)
{
    struct heap_block *next = heap->result->blocks + extent->first_block;
    uint64_t size = extent->block_size;
    bool is_root = is_busy(heap, extent, extent->use == EXTENT_LARGE ? CALL_FRAMES : LEAF_FRAMES);
    if (extent->use == EXTENT_LARGE) {
        *next = (struct heap_block){extent->header.address, size, .is_root = is_root};
        return;
    }
    for (uint64_t i = 0; i < (extent->end - extent->start) / size; i++) {
        if (!is_free(extent, i))
            *next++ = (struct heap_block){extent->start + i * size, size, .is_root = is_root};
    }
}

void extents_list_blocks(struct jemalloc_heap *heap)
{
    struct heap *result = heap->result;
    vector_for_each(extent, &heap->extents) {
        uint64_t capacity =
            extent->use == EXTENT_SLAB ? (extent->end - extent->start) / extent->block_size : 0;
        uint64_t count = extent->use == EXTENT_LARGE ? 1 : capacity - count_free(extent, capacity);
        if (result->block_count + count > MOST_BLOCKS) {
            heap_note_damage(result, extent->start, "it has more blocks than we can count");
            extent->use = EXTENT_UNKNOWN;
            count = 0;
        }
        extent->first_block = result->block_count;
        extent->block_count = count;
        result->block_count += count;
    }
    result->capacity = result->block_count;
    result->blocks = table_memory_new(result->capacity * sizeof *result->blocks);
    vector_for_each(extent, &heap->extents) {
        if (extent->block_count)
            list_blocks(heap, extent);
    }
}
