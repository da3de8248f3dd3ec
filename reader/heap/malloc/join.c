#include "reader/heap/malloc/join.h"

void heaps_add_blocks(struct heap *whole, const struct heap_block *added, size_t added_count)
{
    if (!added_count)
        return;
    size_t capacity = whole->block_count + added_count, count = 0;
    struct heap_block *blocks = table_memory_new(capacity * sizeof *blocks);
    for (size_t i = 0, j = 0; i + j < capacity;) {
        bool is_first =
            j == added_count || (i < whole->block_count && whole->blocks[i].start < added[j].start);
        struct heap_block block = is_first ? whole->blocks[i++] : added[j++];
        if (count && block.start < blocks[count - 1].start + blocks[count - 1].size)
            heap_note_damage(whole, block.start, "the blocks of two allocators overlap");
        else if (count == MOST_BLOCKS)
            heap_note_damage(whole, block.start, "it has more blocks than we can count");
        else
            blocks[count++] = block;
    }
    table_memory_free(whole->blocks, whole->capacity * sizeof *blocks);
    whole->blocks = blocks;
    whole->block_count = count;
    whole->capacity = capacity;
}

void heaps_join(struct heap *whole, struct heap *part)
{
    if (part->damage.text[0])
        heap_note_damage(whole, part->damage_at, part->damage.text);
    if (part->unknown_version[0])
        memcpy(whole->unknown_version, part->unknown_version, sizeof whole->unknown_version);
    if (!whole->blocks) {
        whole->blocks = part->blocks;
        whole->block_count = part->block_count;
        whole->capacity = part->capacity;
        part->blocks = NULL;
        part->block_count = part->capacity = 0;
    } else {
        heaps_add_blocks(whole, part->blocks, part->block_count);
    }
    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        whole->free_by_class[i].blocks += part->free_by_class[i].blocks;
        whole->free_by_class[i].bytes += part->free_by_class[i].bytes;
    }
    vector_for_each(arena, &part->arenas)
        vector_push(&whole->arenas, *arena);
    vector_for_each(module, &part->modules)
        vector_push(&whole->modules, *module);
    vector_for_each(range, &part->accounted)
        vector_push(&whole->accounted, *range);
    ranges_merge(&whole->accounted);
}
