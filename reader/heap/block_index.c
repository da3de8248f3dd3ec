#include "reader/heap/block_index.h"

#include "share/util/search.h"

enum { WIDEST_GAP = 1 << 20, BLOCKS_PER_SLOT = 2, BATCH = 32 };

// A pointer to the start of an empty block still holds that block.
static uint64_t end_of(const struct heap_block *block)
{
    return block->start + MAXIMUM((uint64_t)block->size - block->slack, 1);
}

// A pointer to a block's end, or one with a tag in its low bits, may lie a little beyond the block.
static uint64_t end_of_vicinity(const struct heap_block *block)
{
    enum { MARGIN = 16 };
    return end_of(block) + MARGIN;
}

// A cluster has one more slot than intervals, so that every interval's slot has a successor.
static size_t slots_of(const struct block_cluster *cluster)
{
    return ((cluster->end - 1 - cluster->start) >> cluster->shift) + 2;
}

static void find_clusters(struct block_index *index)
{
    const struct heap_block *blocks = index->blocks;
    for (uint32_t first = 0, next; first < index->count; first = next) {
        for (next = first + 1; next < index->count; next++) {
            if (blocks[next].start > end_of(&blocks[next - 1]) + WIDEST_GAP)
                break;
        }
        struct block_cluster cluster = {blocks[first].start, end_of_vicinity(&blocks[next - 1]),
                                        index->slot_count};
        while ((cluster.end - cluster.start) >> cluster.shift > (next - first) / BLOCKS_PER_SLOT)
            cluster.shift++;
        index->slot_count += slots_of(&cluster);
        vector_push(&index->clusters, cluster);
    }
}

void block_index_init(struct block_index *index, const struct heap_block *blocks, uint32_t count)
{
    *index = (struct block_index){blocks, count};
    find_clusters(index);
    index->slots = table_memory_new(index->slot_count * sizeof *index->slots);
    uint32_t block = 0;
    vector_for_each(cluster, &index->clusters) {
        for (size_t slot = 0; slot < slots_of(cluster); slot++) {
            uint64_t address = MINIMUM(cluster->start + (slot << cluster->shift), cluster->end - 1);
            while (block + 1 < count && blocks[block + 1].start <= address)
                block++;
            index->slots[cluster->first_slot + slot] = block;
        }
        index->start = index->clusters.items[0].start;
        index->end = cluster->end;
    }
}

void block_index_deinit(struct block_index *index)
{
    table_memory_free(index->slots, index->slot_count * sizeof *index->slots);
    vector_deinit(&index->clusters);
    *index = (struct block_index){0};
}

static const uint32_t *slot_for(const struct block_index *index, uint64_t address)
{
    if (address - index->start >= index->end - index->start)
        return NULL;
    const struct block_cluster *cluster = index->clusters.items;
    for (size_t left = index->clusters.count; left > 1; left -= left / 2)
        cluster += cluster[left / 2].start <= address ? left / 2 : 0;
    if (address >= cluster->end)
        return NULL;
    return &index->slots[cluster->first_slot + ((address - cluster->start) >> cluster->shift)];
}

static uint32_t block_for(const struct block_index *index, const uint32_t *slot, uint64_t address)
{
    const struct heap_block *block = &index->blocks[slot[0]];
    for (size_t left = slot[1] - slot[0] + 1; left > 1; left -= left / 2)
        block += block[left / 2].start <= address ? left / 2 : 0;
    return (uint32_t)(block - index->blocks);
}

void block_index_find_nearest(const struct block_index *index, const uint64_t *addresses, size_t count,
                              uint32_t *found)
{
    for (size_t done = 0; done < count; done += BATCH) {
        const uint32_t *slots[BATCH];
        size_t size = MINIMUM(count - done, BATCH);
        for (size_t i = 0; i < size; i++) {
            slots[i] = slot_for(index, addresses[done + i]);
            if (slots[i])
                machine_prefetch(slots[i]);
        }
        for (size_t i = 0; i < size; i++) {
            if (slots[i]) {
                machine_prefetch(&index->blocks[slots[i][0]]);
                machine_prefetch(&index->blocks[slots[i][1]]);
            }
        }
        for (size_t i = 0; i < size; i++)
            found[done + i] = slots[i] ? block_for(index, slots[i], addresses[done + i]) : ID_NONE;
    }
}

uint32_t block_index_find(const struct block_index *index, uint64_t address)
{
    const uint32_t *slot = slot_for(index, address);
    uint32_t block = slot ? block_for(index, slot, address) : ID_NONE;
    return slot && address < end_of(&index->blocks[block]) ? block : ID_NONE;
}

uint32_t block_index_count_before(const struct block_index *index, uint64_t address)
{
    return address ? (uint32_t)count_keys_up_to(index->blocks, index->count, sizeof *index->blocks, 0,
                                                address - 1)
                   : 0;
}
