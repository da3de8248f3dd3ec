#include "reader/record/sources/containers.h"

#include "reader/trace/format.h"
#include "share/protocol/wire.h"

enum { REGION_BITS = 16 };

void containers_init(struct containers *containers)
{
    blocks_init(&containers->cells);
}

void containers_deinit(struct containers *containers)
{
    blocks_deinit(&containers->cells);
}

static uint32_t *region_count(struct containers *containers, enum source source, uint64_t region)
{
    enum { SOURCE_STRIDE = 40503 };
    return &containers->region_counts[(region + (uint64_t)source * SOURCE_STRIDE) % CONTAINER_REGIONS];
}

static void count_in_regions(struct containers *containers, enum source source, const struct block *block,
                             uint32_t change)
{
    uint64_t first = block->address >> REGION_BITS, last = (block->address + block->size) >> REGION_BITS;
    for (uint64_t i = 0; i <= MINIMUM(last - first, CONTAINER_REGIONS - 1); i++)
        *region_count(containers, source, first + i) += change;
}

// Pools are carved from malloc's blocks far more often than from a layer's, which are also more numerous.
static bool is_large(enum source source, const struct block *block)
{
    return block->size >= (source == SOURCE_HEAP ? 128 : 1024);
}

// A cell is as long as the smallest block of its size class, so no two of a source's blocks start in one.
static uint64_t cell_of(enum source source, unsigned size_class, uint64_t address)
{
    return wire_tag(source, size_class, address >> (size_class - 1));
}

void containers_add(struct containers *containers, enum source source, const struct block *block)
{
    count_in_regions(containers, source, block, 1);
    if (!is_large(source, block))
        return;
    unsigned size_class = size_class_of(block->size);
    struct block replaced;
    containers->sources[source].size_classes |= (uint64_t)1 << size_class;
    blocks_put(&containers->cells,
               (struct block){cell_of(source, size_class, block->address), block->address}, &replaced);
}

void containers_remove(struct containers *containers, enum source source, const struct block *block)
{
    struct block taken;
    count_in_regions(containers, source, block, -1U);
    if (is_large(source, block))
        blocks_take(&containers->cells, cell_of(source, size_class_of(block->size), block->address), &taken);
}

static const struct block *find_at(struct blocks *blocks, uint64_t address, const struct block *inner)
{
    const struct block *block = blocks_find(blocks, address);
    return block && block_contains(block, inner) ? block : NULL;
}

// A block is shorter than two cells, so it starts in the cell of any of its bytes or in the two before.
static const struct block *find_in_class(struct containers *containers, enum source source,
                                         unsigned size_class, const struct block *inner)
{
    for (uint64_t back = 0; back <= 2; back++) {
        const struct block *cell =
            blocks_find(&containers->cells, cell_of(source, size_class, inner->address) - back);
        if (cell && cell->size <= inner->address)
            return find_at(containers->sources[source].blocks, cell->size, inner);
    }
    return NULL;
}

const struct block *containers_find(struct containers *containers, enum source source,
                                    const struct block *inner)
{
    struct contained_source *searched = &containers->sources[source];
    if (!*region_count(containers, source, inner->address >> REGION_BITS))
        return NULL;
    const struct block *found = find_at(searched->blocks, inner->address, inner);
    if (!found && searched->last_class)
        found = find_in_class(containers, source, searched->last_class, inner);
    for (uint64_t rest = searched->size_classes & UINT64_MAX << size_class_of(inner->size); rest && !found;
         rest &= rest - 1) {
        found = find_in_class(containers, source, (unsigned)__builtin_ctzll(rest), inner);
        searched->last_class = found ? (unsigned)__builtin_ctzll(rest) : searched->last_class;
    }
    return found;
}
