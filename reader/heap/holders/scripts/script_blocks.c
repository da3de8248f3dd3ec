#include "reader/heap/holders/scripts/script_blocks.h"

#include "reader/heap/malloc/join.h"

range_list script_memory_outside(const struct heap *heap, const struct space *space)
{
    range_list outside = {0};
    vector_for_each(region, &space->regions) {
        uint64_t end = region->start + MINIMUM(region->stored_size, region->end - region->start);
        for (uint64_t at = region->start; region_is_anonymous_data(region) && at < end;) {
            const struct range *taken = vector_range_from(&heap->accounted, at);
            ranges_add(&outside, at, taken ? MINIMUM(taken->start, end) : end);
            at = taken ? taken->end : end;
        }
    }
    return outside;
}

static void keep_mapped_memory(range_list *memory, const struct space *space)
{
    size_t kept = 0;
    vector_for_each(range, memory) {
        uint64_t at = range->start;
        for (const struct region *region; at < range->end && (region = space_region(space, at));)
            at = region->end;
        if (at >= range->end)
            memory->items[kept++] = *range;
    }
    memory->count = kept;
    ranges_merge(memory);
}

static void keep_sound_blocks(struct script_blocks *blocks)
{
    block_list *used = &blocks->used;
    size_t kept = 1;
    while (kept < used->count && used->items[kept - 1].start < used->items[kept].start)
        kept++;
    if (kept < used->count)
        vector_sort(used, compare_starts);
    kept = 0;
    uint64_t end = 0;
    const struct range *range = NULL;
    vector_for_each(block, used) {
        if (!range || block->start >= range->end)
            range = vector_range_at(&blocks->memory, block->start);
        if (range && block->start >= end && block->size <= range->end - block->start) {
            end = block->start + block->size;
            used->items[kept++] = *block;
        }
    }
    used->count = kept;
}

// A block does not tell its arena, so the fullest one gives up the bytes.
static void take_from_arenas(struct heap *heap, uint64_t bytes, int64_t blocks)
{
    for (size_t round = 0; bytes && round < heap->arenas.count; round++) {
        struct arena_use *fullest = heap->arenas.items;
        vector_for_each(arena, &heap->arenas)
            fullest = arena->used_bytes > fullest->used_bytes ? arena : fullest;
        uint64_t taken = MINIMUM(bytes, fullest->used_bytes);
        int64_t gone = MINIMUM(blocks, (int64_t)fullest->used_blocks);
        fullest->used_bytes -= taken;
        fullest->system_bytes -= MINIMUM(taken, fullest->system_bytes);
        fullest->resident_bytes -= MINIMUM(taken, fullest->resident_bytes);
        fullest->used_blocks -= (uint64_t)gone;
        bytes -= taken;
        blocks -= gone;
    }
}

// Replaces each block of malloc that overlaps the memory with what is left of it.
static void cut_out(struct script_blocks *blocks, struct heap *heap)
{
    AUTO_FREE block_list rest = {0};
    uint64_t bytes = 0;
    size_t kept = 0, count = heap->block_count;
    const struct range *range = blocks->memory.items, *last = range + blocks->memory.count;
    for (size_t i = 0; i < count; i++) {
        uint64_t at = heap->blocks[i].start, end = at + heap->blocks[i].size;
        while (range < last && range->end <= at)
            range++;
        if (range == last || range->start >= end) {
            heap->blocks[kept++] = heap->blocks[i];
            continue;
        }
        ranges_add(&blocks->backing, at, end);
        for (const struct range *part = range; part < last && part->start < end; part++) {
            if (at < part->start)
                vector_push(&rest, (struct heap_block){at, part->start - at});
            bytes += MINIMUM(end, part->end) - MAXIMUM(at, part->start);
            at = part->end;
        }
        if (at < end)
            vector_push(&rest, (struct heap_block){at, end - at});
    }
    heap->block_count = kept;
    take_from_arenas(heap, bytes, (int64_t)(count - kept) - (int64_t)rest.count);
    heaps_add_blocks(heap, rest.items, rest.count);
}

bool script_blocks_join(struct script_blocks *blocks, struct heap *heap, struct space *space)
{
    size_t offered = blocks->used.count;
    struct arena_use use = {ARENA_SCRIPT};
    keep_mapped_memory(&blocks->memory, space);
    keep_sound_blocks(blocks);
    if (blocks->memory.count) {
        cut_out(blocks, heap);
        vector_for_each(range, &blocks->memory) {
            use.system_bytes += range->end - range->start;
            use.resident_bytes += space->is_live ? space_resident(space, *range) : 0;
            ranges_add(&heap->accounted, range->start, range->end);
        }
        vector_for_each(block, &blocks->used)
            use.used_bytes += block->size;
        use.used_blocks = blocks->used.count;
        use.free_bytes = use.system_bytes - use.used_bytes;
        vector_push(&heap->arenas, use);
        ranges_merge(&heap->accounted);
        heaps_add_blocks(heap, blocks->used.items, blocks->used.count);
    }
    vector_deinit(&blocks->used);
    return use.used_blocks == offered;
}

void script_blocks_deinit(struct script_blocks *blocks)
{
    vector_deinit(&blocks->memory);
    vector_deinit(&blocks->used);
    vector_deinit(&blocks->backing);
}
