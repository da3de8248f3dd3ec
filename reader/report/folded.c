#include "reader/report/folded.h"

#include "reader/analysis/stacks/call_tree.h"
#include "share/util/text.h"

#include <inttypes.h>

struct line {
    uint32_t node;
    uint64_t cost, base;
};

// Returns a function's name with separators replaced. `labels` caches the results by string id.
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

// `is_apart` points to whether each stack starts with its source's name.
static void put_stacks(const struct report *report, void *is_apart)
{
    const struct profile *profile = report->profile;
    AUTO(call_tree) tree = call_tree_of(profile, MERGE_BY_FUNCTION);
    AUTO_FREE struct weights *weights = call_tree_weigh(&tree, report->cost, NULL);
    AUTO_FREE VECTOR(struct line) lines = {0};
    AUTO_FREE VECTOR(uint32_t) path = {0};
    AUTO_FREE char **labels = must_calloc(profile->strings.strings.count, sizeof *labels);
    for (uint32_t node = 0; node < tree.nodes.count; node++) {
        if (weights[node].size)
            vector_push(&lines, (struct line){node, weights[node].cost, weights[node].base});
    }
    vector_sort(&lines, compare_lines);
    for (size_t i = 0; i < lines.count && (!report->top || i < report->top); i++) {
        if (*(bool *)is_apart)
            fprintf(report->out, "[%s];", label_of(profile, labels, profile->source));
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
}

void report_folded(const struct report *report)
{
    bool is_apart = report->profile->has_separate_layers;
    put_stacks(report, &is_apart);
    report_each_separate_layer(report, put_stacks, &is_apart);
}
