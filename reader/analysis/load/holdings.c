#include "reader/analysis/load/holdings.h"

#include "reader/analysis/load/read_plan.h"
#include "reader/trace/table_reader.h"
#include "share/util/search.h"

// This is more than any writer makes. Reports spell out every path, so a longer one could make them huge.
enum { LONGEST_PATH = 256 };

static void read_holders(struct input *input, struct profile *profile, struct cursor *record)
{
    AUTO_FREE text_list texts = input_read_texts(profile, record);
    AUTO_FREE text_list paths = {0};
    AUTO_FREE VECTOR(uint32_t) depths = {0};
    vector_push(&paths, STACK_EMPTY);
    vector_push(&depths, 0);
    struct table_reader table = table_read(record);
    for (uint64_t row[PATH_COLUMNS]; table_next_row(&table, row, PATH_COLUMNS);) {
        if (row[PATH_PARENT] >= paths.count || row[PATH_STEP] >= texts.count ||
            depths.items[row[PATH_PARENT]] == LONGEST_PATH ||
            MAXIMUM(profile->stacks.count, paths.count) >= TRACE_MAX_ITEMS) {
            cursor_fail(record);
            return;
        }
        uint32_t depth = depths.items[row[PATH_PARENT]] + 1;
        uint32_t stack = input_extend_stack(profile, &profile->path_ids, paths.items[row[PATH_PARENT]],
                                            texts.items[row[PATH_STEP]]);
        vector_push(&depths, depth);
        vector_push(&paths, stack);
    }
    table = table_read(record);
    for (uint64_t row[HOLDER_COLUMNS]; table_next_row(&table, row, HOLDER_COLUMNS);) {
        if (!row[HOLDER_PATH] || row[HOLDER_PATH] >= paths.count || row[HOLDER_TYPE] >= texts.count)
            cursor_fail(record);
        else
            vector_push(&input->holders,
                        (struct path_holder){paths.items[row[HOLDER_PATH]], texts.items[row[HOLDER_TYPE]]});
    }
}

static void read_recorded(struct input *input, struct cursor *record)
{
    struct table_reader table = table_read(record);
    for (uint64_t row[HOLDING_COLUMNS]; table_next_row(&table, row, HOLDING_COLUMNS);) {
        uint64_t chunk_end_us = table_undelta(&table, HOLDING_CHUNK_END, row);
        if (row[HOLDING_HOLDER] - 1 >= input->holders.count || row[HOLDING_BUCKET] > input->buckets.count ||
            row[HOLDING_REACHABILITY] > REACH_LOST_INDIRECTLY ||
            row[HOLDING_LENT_BYTES] > row[HOLDING_BYTES] || row[HOLDING_LENT_BLOCKS] > row[HOLDING_BLOCKS] ||
            input->holdings.count >= TRACE_MAX_ITEMS) {
            cursor_fail(record);
            return;
        }
        vector_push(&input->holdings, (struct holding){(uint32_t)row[HOLDING_HOLDER] - 1,
                                                       (uint32_t)row[HOLDING_BUCKET] - 1,
                                                       row[HOLDING_REACHABILITY],
                                                       MINIMUM(chunk_end_us, input->facts->duration_us),
                                                       {row[HOLDING_BYTES], row[HOLDING_BLOCKS]},
                                                       {row[HOLDING_BYTES] - row[HOLDING_LENT_BYTES],
                                                        row[HOLDING_BLOCKS] - row[HOLDING_LENT_BLOCKS]}});
    }
}

bool holdings_read(struct input *input, struct profile *profile)
{
    struct cursor record = cursor_over(input->holder_record.items, input->holder_record.count);
    bool is_snapshot = input->facts->snapshot.count;
    if (input->holder_record.count) {
        read_holders(input, profile, &record);
        if (!is_snapshot && cursor_left(&record))
            read_recorded(input, &record);
        // A snapshot's groups have made its holdings, one for each bucket.
        input->has_holders = !record.failed && (is_snapshot ? input->holders.count == input->holdings.count &&
                                                                  input->holders.count == input->buckets.count
                                                            : !input->groups.count);
    }
    if (!input->has_holders)
        input->holdings.count = 0;
    bool is_sound = input->has_holders || !input->holder_record.count;
    vector_deinit(&input->holder_record);
    return is_sound;
}

bool holding_counts(const struct input *input, const struct holding *holding)
{
    struct window window = {input->from_us, 0, input->older_than_us, input->end_us};
    uint64_t allocated_us = input->facts->offset_us + holding->allocated_us;
    if (holding->bucket == ID_NONE)
        return holding->passes_filters && !input->from_us;
    return holding->passes_filters && window_has_begun(&window, allocated_us) &&
           !window_finds_young(&window, allocated_us) && allocated_us <= input->last_chunk_end_us;
}

static struct costs costs_of(const struct input *input, const struct holding *holding)
{
    struct held_sum sum = holding_sum(input, holding), lost = {0};
    if (input->facts->was_scanned && reachability_is_lost(holding->reachability))
        lost = sum;
    return (struct costs){{[COST_LEAKED] = sum.bytes,
                           [COST_PEAK] = sum.bytes,
                           [COST_ALLOCATIONS] = sum.blocks,
                           [COST_ALLOCATED] = sum.bytes,
                           [COST_UNREACHABLE] = lost.bytes},
                          .leaked_blocks = sum.blocks,
                          .unreachable_blocks = lost.blocks,
                          .indirectly_unreachable =
                              holding->reachability == REACH_LOST_INDIRECTLY ? lost.bytes : 0};
}

// Suppressions go by bucket, so each owner gets a copy of its blocks' one. The original keeps the owner of
// its lost blocks, which the record of lost holders refers to.
static uint32_t add_owner(struct profile *profile, struct input *input, const struct holding *holding)
{
    uint32_t owner = (uint32_t)profile->allocating.count;
    vector_push(&profile->allocating, (struct allocating_stack){input->holders.items[holding->holder].path,
                                                                .is_base = input->facts->is_base});
    if (holding->bucket == ID_NONE)
        return owner;
    struct bucket copy = input->buckets.items[holding->bucket];
    copy.owner = copy.owner_in_all = owner;
    if (reachability_is_lost(holding->reachability))
        input->buckets.items[holding->bucket] = copy;
    else
        vector_push(&input->buckets, copy);
    return owner;
}

// The curve is that of the blocks that were still there at the end.
static void add_to_timeline(const struct timeline *timeline, uint64_t time_us, uint64_t bytes,
                            uint64_t *rises)
{
    rises[time_us ? count_keys_up_to(timeline->moments.items, timeline->moments.count, sizeof(struct moment),
                                     0, time_us - 1)
                  : 0] += bytes;
}

static void sum_input(struct profile *profile, struct input *input, uint64_t *rises)
{
    AUTO(id_map) owners = {0};
    vector_for_each(holding, &input->holdings) {
        bool counts = holding_counts(input, holding);
        if (holding > input->holdings.items && holding[-1].holder == holding->holder &&
            counts != (holding[-1].owner != ID_NONE))
            profile->is_exact_by_holder = false;
        if (!counts)
            continue;
        bool is_lost = reachability_is_lost(holding->reachability);
        uint64_t key = (uint64_t)is_lost << 63 | (uint64_t)holding->bucket << 30 |
                       input->holders.items[holding->holder].path;
        holding->owner = id_map_find(&owners, key);
        if (holding->owner == ID_NONE)
            holding->owner = id_map_intern(&owners, key, add_owner(profile, input, holding));
        struct costs costs = costs_of(input, holding);
        costs_add(&profile->allocating.items[holding->owner].costs, &costs);
        costs_add(input->facts->is_base ? &profile->base_totals : &profile->totals, &costs);
        uint64_t time_us = input->facts->offset_us + holding->allocated_us;
        if (!input->facts->is_base)
            add_to_timeline(&profile->timeline, time_us - MINIMUM(time_us, profile->start_us),
                            costs.of[COST_LEAKED], rises);
    }
}

void holdings_sum(struct profile *profile)
{
    struct timeline *timeline = &profile->timeline;
    AUTO_FREE uint64_t *rises = must_calloc(timeline->moments.count + 1, sizeof *rises);
    profile->is_exact_by_holder = true;
    for (struct input *input = profile->inputs; input < profile->inputs + profile->traces.count; input++) {
        if (input->facts->snapshot.count)
            continue;
        sum_input(profile, input, rises);
        profile->peak_us = profile->duration_us;
        // The blocks that have survived always make a rising curve, which says nothing about a trend.
        profile->sample_count = 0;
    }
    uint64_t bytes = 0;
    for (size_t i = 0; i < timeline->moments.count; i++)
        timeline->moments.items[i].bytes[CURVE_HEAP] += bytes += rises[i];
    timeline->last.bytes[CURVE_HEAP] += bytes + rises[timeline->moments.count];
}
