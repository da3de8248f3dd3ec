#include "reader/analysis/stacks/held_blocks.h"

#include "reader/analysis/load/read_plan.h"
#include "reader/trace/table_reader.h"

typedef VECTOR(uint32_t) rule_list;

// Returns the `suppressed_by` of some bucket in each set. The list ends early at a damaged row.
static rule_list read_sets(const struct input *input, struct cursor *record)
{
    rule_list rules = {0};
    struct table_reader table = table_read(record);
    vector_push(&rules, 0);
    for (uint64_t row[SET_COLUMNS]; table_next_row(&table, row, SET_COLUMNS);) {
        if (row[SET_BASE] - 1 >= rules.count || row[SET_OTHER] >= rules.count ||
            row[SET_BUCKET] > input->buckets.count)
            break;
        uint32_t rule = rules.items[rules.count - row[SET_BASE]];
        rule = rule ? rule : rules.items[row[SET_OTHER]];
        rule = rule || !row[SET_BUCKET] ? rule : input->buckets.items[row[SET_BUCKET] - 1].suppressed_by;
        vector_push(&rules, rule);
    }
    return rules;
}

void held_blocks_list(held_list *held, const struct input *input)
{
    const struct trace_facts *trace = input->facts;
    if (!input->lost_holders.count || !trace->was_scanned)
        return;
    struct window window = {input->from_us, 0, input->older_than_us, input->end_us};
    struct cursor record = cursor_over(input->lost_holders.items, input->lost_holders.count);
    AUTO_FREE rule_list rules = read_sets(input, &record);
    struct table_reader table = table_read(&record);
    for (uint64_t row[HELD_COLUMNS]; table_next_row(&table, row, HELD_COLUMNS);) {
        if (row[HELD_SET] >= rules.count || !rules.items[row[HELD_SET]] ||
            row[HELD_BUCKET] >= input->buckets.count)
            continue;
        uint32_t owner = input_owner(input, &input->buckets.items[row[HELD_BUCKET]]);
        uint64_t allocated_us = trace->offset_us + MINIMUM(row[HELD_CHUNK_END], trace->duration_us);
        if (owner == ID_NONE || !window_has_begun(&window, allocated_us) ||
            window_finds_young(&window, allocated_us))
            continue;
        struct costs costs = {{[COST_LEAKED] = row[HELD_BYTES], [COST_UNREACHABLE] = row[HELD_BYTES]},
                              .leaked_blocks = row[HELD_COUNT],
                              .unreachable_blocks = row[HELD_COUNT],
                              .indirectly_unreachable = row[HELD_INDIRECT_BYTES]};
        vector_push(held,
                    (struct held_blocks){owner, rules.items[row[HELD_SET]], allocated_us, costs, trace});
    }
}
