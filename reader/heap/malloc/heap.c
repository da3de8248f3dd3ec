#include "reader/heap/malloc/heap.h"

#include "reader/heap/malloc/free_lists.h"
#include "reader/heap/malloc/segments.h"
#include "reader/trace/format.h"

void heap_note_damage(struct heap *heap, uint64_t address, const char *what)
{
    if (heap->damage.text[0])
        return;
    error_set(&heap->damage, "%s", what);
    heap->damage_at = address;
}

static int compare_segments(const void *a, const void *b)
{
    return COMPARE(((const struct segment *)a)->span.start, ((const struct segment *)b)->span.start);
}

// The last word of a block lies in the next chunk.
static uint64_t end_with_blocks(const struct segment *segment, const block_list *found)
{
    if (!segment->block_count || !found->items)
        return segment->span.end;
    const struct heap_block *last = &found->items[segment->first_block + segment->block_count - 1];
    return MAXIMUM(segment->span.end, last->start + last->size);
}

static void put_in_order(struct heap *heap, const block_list *found)
{
    size_t kept = 0;
    uint64_t end = 0;
    heap->capacity = found->count;
    heap->blocks = table_memory_new(heap->capacity * sizeof *heap->blocks);
    vector_sort(&heap->segments, compare_segments);
    vector_for_each(segment, &heap->segments) {
        if (segment->span.start < end || heap->block_count + segment->block_count > MOST_BLOCKS) {
            heap_note_damage(heap, segment->span.start,
                             segment->span.start < end ? "two of its parts overlap"
                                                       : "it has more blocks than we can count");
            continue;
        }
        end = end_with_blocks(segment, found);
        if (segment->block_count && found->items)
            memcpy(heap->blocks + heap->block_count, found->items + segment->first_block,
                   segment->block_count * sizeof *heap->blocks);
        segment->first_block = heap->block_count;
        heap->block_count += segment->block_count;
        heap->segments.items[kept++] = *segment;
    }
    heap->segments.count = kept;
}

static void count_free_chunk(struct heap *heap, uint64_t size)
{
    struct snapshot_sum *sum = &heap->free_by_class[size_class_of(size)];
    sum->blocks += size != 0;
    sum->bytes += size;
}

// glibc joins free neighbours, so each gap between blocks is one chunk, and so is the rest.
static void count_free_chunks(struct heap *heap, const struct segment *segment, const uint8_t *listings)
{
    uint64_t chunk = segment->first_chunk, rest = segment->free_bytes;
    for (size_t i = segment->first_block; i < segment->first_block + segment->block_count; i++) {
        const struct heap_block *block = &heap->blocks[i];
        uint64_t gap = block->start - CHUNK_HEADER - chunk;
        if (gap)
            count_free_chunk(heap, gap);
        if (listings[i])
            count_free_chunk(heap, block->size + CHUNK_OVERHEAD);
        rest -= gap;
        chunk = block->start + block->size - CHUNK_OVERHEAD;
    }
    count_free_chunk(heap, rest);
}

// Also takes the listed blocks out.
static void sum_up(struct heap *heap, struct space *space, const uint8_t *listings)
{
    size_t kept = 0;
    for (size_t i = 0; i <= heap->arenas.count; i++)
        vector_push(&heap->uses, (struct arena_use){0});
    vector_for_each(segment, &heap->segments) {
        struct arena_use *use = &heap->uses.items[MINIMUM(segment->arena, heap->arenas.count)];
        size_t first = segment->first_block;
        if (segment->arena != ID_NONE)
            count_free_chunks(heap, segment, listings);
        segment->first_block = kept;
        for (size_t i = first; i < first + segment->block_count; i++) {
            uint64_t size = heap->blocks[i].size;
            if (listings[i]) {
                *(listings[i] == IN_FASTBIN ? &use->free_bytes : &use->cached_bytes) += size + CHUNK_OVERHEAD;
                continue;
            }
            use->used_bytes += size;
            heap->blocks[kept++] = heap->blocks[i];
        }
        segment->block_count = kept - segment->first_block;
        use->used_blocks += segment->block_count;
        use->free_bytes += segment->free_bytes;
        use->system_bytes += segment->span.end - segment->span.start;
        use->resident_bytes += space->is_live ? space_resident(space, segment->span) : 0;
        spans_add(&heap->accounted, segment->span.start, segment->span.end);
    }
    heap->block_count = kept;
    vector_for_each(arena, &heap->arenas)
        spans_add(&heap->accounted, arena->state.start, arena->state.end);
    spans_settle(&heap->accounted);
}

void heap_init(struct heap *heap, struct space *space)
{
    block_list found = {0};
    *heap = (struct heap){0};
    if (!arenas_find(space, &heap->arenas))
        heap_note_damage(heap, 0, "the list of its arenas is broken");
    if (heap->arenas.count)
        segments_walk(heap, space, &found);
    put_in_order(heap, &found);
    vector_deinit(&found);
    AUTO_FREE uint8_t *listings = must_calloc(heap->block_count, 1);
    free_lists_find(heap, space, listings);
    sum_up(heap, space, listings);
}

void heap_deinit(struct heap *heap)
{
    table_memory_free(heap->blocks, heap->capacity * sizeof *heap->blocks);
    vector_deinit(&heap->arenas);
    vector_deinit(&heap->uses);
    vector_deinit(&heap->segments);
    vector_deinit(&heap->accounted);
}
