#include "reader/heap/malloc/jemalloc/jemalloc.h"

#include "reader/heap/malloc/jemalloc/busy_threads.h"
#include "reader/heap/malloc/jemalloc/caches.h"
#include "reader/heap/malloc/jemalloc/extents.h"
#include "reader/heap/malloc/jemalloc/radix_tree.h"
#include "reader/heap/malloc/join.h"
#include "reader/trace/format.h"

static void count_free(struct heap *result, uint64_t *total, uint64_t size, uint64_t count)
{
    struct snapshot_sum *sum = &result->free_by_class[size_class_of(size)];
    sum->blocks += count;
    sum->bytes += count * size;
    *total += count * size;
}

// Arenas that have no memory are listed too, so that each has the number that jemalloc gives it.
static struct arena_use *arena_of(struct heap *result, const struct extent *extent)
{
    while (result->arenas.count <= extent->arena) {
        enum arena_kind kind = result->arenas.count ? ARENA_THREADS : ARENA_MAIN;
        vector_push(&result->arenas, (struct arena_use){kind});
    }
    return &result->arenas.items[extent->arena];
}

// A guard keeps what was stored in its page before.
static void add_guard(struct jemalloc_heap *heap, uint64_t page)
{
    const struct region *region = space_region(heap->space, page);
    if (region && !(region->flags & REGION_READABLE))
        ranges_add(&heap->result->accounted, page, page + JEMALLOC_PAGE);
}

// Sums up each arena, and removes the blocks that are not the program's.
static void sum_up(struct jemalloc_heap *heap, const uint8_t *roles)
{
    struct heap *result = heap->result;
    size_t kept = 0;
    vector_for_each(extent, &heap->extents) {
        uint64_t size = extent->end - extent->start;
        if (extent->use == EXTENT_UNKNOWN)
            continue;
        if (result->accounted.count && vector_last(&result->accounted)->end == extent->start)
            vector_last(&result->accounted)->end = extent->end;
        else
            ranges_add(&result->accounted, extent->start, extent->end);
        if (extent->is_guarded) {
            add_guard(heap, extent->start - JEMALLOC_PAGE);
            add_guard(heap, extent->end);
        }
        if (extent->use == EXTENT_RETAINED)
            continue;
        struct arena_use *use = arena_of(result, extent);
        use->system_bytes += size;
        if (heap->space->is_live)
            use->resident_bytes += space_resident(heap->space, (struct range){extent->start, extent->end});
        if (extent->use == EXTENT_FREE)
            count_free(result, &use->free_bytes, size, 1);
        if (extent->use == EXTENT_SLAB)
            count_free(result, &use->free_bytes, extent->block_size,
                       size / extent->block_size - extent->block_count);
        for (size_t i = extent->first_block; i < extent->first_block + extent->block_count; i++) {
            if (roles[i] == BLOCK_CACHED)
                count_free(result, &use->cached_bytes, extent->block_size, 1);
            if (roles[i] != BLOCK_USED)
                continue;
            use->used_blocks++;
            use->used_bytes += extent->block_size;
            result->blocks[kept++] = result->blocks[i];
        }
    }
    result->block_count = kept;
}

static void add_words(const range_list *words, range_list *no_roots)
{
    vector_for_each(word, words)
        ranges_add(no_roots, word->start, word->end);
}

static bool walk_tree(struct heap *result, struct space *space, const struct jemalloc_base *base,
                      struct range root, bool is_one_of_several)
{
    struct jemalloc_heap heap = {result, space, base, is_one_of_several};
    busy_threads_find(&heap);
    radix_tree_read(&heap, root);
    bool is_known = extents_decode(&heap);
    if (is_known) {
        extents_list_blocks(&heap);
        AUTO_FREE uint8_t *roles = must_calloc(result->block_count + 1, 1);
        caches_find(&heap, roles);
        sum_up(&heap, roles);
        if (!heap.layout.is_before_5_3)
            add_words(&base->oldest_addresses, &result->accounted);
    }
    vector_deinit(&heap.busy_words);
    vector_deinit(&heap.extents);
    return is_known;
}

// A jemalloc that has never allocated has no leaf, and so no tree that could be found.
static bool has_leaf(const struct jemalloc_base *base)
{
    vector_for_each(mapping, &base->mappings) {
        if (mapping->end - mapping->start >= SMALLEST_LEAF)
            return true;
    }
    return false;
}

// A process may have several copies of jemalloc, each linked into a module under a prefix of its own.
static bool walk(struct heap *result, struct space *space)
{
    AUTO(jemalloc_base) base;
    AUTO_FREE range_list roots = {0};
    jemalloc_base_init(&base, space);
    radix_trees_find(space, &base, &roots);
    vector_for_each(root, &roots) {
        AUTO(heap) part = {0};
        if (walk_tree(&part, space, &base, *root, roots.count > 1)) {
            vector_push(&part.modules, space->regions.items[root->value].path);
            heaps_join(result, &part);
        }
    }
    if (roots.count ? result->modules.count < roots.count : has_leaf(&base))
        result->unread = "a jemalloc whose layout is not known";
    if (!result->modules.count)
        return false;
    add_words(&base.extent_addresses, &result->accounted);
    ranges_merge(&result->accounted);
    return true;
}

// Even where the heap cannot be walked: if these words were roots, no block of a page or more could be lost.
static void find_metadata(struct space *space, range_list *words)
{
    AUTO(jemalloc_base) base;
    jemalloc_base_init(&base, space);
    add_words(&base.extent_addresses, words);
}

const struct allocator jemalloc_allocator = {
    "jemalloc", {"libjemalloc"}, .walk = walk, .find_metadata = find_metadata};
