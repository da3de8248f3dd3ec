#include "reader/trace/rewrite/fold_head.h"

#include "share/util/hash.h"

void fold_add_processes(struct overview *overview, const struct trace_scan *scan)
{
    if (!scan->overview.processes.count)
        vector_push(&overview->processes, scan->process);
    vector_for_each(process, &scan->overview.processes)
        vector_push(&overview->processes, *process);
}

static int compare_ends(const void *first, const void *second)
{
    const struct folded_process *a = first, *b = second;
    return COMPARE(a->to_wall_us, b->to_wall_us) ?: COMPARE(a->pid, b->pid);
}

static void join(struct folded_process *later, const struct folded_process *earlier)
{
    if (earlier->from_wall_us < later->from_wall_us) {
        later->pid = earlier->pid;
        later->start_ticks = earlier->start_ticks;
        later->from_wall_us = earlier->from_wall_us;
        later->age_us = earlier->age_us;
    }
    later->count += earlier->count;
    later->recorded_us += earlier->recorded_us;
    later->rss = MAXIMUM(later->rss, earlier->rss);
}

// Joins the rows that ended alike within one step, which is this part of their age. The oldest go first.
static void join_rows(struct overview *overview, size_t most, uint64_t steps, bool joins_bad_ends)
{
    struct folded_process *rows = overview->processes.items;
    size_t count = overview->processes.count, kept = 0, left = count;
    uint64_t last_us = rows[count - 1].to_wall_us;
    AUTO(id_map) known = {0};
    for (size_t i = 0; i < count; i++) {
        const struct folded_process row = rows[i];
        unsigned bits = steps ? size_class_of((last_us - row.to_wall_us) / steps) : 63;
        uint64_t key = hash_pair(hash_pair(row.to_wall_us >> bits, bits),
                                 hash_pair(row.end_reason + row.has_end, row.end_detail));
        bool may_join = left > most && (joins_bad_ends || !process_ended_badly(&row));
        uint32_t index = may_join ? id_map_intern(&known, key, (uint32_t)kept) : (uint32_t)kept;
        if (index == kept) {
            rows[kept++] = row;
            continue;
        }
        const struct folded_process earlier = rows[index];
        rows[index] = row;
        join(&rows[index], &earlier);
        left--;
    }
    overview->processes.count = kept;
    vector_sort(&overview->processes, compare_ends);
}

void fold_limit_processes(struct overview *overview, size_t most)
{
    // Routine ends are joined first.
    static const struct {
        uint64_t steps;
        bool joins_bad_ends;
    } tries[] = {{4096, false}, {256, false}, {16, false}, {2, false},
                 {256, true},   {16, true},   {2, true},   {0, true}};
    vector_sort(&overview->processes, compare_ends);
    for (size_t i = 0; i < LENGTH(tries) && overview->processes.count > most; i++)
        join_rows(overview, most, tries[i].steps, tries[i].joins_bad_ends);
}
