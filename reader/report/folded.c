// One line for each stack, "root;...;leaf COST", as flame graph tools read it. Against a base, "BASE COST".
#include "reader/analysis/call_tree.h"
#include "reader/report/report.h"
#include "share/util/text.h"

#include <inttypes.h>

struct line {
    uint32_t node;
    uint64_t cost, base;
};

typedef VECTOR(struct line) line_list;

// `labels` caches them by string id.
static const char *label_of(const struct profile *profile, char **labels, uint32_t function)
{
    if (!labels[function]) {
        labels[function] = text_printable(profile_text(profile, function));
        for (char *separator = labels[function]; (separator = strchr(separator, ';'));)
            *separator = ':';
    }
    return labels[function];
}

static int compare_lines(const void *first, const void *second)
{
    const struct line *a = first, *b = second;
    return a->cost != b->cost ? COMPARE(b->cost, a->cost) : COMPARE(a->node, b->node);
}

static line_list collect_lines(const struct report *report, struct call_tree *tree)
{
    line_list lines = {0};
    struct id_map indexes = {0};
    vector_for_each(allocating, &report->profile->allocating) {
        if (!allocating->costs.of[report->cost])
            continue;
        uint32_t node = call_tree_enter(tree, allocating->stack),
                 index = id_map_intern(&indexes, node, (uint32_t)lines.count);
        if (index >= lines.count)
            vector_push(&lines, (struct line){node});
        *(allocating->is_base ? &lines.items[index].base : &lines.items[index].cost) +=
            allocating->costs.of[report->cost];
    }
    id_map_deinit(&indexes);
    vector_sort(&lines, compare_lines);
    return lines;
}

void report_folded(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct call_tree tree;
    VECTOR(uint32_t) path = {0};
    AUTO_FREE char **labels = must_calloc(profile->strings.strings.count, sizeof *labels);
    call_tree_init(&tree, profile, MERGE_BY_FUNCTION);
    line_list lines = collect_lines(report, &tree);
    for (size_t i = 0; i < lines.count && (!report->top || i < report->top); i++) {
        path.count = 0;
        for (uint32_t node = lines.items[i].node; node != CALL_ROOT; node = tree.nodes.items[node].parent)
            vector_push(&path, call_tree_location(&tree, node)->function);
        for (size_t step = 0; step < path.count; step++) {
            fputs_unlocked(
                label_of(profile, labels, path.items[report->reverse ? step : path.count - 1 - step]),
                report->out);
            fputc_unlocked(step + 1 < path.count ? ';' : ' ', report->out);
        }
        if (profile->has_base)
            fprintf(report->out, "%" PRIu64 " ", lines.items[i].base);
        fprintf(report->out, "%" PRIu64 "\n", lines.items[i].cost);
    }
    for (size_t i = 0; i < profile->strings.strings.count; i++)
        free(labels[i]);
    vector_deinit(&path);
    vector_deinit(&lines);
    call_tree_deinit(&tree);
}
