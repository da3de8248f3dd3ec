#include "reader/report/snapshot_summary.h"

#include "reader/trace/table_reader.h"
#include "share/util/text.h"

enum { SHORTEST_STACK = 3, LONGEST_STACK = 4 };

// The names of a stack's frames, innermost first. 0 of them for a stack that is no snapshot's.
static size_t names_of(const struct profile *profile, uint32_t stack, uint32_t names[LONGEST_STACK])
{
    size_t count = 0;
    for (; stack >= PREDEFINED_STACKS; stack = profile->stacks.items[stack].parent) {
        const struct frame *frame = &profile->frames.items[profile->stacks.items[stack].frame];
        if (count == LONGEST_STACK || frame->kind != FRAME_GROUP || !frame->location_count)
            return 0;
        names[count++] = profile->locations.items[*profile_frame_locations(profile, frame)].function;
    }
    return count >= SHORTEST_STACK ? count : 0;
}

static enum share share_named(const char *name)
{
    static const char *const names[] = {[SHARE_ANCHORED] = GROUP_ANCHORED,
                                        [SHARE_STACK_ONLY] = GROUP_STACK_ONLY,
                                        [SHARE_UNREACHABLE] = GROUP_UNREACHABLE};
    enum share share = 0;
    while (share < SHARE_UNDECIDED && !text_equal(name, names[share]))
        share++;
    return share;
}

static struct summary_row *row_named(struct summary_table *table, const struct profile *profile,
                                     uint32_t name)
{
    uint32_t index = id_map_intern(&table->by_name, name, (uint32_t)table->rows.count);
    if (index == table->rows.count)
        vector_push(&table->rows, (struct summary_row){profile_text(profile, name)});
    return &table->rows.items[index];
}

static void add_stack(struct snapshot_summary *summary, const struct profile *profile,
                      const struct allocating_stack *stack)
{
    uint32_t names[LONGEST_STACK];
    size_t count = names_of(profile, stack->stack, names);
    if (!count)
        return;
    const enum share shares[] = {SHARE_USED, share_named(profile_text(profile, names[count - 1])),
                                 SHARE_UNREFERENCED};
    struct summary_row *rows[] = {&summary->totals, row_named(&summary->sizes, profile, names[0]),
                                  row_named(&summary->types, profile, names[1])};
    for (size_t row = 0; row < LENGTH(rows); row++) {
        for (size_t i = 0; i < LENGTH(shares) - (count < LONGEST_STACK); i++) {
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

// Against a base, by the size of the change.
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
        arena.kind = (enum arena_kind)MINIMUM(arena.of[ARENA_KIND] - 1, ARENA_MAPPED);
        vector_push(&summary->arenas, arena);
    }
    table = table_read(&record);
    for (uint64_t row[FREE_COLUMNS]; table_next_row(&table, row, FREE_COLUMNS);) {
        struct amount *sums[] = {
            &summary->free, &summary->free_by_class[row[FREE_SIZE_CLASS] % LENGTH(summary->free_by_class)]};
        for (size_t i = 0; i < LENGTH(sums); i++) {
            sums[i]->blocks += row[FREE_CHUNKS];
            sums[i]->bytes += row[FREE_BYTES];
        }
    }
}

void snapshot_summary_init(struct snapshot_summary *summary, const struct report *report)
{
    const struct profile *profile = report->profile;
    *summary = (struct snapshot_summary){0};
    vector_for_each(stack, &profile->allocating)
        add_stack(summary, profile, stack);
    rank(&summary->types, report);
    rank(&summary->sizes, report);
    vector_for_each(trace, &profile->traces) {
        if (!trace->is_base && trace->snapshot.count)
            add_record(summary, trace);
    }
}

void snapshot_summary_deinit(struct snapshot_summary *summary)
{
    struct summary_table *tables[] = {&summary->types, &summary->sizes};
    for (size_t i = 0; i < LENGTH(tables); i++) {
        vector_deinit(&tables[i]->rows);
        id_map_deinit(&tables[i]->by_name);
    }
    vector_deinit(&summary->arenas);
}
