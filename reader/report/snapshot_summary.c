#include "reader/report/snapshot_summary.h"

#include "reader/analysis/load/input.h"
#include "reader/trace/table_reader.h"

static struct summary_row *row_for(struct summary_table *table, uint64_t key, const char *name)
{
    uint32_t index = id_map_intern(&table->by_key, key, (uint32_t)table->rows.count);
    if (index == table->rows.count)
        vector_push(&table->rows, (struct summary_row){name, key});
    return &table->rows.items[index];
}

// The figures come from the group's stack, so that filters and suppressions apply.
static void add_group(struct snapshot_summary *summary, const struct profile *profile,
                      const struct snapshot_group *group, const struct allocating_stack *stack)
{
    static const enum share unless_lost[] = {[REACH_UNDECIDED] = SHARE_UNDECIDED,
                                             [REACH_ANCHORED] = SHARE_ANCHORED,
                                             [REACH_STACK_ONLY] = SHARE_STACK_ONLY};
    const enum share shares[] = {SHARE_USED,
                                 reachability_is_lost(group->reachability) ? SHARE_UNREACHABLE
                                                                           : unless_lost[group->reachability],
                                 SHARE_UNREFERENCED};
    const char *type = group->type ? profile_text(profile, group->type) : GROUP_UNTYPED;
    struct summary_row *rows[] = {
        &summary->totals, row_for(&summary->types, group->type, type),
        row_for(&summary->sizes, group->size, profile_text(profile, group->size_name))};
    for (size_t row = 0; row < LENGTH(rows); row++) {
        for (size_t i = 0; i < LENGTH(shares) - (group->reachability != REACH_UNREFERENCED); i++) {
            struct amount *amount = &(stack->is_base ? rows[row]->base : rows[row]->of)[shares[i]];
            amount->blocks += stack->costs.leaked_blocks;
            amount->bytes += stack->costs.of[COST_LEAKED];
        }
    }
}

static int compare_rows(const void *first, const void *second)
{
    const struct summary_row *a = first, *b = second;
    return a->rank != b->rank ? COMPARE(b->rank, a->rank) : strcmp(a->name, b->name);
}

// With a base, rows are ranked by the size of their change.
static void rank(struct summary_table *table, const struct report *report)
{
    enum share share = share_of_cost(report);
    vector_for_each(row, &table->rows) {
        uint64_t now = cost_is_count(report->cost) ? row->of[share].blocks : row->of[share].bytes;
        uint64_t base = cost_is_count(report->cost) ? row->base[share].blocks : row->base[share].bytes;
        row->rank = MAXIMUM(now, base) - MINIMUM(now, base);
    }
    vector_sort(&table->rows, compare_rows);
    while (table->rows.count && !vector_last(&table->rows)->rank)
        table->rows.count--;
}

static void add_record(struct snapshot_summary *summary, const struct trace_facts *trace)
{
    struct cursor record = cursor_over(trace->snapshot.items, trace->snapshot.count);
    struct summary_arena arena = {trace->pid,
                                  .knows_resident = cursor_varint(&record) & SNAPSHOT_KNOWS_RESIDENT};
    summary->other_bytes += cursor_varint(&record);
    struct table_reader table = table_read(&record);
    for (; table_next_row(&table, arena.of, ARENA_COLUMNS); arena.number++) {
        arena.kind = (enum arena_kind)MINIMUM(arena.of[ARENA_KIND] - 1, ARENA_SCRIPT);
        vector_push(&summary->arenas, arena);
    }
    table = table_read(&record);
    for (uint64_t row[FREE_CLASS_COLUMNS]; table_next_row(&table, row, FREE_CLASS_COLUMNS);) {
        struct amount *sums[] = {
            &summary->free, &summary->free_by_class[row[FREE_CLASS_NUMBER] % LENGTH(summary->free_by_class)]};
        for (size_t i = 0; i < LENGTH(sums); i++) {
            sums[i]->blocks += row[FREE_CLASS_CHUNKS];
            sums[i]->bytes += row[FREE_CLASS_BYTES];
        }
    }
}

void snapshot_summary_init(struct snapshot_summary *summary, const struct report *report)
{
    const struct profile *profile = report->profile;
    *summary = (struct snapshot_summary){0};
    for (const struct input *input = profile->inputs; input < profile->inputs + profile->traces.count;
         input++) {
        vector_for_each(group, &input->groups) {
            uint32_t owner = input->buckets.items[group->bucket].owner;
            if (owner != ID_NONE)
                add_group(summary, profile, group, &profile->allocating.items[owner]);
        }
        if (!input->facts->is_base && input->facts->snapshot.count)
            add_record(summary, input->facts);
    }
    rank(&summary->types, report);
    rank(&summary->sizes, report);
}

void snapshot_summary_deinit(struct snapshot_summary *summary)
{
    struct summary_table *tables[] = {&summary->types, &summary->sizes};
    for (size_t i = 0; i < LENGTH(tables); i++) {
        vector_deinit(&tables[i]->rows);
        id_map_deinit(&tables[i]->by_key);
    }
    vector_deinit(&summary->arenas);
}
