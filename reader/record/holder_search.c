#include "reader/record/holder_search.h"

#include "reader/heap/holders/holder_record.h"
#include "reader/record/lost_blocks.h"
#include "share/util/files.h"
#include "share/util/search.h"
#include "share/util/text.h"
#include "share/util/units.h"

#include <fcntl.h>

// The walked blocks of one position, or those that have none and are lost or not.
struct holder_sum {
    uint32_t position;
    enum reachability reachability;
    // Neither counts the blocks for which an exactly recorded one stands.
    struct weight walked, recorded;
    uint64_t bytes; // all that it holds
};

// The recorded blocks of one holder and bucket that one chunk allocated.
struct holding_row {
    uint32_t holder, bucket;
    uint64_t chunk_end_us;
    struct weight own, in_all;
};

struct matching {
    const struct heap_profile *profile;
    struct events *events;
    // By walked block: whether an exactly recorded block stands for it, and else the bytes of those inside
    // it.
    bool *is_replaced;
    uint32_t *inner_bytes;
    // The walked block at each recorded one's address, in the order of each_recorded().
    VECTOR(uint32_t) nodes;
    VECTOR(struct holder_sum) holders;
    VECTOR(struct holding_row) rows;
    struct id_map holder_ids, row_ids;
};

static void matching_deinit(struct matching *matching)
{
    free(matching->is_replaced);
    free(matching->inner_bytes);
    vector_deinit(&matching->nodes);
    vector_deinit(&matching->holders);
    vector_deinit(&matching->rows);
    id_map_deinit(&matching->holder_ids);
    id_map_deinit(&matching->row_ids);
}

bool holder_search_scan(struct holder_search *search, struct trace_writer *trace, struct space *space,
                        struct error *error)
{
    const struct tracker *tracker = &trace->events.tracker;
    AUTO_FREE block_list recorded = {0};
    allow_many_descriptors(); // each module's file stays open
    search->root = proc_open(proc_live_thread(trace->process.pid), "root", O_PATH | O_DIRECTORY);
    uint64_t position = 0;
    for (const struct block *block;
         !tracker->sample_interval && (block = blocks_next(&tracker->blocks, &position));) {
        if (block->address < SPACE_END)
            vector_push(&recorded, (struct heap_block){block->address, block->size});
    }
    if (!heap_profile_init_recorded(&search->profile, space, &recorded, error))
        return false;
    vector_deinit(&recorded);
    return search->is_scanned = heap_profile_scan(&search->profile, false, search->root, error);
}

// `node` is ID_NONE for an address in no walked block.
static uint32_t holder_of(struct matching *matching, uint32_t node)
{
    const struct heap_profile *profile = matching->profile;
    struct holder_sum fresh = {node == ID_NONE ? 0 : profile->holders.paths.position_of[node]};
    if (node != ID_NONE && !fresh.position && reachability_is_lost(profile->reach.reachabilities[node]))
        fresh.reachability = profile->reach.reachabilities[node];
    uint32_t id = id_map_intern(&matching->holder_ids, (uint64_t)fresh.position << 8 | fresh.reachability,
                                (uint32_t)matching->holders.count);
    if (id == matching->holders.count)
        vector_push(&matching->holders, fresh);
    return id;
}

static void weight_add(struct weight *sum, struct weight part)
{
    sum->count += part.count;
    sum->bytes += part.bytes;
}

// A recorded block knows the size that was asked for, so the allocator's rounding is left out. A pool's first
// chunk may also start where its backing does.
static void mark_replaced(struct matching *matching, const struct tracker *tracker, const struct block *block,
                          uint32_t node)
{
    enum { ROUNDING = 32 };
    if (node == ID_NONE || tracker->sample_interval)
        return;
    const struct heap_block *walked = &matching->profile->reach.index.blocks[node];
    matching->is_replaced[node] |=
        walked->start == block->address && walked->size >= block->size &&
        (tracker == &matching->events->tracker || (uint64_t)block->size * 2 + ROUNDING >= walked->size);
}

// The walk has split such a block into the objects or chunks of the allocator that it backs.
static bool is_split(const struct matching *matching, const struct tracker *tracker,
                     const struct block *block)
{
    const struct scripts *scripts = &matching->profile->holders.scripts;
    for (size_t i = 0; i < scripts->count && tracker == &matching->events->tracker; i++) {
        if (ranges_contain(&scripts->heaps[i].blocks.backing, block->address))
            return true;
    }
    return false;
}

static struct weight weight_in_all(const struct tracker *tracker, const struct block *block)
{
    return tracker->combined ? combined_weight(tracker->combined, tracker->source, block)
                             : weight_of(block, tracker->sample_interval);
}

static void add_row(struct matching *matching, const struct block *block, uint32_t node, struct weight own,
                    struct weight in_all)
{
    struct holding_row fresh = {holder_of(matching, node), block_bucket(block),
                                lost_blocks_chunk_end(&matching->events->tracker, block)};
    uint64_t key = hash_pair(hash_pair((uint64_t)fresh.holder << 32 | fresh.bucket, 0), fresh.chunk_end_us);
    uint32_t id = id_map_intern(&matching->row_ids, key, (uint32_t)matching->rows.count);
    if (id == matching->rows.count)
        vector_push(&matching->rows, fresh);
    weight_add(&matching->rows.items[id].own, own);
    weight_add(&matching->rows.items[id].in_all, in_all);
    if (node != ID_NONE && !matching->is_replaced[node])
        weight_add(&matching->holders.items[fresh.holder].recorded, in_all);
}

static void add_whole(struct matching *matching, const struct tracker *tracker, const struct block *block,
                      uint32_t node)
{
    if (is_split(matching, tracker, block))
        return;
    struct weight in_all = weight_in_all(tracker, block);
    add_row(matching, block, node, weight_of(block, tracker->sample_interval), in_all);
    if (node != ID_NONE && !matching->is_replaced[node] && !tracker->sample_interval)
        matching->inner_bytes[node] =
            (uint32_t)MINIMUM(matching->inner_bytes[node] + in_all.bytes, UINT32_MAX);
}

static uint64_t scaled(uint64_t value, uint64_t part, uint64_t whole)
{
    return whole > part ? (uint64_t)((double)value * ((double)part / (double)whole)) : value;
}

static uint64_t unclaimed_bytes(const struct matching *matching, size_t node)
{
    uint64_t size = matching->profile->reach.index.blocks[node].size;
    return matching->is_replaced[node] ? 0 : size - MINIMUM(size, matching->inner_bytes[node]);
}

// What a split block has not lent is shared among the walked blocks in it that nothing else stands for.
static void add_split(struct matching *matching, const struct tracker *tracker, const struct block *block,
                      uint32_t node)
{
    if (!is_split(matching, tracker, block))
        return;
    const struct block_index *index = &matching->profile->reach.index;
    size_t first =
               count_keys_up_to(index->blocks, index->count, sizeof *index->blocks, 0, block->address - 1),
           end = first;
    struct weight own = weight_of(block, tracker->sample_interval), in_all = weight_in_all(tracker, block);
    uint64_t unclaimed = 0;
    for (; end < index->count && index->blocks[end].start - block->address < block->size; end++)
        unclaimed += unclaimed_bytes(matching, end);
    for (size_t part = first; part < end; part++) {
        uint64_t bytes = unclaimed_bytes(matching, part);
        bytes = tracker->sample_interval ? scaled(in_all.bytes, bytes, unclaimed)
                                         : scaled(bytes, in_all.bytes, unclaimed);
        struct weight share = {0, MINIMUM(bytes, own.bytes)};
        if (!unclaimed_bytes(matching, part))
            continue;
        add_row(matching, block, (uint32_t)part, share, share);
        own.bytes -= share.bytes;
    }
    add_row(matching, block, node == ID_NONE && first < end ? (uint32_t)first : node, own,
            (struct weight){0});
}

// Returns NULL unless the source has blocks that can be held.
static const struct tracker *tracker_of(const struct matching *matching, unsigned source)
{
    const struct layer *layer = matching->events->layers.by_id[source];
    if (source == SOURCE_HEAP)
        return &matching->events->tracker;
    return layer && !source_is_from_kernel(source) ? &layer->tracker : NULL;
}

static void add_nodes(struct matching *matching, const uint64_t *addresses, size_t count)
{
    const struct block_index *index = &matching->profile->reach.index;
    vector_reserve(&matching->nodes, matching->nodes.count + count);
    uint32_t *found = matching->nodes.items + matching->nodes.count;
    block_index_find_nearest(index, addresses, count, found);
    for (size_t i = 0; i < count; i++) {
        if (found[i] != ID_NONE && addresses[i] - index->blocks[found[i]].start >=
                                       MAXIMUM((uint64_t)index->blocks[found[i]].size, 1))
            found[i] = ID_NONE;
    }
    matching->nodes.count += count;
}

// Recorded blocks come in no order, so they are looked up in batches, whose cache misses overlap.
static void find_nodes(struct matching *matching)
{
    uint64_t addresses[64];
    size_t count = 0;
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        const struct tracker *tracker = tracker_of(matching, source);
        uint64_t position = 0;
        for (const struct block *block; tracker && (block = blocks_next(&tracker->blocks, &position));) {
            addresses[count++] = block->address;
            if (count == LENGTH(addresses)) {
                add_nodes(matching, addresses, count);
                count = 0;
            }
        }
    }
    if (count)
        add_nodes(matching, addresses, count);
}

static void each_recorded(struct matching *matching, void (*visit)(struct matching *, const struct tracker *,
                                                                   const struct block *, uint32_t node))
{
    enum { AHEAD = 16 };
    size_t next = 0;
    for (unsigned source = 0; source < MAX_SOURCES; source++) {
        const struct tracker *tracker = tracker_of(matching, source);
        uint64_t position = 0;
        for (const struct block *block;
             tracker && next < matching->nodes.count && (block = blocks_next(&tracker->blocks, &position));
             next++) {
            uint32_t later =
                next + AHEAD < matching->nodes.count ? matching->nodes.items[next + AHEAD] : ID_NONE;
            if (later != ID_NONE) {
                machine_prefetch(&matching->profile->reach.index.blocks[later]);
                machine_prefetch(&matching->profile->holders.paths.position_of[later]);
                machine_prefetch(&matching->is_replaced[later]);
            }
            visit(matching, tracker, block, matching->nodes.items[next]);
        }
    }
}

// Samples may stand for more than the walk has found, and the walk is exact.
static void fit_samples(struct matching *matching)
{
    AUTO_FREE struct weight *fitted = must_calloc(matching->holders.count, sizeof *fitted);
    vector_for_each(row, &matching->rows) {
        const struct holder_sum *holder = &matching->holders.items[row->holder];
        struct weight *weights[] = {&row->own, &row->in_all};
        for (size_t i = 0; i < LENGTH(weights); i++)
            *weights[i] =
                (struct weight){scaled(weights[i]->count, holder->walked.count, holder->recorded.count),
                                scaled(weights[i]->bytes, holder->walked.bytes, holder->recorded.bytes)};
        weight_add(&fitted[row->holder], row->in_all);
    }
    for (size_t i = 0; i < matching->holders.count; i++)
        matching->holders.items[i].recorded = fitted[i];
}

static int compare_rows(const void *first, const void *second)
{
    const struct holding_row *a = first, *b = second;
    return a->holder != b->holder   ? COMPARE(a->holder, b->holder)
           : a->bucket != b->bucket ? COMPARE(a->bucket, b->bucket)
                                    : COMPARE(a->chunk_end_us, b->chunk_end_us);
}

static void match(struct matching *matching)
{
    const struct block_index *index = &matching->profile->reach.index;
    matching->is_replaced = must_calloc(index->count, sizeof *matching->is_replaced);
    matching->inner_bytes = must_calloc(index->count, sizeof *matching->inner_bytes);
    find_nodes(matching);
    each_recorded(matching, mark_replaced);
    each_recorded(matching, add_whole);
    if (matching->profile->holders.scripts.count)
        each_recorded(matching, add_split);
    for (uint32_t node = 0; node < index->count; node++) {
        if (matching->is_replaced[node])
            continue;
        uint32_t holder = holder_of(matching, node);
        weight_add(&matching->holders.items[holder].walked, (struct weight){1, index->blocks[node].size});
    }
    if (matching->events->tracker.sample_interval)
        fit_samples(matching);
    vector_for_each(holder, &matching->holders) {
        struct weight rest = {holder->walked.count - MINIMUM(holder->walked.count, holder->recorded.count),
                              holder->walked.bytes - MINIMUM(holder->walked.bytes, holder->recorded.bytes)};
        if (rest.count || rest.bytes)
            vector_push(&matching->rows, (struct holding_row){(uint32_t)(holder - matching->holders.items),
                                                              ID_NONE, 0, rest, rest});
    }
    vector_sort(&matching->rows, compare_rows);
    vector_for_each(row, &matching->rows)
        matching->holders.items[row->holder].bytes += row->in_all.bytes;
}

static void put_holders_record(buffer *out, const struct matching *matching)
{
    AUTO(holder_record) record;
    holder_record_init(&record, &matching->profile->holders);
    vector_for_each(holder, &matching->holders)
        holder_record_add(&record, holder->position, holder->reachability);
    vector_for_each(row, &matching->rows) {
        uint64_t columns[] = {
            [HOLDING_HOLDER] = row->holder + 1,
            [HOLDING_BUCKET] = (uint32_t)(row->bucket + 1),
            [HOLDING_CHUNK_END] = table_delta(&record.holdings, HOLDING_CHUNK_END, row->chunk_end_us),
            [HOLDING_REACHABILITY] = matching->holders.items[row->holder].reachability,
            [HOLDING_BLOCKS] = row->own.count,
            [HOLDING_BYTES] = row->own.bytes,
            [HOLDING_LENT_BLOCKS] = row->own.count - row->in_all.count,
            [HOLDING_LENT_BYTES] = row->own.bytes - row->in_all.bytes,
        };
        table_add_row(&record.holdings, columns, HOLDING_COLUMNS);
    }
    holder_record_put(&record, out);
}

static char *describe_largest(const struct matching *matching)
{
    const struct holders *holders = &matching->profile->holders;
    AUTO_FREE uint64_t *bytes = must_calloc(holders->steps.list.count, sizeof *bytes);
    uint32_t largest = NO_STEPS;
    vector_for_each(holder, &matching->holders) {
        uint32_t path = holders->paths.positions.items[holder->position].path;
        bytes[path] += path == NO_STEPS ? 0 : holder->bytes;
        largest = bytes[path] > bytes[largest] ? path : largest;
    }
    AUTO_FREE char *path = steps_text(&holders->steps, NO_STEPS, largest);
    AUTO_FREE char *printable = text_printable(path);
    return largest == NO_STEPS
               ? NULL
               : must_asprintf("the largest holder has %s: %s", human_bytes(bytes[largest]).text, printable);
}

char *holder_search_finish(struct holder_search *search, struct trace_writer *trace)
{
    if (!search->is_scanned)
        return NULL;
    AUTO(matching) matching = {&search->profile, &trace->events};
    heap_profile_find_holders(&search->profile);
    match(&matching);
    put_holders_record(&trace->annotations, &matching);
    return describe_largest(&matching);
}

void holder_search_deinit(struct holder_search *search)
{
    if (search->profile.space) {
        heap_profile_deinit(&search->profile);
        close_fd_at(&search->root);
    }
    *search = (struct holder_search){0};
}
