#include "reader/heap/holders/lost_holders.h"

#include "reader/heap/scan/components.h"
#include "share/util/hash.h"

// A set of buckets is an earlier set, together with one more bucket or with another set. Set 0 is empty.
struct bucket_set {
    uint32_t base, other, bucket; // the bucket + 1
};

struct held_sum {
    uint64_t columns[HELD_COLUMNS];
};

struct lost_block {
    uint32_t bucket;
    uint32_t holders; // the set of the blocks that lead to it
};

struct summary {
    const struct graph *graph;
    struct lost_block *blocks; // for every block, although only the lost ones are used
    VECTOR(struct bucket_set) sets;
    VECTOR(struct held_sum) sums;
    struct id_map set_ids, sum_ids;
};

// Looks only at the latest additions. That keeps lists and trees from making a new set for each block.
static bool surely_has(const struct summary *summary, uint32_t set, struct bucket_set part)
{
    enum { MOST_STEPS = 32 };
    for (int step = 0; step < MOST_STEPS && set; step++, set = summary->sets.items[set].base) {
        const struct bucket_set *last = &summary->sets.items[set];
        if (part.bucket ? last->bucket == part.bucket : set == part.other || last->other == part.other)
            return true;
    }
    return false;
}

static uint32_t intern_set(struct summary *summary, struct bucket_set set)
{
    if (surely_has(summary, set.base, set))
        return set.base;
    uint64_t key = (uint64_t)(set.bucket != 0) << 63 | (uint64_t)set.base << 32 | set.bucket | set.other;
    uint32_t id = id_map_intern(&summary->set_ids, key, (uint32_t)summary->sets.count);
    if (id == summary->sets.count)
        vector_push(&summary->sets, set);
    return id;
}

static uint32_t join(struct summary *summary, uint32_t a, uint32_t b)
{
    return a && b ? intern_set(summary, (struct bucket_set){MAXIMUM(a, b), MINIMUM(a, b)}) : a | b;
}

static void count_block(struct summary *summary, uint32_t set, uint32_t id, struct traced_block block)
{
    uint64_t key = hash_pair((uint64_t)set << 32 | block.bucket, block.chunk_end_us);
    uint32_t row = id_map_intern(&summary->sum_ids, key, (uint32_t)summary->sums.count);
    if (row == summary->sums.count)
        vector_push(
            &summary->sums,
            (struct held_sum){
                {[HELD_SET] = set, [HELD_BUCKET] = block.bucket, [HELD_CHUNK_END] = block.chunk_end_us}});
    uint64_t *columns = summary->sums.items[row].columns;
    columns[HELD_COUNT]++;
    columns[HELD_BYTES] += block.size;
    columns[HELD_INDIRECT_BYTES] +=
        summary->graph->reachabilities[id] == REACH_LOST_INDIRECTLY ? block.size : 0;
}

// The members of a component all lead to one another.
static void take_component(struct summary *summary, const uint32_t *members, size_t count)
{
    const struct graph *graph = summary->graph;
    struct lost_block *blocks = summary->blocks;
    uint32_t set = 0;
    if (!edges_size(graph_pointers(graph, members[0])))
        return;
    for (size_t i = 0; i < count; i++)
        set = join(summary, set, blocks[members[i]].holders);
    for (size_t i = 0; i < count; i++)
        set = intern_set(summary, (struct bucket_set){set, .bucket = blocks[members[i]].bucket + 1});
    for (size_t i = 0; i < count; i++) {
        for_each_edge(pointer, graph_pointers(graph, members[i])) {
            uint32_t target = pointer->target;
            if (reachability_is_lost(graph->reachabilities[target]))
                blocks[target].holders = join(summary, blocks[target].holders, set);
        }
    }
}

static void find_holders(struct summary *summary)
{
    enum { AHEAD = 24 };
    AUTO_FREE component_list components = components_of_lost(summary->graph);
    for (size_t end = components.count; end;) {
        size_t count = components.items[end - 1];
        end -= count + 1;
        if (end >= AHEAD && components.items[end - AHEAD] < summary->graph->count) {
            uint32_t later = components.items[end - AHEAD];
            machine_prefetch(&summary->blocks[later]);
            edge_lists_prefetch_start(&summary->graph->pointers, later);
            machine_prefetch(&summary->graph->reachabilities[later]);
        }
        if (end >= AHEAD / 2 && components.items[end - AHEAD / 2] < summary->graph->count)
            edge_lists_prefetch(&summary->graph->pointers, components.items[end - AHEAD / 2]);
        take_component(summary, components.items + end, count);
    }
}

static void put_tables(buffer *out, const struct summary *summary)
{
    struct table_writer table = {0};
    for (size_t id = 1; id < summary->sets.count; id++) {
        const struct bucket_set *set = &summary->sets.items[id];
        uint64_t row[] = {[SET_BASE] = id - set->base, [SET_OTHER] = set->other, [SET_BUCKET] = set->bucket};
        table_add_row(&table, row, SET_COLUMNS);
    }
    put_table(out, &table);
    vector_for_each(sum, &summary->sums)
        table_add_row(&table, sum->columns, HELD_COLUMNS);
    put_table(out, &table);
}

void lost_holders_put(buffer *out, const struct graph *graph, block_describer *describe, const void *context)
{
    struct summary summary = {graph, table_memory_new(graph->count * sizeof *summary.blocks)};
    vector_push(&summary.sets, (struct bucket_set){0});
    for (uint32_t id = 0; id < graph->count; id++) {
        if (reachability_is_lost(graph->reachabilities[id]) && edges_size(graph_pointers(graph, id)))
            summary.blocks[id].bucket = describe(context, id).bucket;
    }
    find_holders(&summary);
    for (uint32_t id = 0; id < graph->count; id++) {
        if (reachability_is_lost(graph->reachabilities[id]) && summary.blocks[id].holders)
            count_block(&summary, summary.blocks[id].holders, id, describe(context, id));
    }
    put_tables(out, &summary);
    table_memory_free(summary.blocks, graph->count * sizeof *summary.blocks);
    vector_deinit(&summary.sets);
    vector_deinit(&summary.sums);
    id_map_deinit(&summary.set_ids);
    id_map_deinit(&summary.sum_ids);
}
