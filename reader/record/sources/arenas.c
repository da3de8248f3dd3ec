#include "reader/record/sources/arenas.h"

enum { FEWEST_BETWEEN_SWEEPS = 4096 };

typedef VECTOR(uint64_t) address_list;

void arenas_deinit(struct arenas *arenas)
{
    if (!arenas->sweep_at)
        return;
    pools_deinit(&arenas->members);
    blocks_deinit(&arenas->entries);
}

static bool is_entry_of(const struct block *entry, const struct block *block)
{
    return block && block->allocated_us == entry->allocated_us && block_bucket(block) == block_bucket(entry);
}

// A block is missing from the heap's table during a realloc, so an entry must be missed twice.
static void sweep(struct arenas *arenas, struct tracker *heap)
{
    AUTO_FREE address_list stale = {0};
    uint64_t position = 0;
    size_t live = 0;
    for (struct block *entry; (entry = blocks_next(&arenas->entries, &position));) {
        bool is_live = is_entry_of(entry, blocks_find(&heap->blocks, entry->address));
        if (!is_live && entry->size)
            vector_push(&stale, entry->address);
        entry->size = !is_live;
        live += is_live;
    }
    vector_for_each(address, &stale)
        arenas_leave(arenas, &(struct block){*address});
    arenas->sweep_at = arenas->count + MAXIMUM(live, FEWEST_BETWEEN_SWEEPS);
}

void arenas_enter(struct arenas *arenas, struct tracker *heap, uint64_t arena, uint64_t address)
{
    const struct block *block = address ? blocks_find(&heap->blocks, address) : NULL;
    if (!block)
        return;
    if (!arenas->sweep_at) {
        pools_init(&arenas->members);
        blocks_init(&arenas->entries);
    }
    if (arenas->count >= arenas->sweep_at)
        sweep(arenas, heap);
    struct block entry = *block, replaced;
    entry.size = 0;
    if (blocks_put(&arenas->entries, entry, &replaced))
        pools_leave(&arenas->members, address);
    else
        arenas->count++;
    pools_enter(&arenas->members, arena, address);
}

uint64_t arenas_leave(struct arenas *arenas, const struct block *block)
{
    struct block entry;
    if (!arenas->count || !blocks_take(&arenas->entries, block->address, &entry))
        return 0;
    arenas->count--;
    uint64_t arena = pools_leave(&arenas->members, block->address);
    return is_entry_of(&entry, block) ? arena : 0;
}

void arenas_reset(struct arenas *arenas, struct tracker *heap, uint64_t arena, uint64_t before_us,
                  uint64_t now_us)
{
    AUTO_FREE address_list newer = {0};
    struct block entry;
    for (uint64_t address; arenas->count && (address = pools_take_member(&arenas->members, arena)) &&
                           blocks_take(&arenas->entries, address, &entry);) {
        arenas->count--;
        if (!is_entry_of(&entry, blocks_find(&heap->blocks, address)))
            continue;
        if (entry.allocated_us < before_us)
            tracker_free(heap, address, (struct free_info){now_us, .reason = REASON_RESET});
        else
            vector_push(&newer, address);
    }
    vector_for_each(address, &newer)
        arenas_enter(arenas, heap, arena, *address);
}
