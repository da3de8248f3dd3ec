// Each interpreter's table of arenas is a block of malloc's that no exported symbol leads to. It is known by
// its size, and by the pools that name their rows in it.
#include "reader/heap/holders/scripts/python/pymalloc.h"

#include "reader/heap/holders/scripts/python/layout.h"

enum { POOL_SIZE = 16 << 10, GRAIN = 16, LARGEST_BLOCK = 512, FIRST_ARENAS = 16 };

struct arena {
    uint64_t start, fresh_pool; // the start is 0 in an unused row
    uint32_t free_pools, pools;
    uint64_t links[3];
};

struct pool {
    uint32_t used, padding;
    uint64_t free_block, links[2];
    uint32_t arena, size_class, fresh_offset, last_offset;
};

// An arena has 1 or 2 MiB, and loses a pool unless it is aligned.
static uint64_t arena_size(const struct arena *arena)
{
    uint64_t size = ROUND_UP((uint64_t)arena->pools, 2) * POOL_SIZE;
    return (size == 1 << 20 || size == 2 << 20) && arena->free_pools <= arena->pools ? size : 0;
}

static bool is_in_use(struct script_memory *memory, const struct arena *arena, uint32_t row)
{
    uint64_t first = ROUND_UP(arena->start, POOL_SIZE);
    return arena->start && arena->start < SPACE_END && arena->fresh_pool > first &&
           arena->fresh_pool - arena->start <= arena_size(arena) && arena->fresh_pool % POOL_SIZE == 0 &&
           script_u32(memory, first + offsetof(struct pool, arena)) == row;
}

// A thread that has been stopped in the allocator may have left the pool's count, or the end of its list,
// out of date.
static bool add_pool(struct script_blocks *blocks, struct script_memory *memory, uint64_t start, uint32_t row)
{
    struct pool pool;
    bool is_free[POOL_SIZE / GRAIN] = {false};
    if (!script_read(memory, start, &pool, sizeof pool) || !pool.used)
        return memory->budget;
    if (pool.arena != row || pool.size_class >= LARGEST_BLOCK / GRAIN || pool.fresh_offset > POOL_SIZE ||
        pool.fresh_offset < sizeof pool)
        return false;
    uint32_t size = (pool.size_class + 1) * GRAIN, count = (pool.fresh_offset - (uint32_t)sizeof pool) / size;
    uint32_t used = count;
    uint64_t first = start + sizeof pool;
    for (uint64_t at = pool.free_block; at - first < (uint64_t)count * size; at = script_word(memory, at)) {
        if ((at - first) % size || is_free[(at - first) / size])
            break;
        is_free[(at - first) / size] = true;
        used--;
    }
    if (used + 1 < pool.used || used > pool.used + 1 || !script_spend(memory, count))
        return false;
    for (uint64_t i = 0; i < count; i++) {
        if (!is_free[i])
            script_add_block(blocks, first + i * size, size);
    }
    return true;
}

static void add_arena(struct script_blocks *blocks, struct script_memory *memory, const struct arena *arena,
                      uint32_t row)
{
    uint64_t from = arena->start;
    for (uint64_t pool = ROUND_UP(arena->start, POOL_SIZE); pool < arena->fresh_pool; pool += POOL_SIZE) {
        if (!add_pool(blocks, memory, pool, row)) {
            script_damage(memory, "a pool of its allocator contradicts itself");
            ranges_add(&blocks->memory, from, pool);
            from = pool + POOL_SIZE;
        }
    }
    ranges_add(&blocks->memory, from, arena->start + arena_size(arena));
}

static bool add_table(struct script_blocks *blocks, struct script_memory *memory, uint64_t table,
                      uint64_t rows)
{
    struct arena arena;
    AUTO_FREE range_list arenas = {0};
    if (!script_read(memory, table, &arena, sizeof arena) || !arena_size(&arena))
        return false;
    for (uint32_t row = 0;
         row < rows && script_read(memory, table + row * sizeof arena, &arena, sizeof arena); row++) {
        if (is_in_use(memory, &arena, row))
            vector_push(&arenas, (struct range){arena.start, .rank = row});
    }
    // The blocks then need no sorting.
    vector_sort(&arenas, compare_starts);
    vector_for_each(found, &arenas) {
        if (script_read(memory, table + found->rank * sizeof arena, &arena, sizeof arena))
            add_arena(blocks, memory, &arena, found->rank);
    }
    return arenas.count;
}

void pymalloc_add_blocks(struct script_blocks *blocks, struct script_memory *memory, const struct heap *heap)
{
    for (const struct heap_block *block = heap->blocks; block < heap->blocks + heap->block_count; block++) {
        uint64_t size = block->size, rows = FIRST_ARENAS;
        while (2 * rows * sizeof(struct arena) <= size)
            rows *= 2;
        // The table doubles, and an allocator rounds its size up by a quarter at most.
        uint64_t needed = rows * sizeof(struct arena);
        if (size >= needed && size - needed <= needed / 4 && !add_table(blocks, memory, block->start, rows))
            add_table(blocks, memory, block->start + DEBUG_HEADER_SIZE, rows);
    }
}
