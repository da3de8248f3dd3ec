#include "reader/live/site_table.h"

#include "reader/analysis/patterns.h"
#include "reader/analysis/trends/trends.h"

// Symbols arrive late and can move a stack to another site, so new symbols discard the sites found so far.
static void find_sites(struct site_table *table, const struct tail *tail, uint32_t source)
{
    const struct profile *whole = &tail->whole[source]->profile;
    if (!table->sites.profile || table->symbol_records != tail->symbol_records) {
        sites_deinit(&table->sites);
        table->sites = sites_find(&tail->definitions);
        table->symbol_records = tail->symbol_records;
        table->site_of_owner.count = 0;
    }
    for (size_t owner = table->site_of_owner.count; owner < whole->allocating.count; owner++)
        vector_push(&table->site_of_owner,
                    sites_of_stack(&table->sites, whole->allocating.items[owner].stack));
}

// Returns the sum's profile with the definitions that it refers to, and with trends, which the caller frees.
static struct profile judged_profile(const struct site_table *table, const struct tail *tail, uint32_t source)
{
    struct profile profile = tail_sum(tail, source)->profile;
    profile.strings = tail->definitions.strings;
    profile.locations = tail->definitions.locations;
    profile.traces = tail->definitions.traces;
    profile.sources = tail->definitions.sources;
    profile.source = tail->input.source_names[source] ?: tail->input.source_names[SOURCE_HEAP];
    trends_judge_process(&profile, table->site_of_owner.items);
    return profile;
}

static void add_earlier(struct aggregate *row, const struct activity *earlier)
{
    row->base.of[COST_LEAKED] += earlier->live_bytes;
    row->base.of[COST_ALLOCATIONS] += earlier->allocations;
}

static int compare_rows(const void *first, const void *second)
{
    const struct aggregate *a = first, *b = second;
    if (a->rank_cost != b->rank_cost)
        return COMPARE((int64_t)b->rank_cost, (int64_t)a->rank_cost);
    if (a->costs.of[COST_LEAKED] != b->costs.of[COST_LEAKED])
        return COMPARE(b->costs.of[COST_LEAKED], a->costs.of[COST_LEAKED]);
    return COMPARE(a->member, b->member);
}

static void sort_rows(struct aggregates *rows, enum order order)
{
    enum cost_kind kind = order == BY_GROWTH || order == BY_LIVE_BYTES ? COST_LEAKED : COST_ALLOCATIONS;
    bool is_rate = order == BY_GROWTH || order == BY_ALLOCATION_RATE;
    vector_for_each(row, &rows->list)
        row->rank_cost = is_rate ? row_recent(row, kind) : row->costs.of[kind];
    vector_sort(&rows->list, compare_rows);
}

static void clear_rows(struct site_table *table)
{
    aggregates_deinit(&table->rows);
    aggregates_deinit(&table->stacks);
    call_tree_deinit(&table->tree);
    *table = (struct site_table){.sites = table->sites, table->symbol_records, table->site_of_owner};
}

void site_table_update(struct site_table *table, const struct tail *tail, uint32_t source, enum order order,
                       const char *filter, uint32_t opened)
{
    const struct running_sum *running = tail_sum(tail, source);
    AUTO_FREE uint32_t *matches =
        *filter ? patterns_match_stacks(&(word_list){&filter, 1, 1}, &tail->definitions) : NULL;
    clear_rows(table);
    find_sites(table, tail, source);
    const uint32_t *sites = table->site_of_owner.items;
    struct profile judged = judged_profile(table, tail, source);
    if (opened != ID_NONE)
        table->tree = call_tree_of(&tail->definitions, MERGE_BY_LINE);
    for (uint32_t owner = 0; owner < running->earlier.count; owner++) {
        const struct allocating_stack *stack = &running->profile.allocating.items[owner];
        const struct activity *earlier = &running->earlier.items[owner];
        costs_add(&table->totals.costs, &stack->costs);
        add_earlier(&table->totals, earlier);
        if (!costs_have_allocations(&stack->costs) || (matches && !matches[stack->stack]))
            continue;
        add_earlier(aggregates_add(&table->rows, sites[owner], &judged, stack), earlier);
        if (opened == ID_NONE || sites[owner] != sites[opened])
            continue;
        uint64_t key = (uint64_t)stack->group << 32 | call_tree_enter(&table->tree, stack->stack);
        add_earlier(aggregates_add(&table->stacks, key, &judged, stack), earlier);
    }
    vector_deinit(&judged.trends);
    sort_rows(&table->rows, order);
    sort_rows(&table->stacks, order);
}

void site_table_deinit(struct site_table *table)
{
    clear_rows(table);
    sites_deinit(&table->sites);
    vector_deinit(&table->site_of_owner);
    *table = (struct site_table){{0}};
}

const struct aggregate *site_table_find(const struct site_table *table, uint32_t owner)
{
    vector_for_each(row, &table->rows.list) {
        if (owner < table->site_of_owner.count && row->id == table->site_of_owner.items[owner])
            return row;
    }
    return NULL;
}
