#include "reader/report/html/cells.h"

#include "share/util/search.h"

#include <string.h>

// When there are too many cells, steps are merged down to SMOOTH_STEPS, then nodes down to USEFUL_NODES, then
// steps down to FEWEST_STEPS, and then nodes again.
enum { MOST_STEPS = 1024, SMOOTH_STEPS = 128, USEFUL_NODES = 8000, FEWEST_STEPS = 32, FEWEST_NODES = 64 };

uint16_t cell_tables_step_at(const struct cell_tables *tables, uint64_t time_us)
{
    // The bounds between steps are all but the first and the last.
    return (uint16_t)count_keys_up_to(tables->steps.items + 1, tables->steps.count - 2, sizeof(uint64_t), 0,
                                      time_us);
}

// Drops every second bound between steps. Bounds at marks stay, as long as marks are few.
static void halve_steps(struct cell_tables *tables)
{
    const struct profile *profile = tables->profile;
    uint64_t *steps = tables->steps.items;
    size_t kept = 1, count = tables->steps.count;
    size_t mark = profile->marks.count < count / 4 ? 0 : profile->marks.count;
    for (size_t i = 1; i < count; i++) {
        bool is_marked = false;
        for (; mark < profile->marks.count && profile->marks.items[mark].time_us <= steps[i]; mark++)
            is_marked = true;
        if (i % 2 == 0 || i == count - 1 || is_marked)
            steps[kept++] = steps[i];
    }
    tables->steps.count = kept;
    tables->steps_are_chunks = false;
}

static void choose_steps(struct cell_tables *tables)
{
    const struct profile *profile = tables->profile;
    // A recording opens with an empty chunk, which is not worth a step.
    size_t first = profile->start_us == 0 && !profile->has_long_steps && profile->step_ends.count > 1;
    vector_push(&tables->steps, profile->start_us);
    // A folder has far more chunks in its latest hour than in its earliest day.
    uint64_t shortest_us = profile->is_service ? profile->duration_us / (MOST_STEPS - 2) : 0;
    const uint64_t *ends_us = profile->step_ends.items;
    for (size_t i = first; i < profile->step_ends.count; i++) {
        uint64_t last_us = *vector_last(&tables->steps);
        bool precedes_pause = i + 1 == profile->step_ends.count || ends_us[i + 1] > ends_us[i] + shortest_us;
        if (ends_us[i] > last_us + (precedes_pause ? 0 : shortest_us))
            vector_push(&tables->steps, ends_us[i]);
    }
    // A long step may reach beyond the window.
    if (profile->has_long_steps && profile->start_us + profile->duration_us > *vector_last(&tables->steps))
        vector_push(&tables->steps, profile->start_us + profile->duration_us);
    if (tables->steps.count == 1)
        vector_push(&tables->steps, profile->start_us + 1);
    tables->steps_are_chunks = profile->traces.count == 1 && !profile->has_long_steps;
    while (tables->steps.count - 1 > MOST_STEPS)
        halve_steps(tables);
}

// Returns the node for a place in the ranked tree. `others` gives each kept node's "[other]" child, or 0.
static uint32_t node_of_place(struct cell_table *table, struct tree_place place, uint32_t *others)
{
    for (; place.node >= table->ranked_count; place.is_cut = true)
        place.node = table->ranked->nodes.items[place.node].parent;
    if (place.is_cut && !others[place.node]) {
        others[place.node] = (uint32_t)table->nodes.count;
        vector_push(&table->nodes, (struct call_node){place.node, LOCATION_OTHER});
    }
    return place.is_cut ? others[place.node] : place.node;
}

static void choose_stack_sets(const struct cell_tables *tables, struct cell_table *table)
{
    const struct profile *profile = tables->profile;
    AUTO_FREE uint32_t *others = must_calloc(table->ranked_count, sizeof *others);
    AUTO(id_map) ids = {0};
    table->nodes.count = table->stack_sets.count = 0;
    for (size_t i = 0; i < table->ranked_count; i++)
        vector_push(&table->nodes, table->ranked->nodes.items[i]);
    for (uint32_t owner = 0; owner < profile->allocating.count; owner++) {
        const struct allocating_stack *stack = &profile->allocating.items[owner];
        const struct suppression *rule = tables->rules[owner];
        table->stack_set_of[owner] = ID_NONE;
        if (table->ranked->places[owner].node == ID_NONE)
            continue;
        uint32_t node = node_of_place(table, table->ranked->places[owner], others);
        // A default suppression depends on one stack's number of blocks, so such a stack gets a set of its
        // own.
        uint64_t kind = !rule ? 0 : rule->is_default ? 2 + (uint64_t)owner : 1;
        uint32_t id =
            id_map_intern(&ids, (kind * 2 + stack->is_base) << 32 | node, (uint32_t)table->stack_sets.count);
        if (id == table->stack_sets.count)
            vector_push(&table->stack_sets,
                        (struct stack_set){node, owner, stack->is_base, suppression_bounds(rule)});
        table->stack_sets.items[id].peak += stack->costs.of[COST_PEAK];
        table->stack_set_of[owner] = id;
    }
}

static uint64_t key_of(const struct cell *cell)
{
    return (uint64_t)cell->stack_set << 32 | (uint64_t)cell->allocated << 16 | cell->changed;
}

static void add_to_cell(struct cell_table *table, const struct cell *cell)
{
    uint32_t id = id_map_intern(&table->cell_ids, key_of(cell), (uint32_t)table->cells.count);
    if (id == table->cells.count) {
        vector_push(&table->cells, *cell);
    } else {
        costs_add(&table->cells.items[id].costs, &cell->costs);
        table->cells.items[id].ended_bytes += cell->ended_bytes;
    }
}

// Merges the cells in place, after steps or nodes have become fewer.
static void regroup(const struct cell_tables *tables, struct cell_table *table, const uint64_t *old_steps)
{
    size_t count = table->cells.count;
    vector_for_each(cell, &table->cells)
        cell->stack_set = table->stack_sets.items[cell->stack_set].member;
    choose_stack_sets(tables, table);
    id_map_clear(&table->cell_ids);
    table->cells.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct cell cell = table->cells.items[i];
        add_to_cell(table, &(struct cell){table->stack_set_of[cell.stack_set],
                                          cell_tables_step_at(tables, old_steps[cell.allocated]),
                                          cell_tables_step_at(tables, old_steps[cell.changed]), cell.costs,
                                          cell.ended_bytes});
    }
}

static void make_room(struct cell_tables *tables, struct cell_table *table)
{
    size_t size = tables->steps.count * sizeof(uint64_t), steps = tables->steps.count - 1;
    AUTO_FREE uint64_t *old_steps = memcpy(must_calloc(size, 1), tables->steps.items, size);
    if (steps > SMOOTH_STEPS || (table->ranked_count <= USEFUL_NODES && steps > FEWEST_STEPS)) {
        halve_steps(tables);
        regroup(tables, table == &tables->up ? &tables->down : &tables->up, old_steps);
    } else if (table->ranked_count > FEWEST_NODES) {
        table->ranked_count = table->ranked_count / 3 * 2;
    } else {
        tables->most_cells *= 2;
    }
    regroup(tables, table, old_steps);
}

static void enter_row(struct cell_tables *tables, struct cell_table *table, const struct observation *row)
{
    if (table->stack_set_of[row->owner] == ID_NONE)
        return;
    // --from keeps the chunks that end after it, and --to those that start before it.
    uint32_t stack_set = table->stack_set_of[row->owner];
    uint16_t allocated = cell_tables_step_at(tables, MAXIMUM(row->allocated_us, 1) - 1);
    add_to_cell(table, &(struct cell){stack_set, allocated, cell_tables_step_at(tables, row->start_us),
                                      *row->change, row->trace->is_base ? 0 : row->ended_bytes});
    uint64_t end_us = row->trace->offset_us + row->trace->duration_us;
    if (!row->trace->is_base && trace_leaves_curves(row->trace) && end_us < *vector_last(&tables->steps))
        add_to_cell(table, &(struct cell){stack_set, allocated, cell_tables_step_at(tables, end_us),
                                          .ended_bytes = row->change->of[COST_LEAKED] - row->ended_bytes});
    while (table->cells.count > tables->most_cells)
        make_room(tables, table);
}

static void observe(void *context, const struct observation *row)
{
    static const struct costs nothing;
    struct cell_tables *tables = context;
    if (memcmp(row->change, &nothing, sizeof nothing) == 0 && !row->ended_bytes)
        return;
    enter_row(tables, &tables->down, row);
    enter_row(tables, &tables->up, row);
}

static int compare_cells(const void *first, const void *second)
{
    return COMPARE(key_of(first), key_of(second));
}

static struct cell_table table_of(const struct cell_tables *tables, const struct ranked_tree *tree)
{
    struct cell_table table = {tree, tree->nodes.count};
    table.stack_set_of = must_calloc(tables->profile->allocating.count, sizeof(uint32_t));
    choose_stack_sets(tables, &table);
    return table;
}

static void table_finish(struct cell_table *table)
{
    id_map_deinit(&table->cell_ids);
    vector_sort(&table->cells, compare_cells);
    vector_for_each(cell, &table->cells)
        table->stack_sets.items[cell->stack_set].cell_count++;
}

static void table_deinit(struct cell_table *table)
{
    vector_deinit(&table->nodes);
    vector_deinit(&table->stack_sets);
    vector_deinit(&table->cells);
    free(table->stack_set_of);
}

struct cell_tables cell_tables_of(const struct report *report, const struct ranked_trees *trees,
                                  size_t most_cells)
{
    const struct profile *profile = report->profile;
    struct cell_tables tables = {profile, suppressions_match(report->suppressions, profile), most_cells};
    choose_steps(&tables);
    tables.down = table_of(&tables, &trees->down);
    tables.up = table_of(&tables, &trees->up);
    suppressions_replay(report->suppressions, profile, report->query, (struct observer){observe, &tables});
    table_finish(&tables.down);
    table_finish(&tables.up);
    return tables;
}

void cell_tables_deinit(struct cell_tables *tables)
{
    table_deinit(&tables->down);
    table_deinit(&tables->up);
    vector_deinit(&tables->steps);
    free(tables->rules);
}
