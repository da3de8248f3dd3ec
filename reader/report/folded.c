// One line for each stack, "root;...;leaf COST", as flame graph tools read it.
#include "reader/analysis/call_tree.h"
#include "reader/analysis/tallies.h"
#include "reader/report/report.h"
#include "share/util/text.h"

#include <inttypes.h>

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

void report_folded(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct call_tree tree;
    struct tallies tallies = {0};
    VECTOR(uint32_t) path = {0};
    AUTO_FREE char **labels = must_calloc(profile->strings.strings.count, sizeof *labels);
    call_tree_init(&tree, profile, MERGE_BY_FUNCTION);
    vector_for_each(allocating, &profile->allocating) {
        if (allocating->costs.of[report->cost])
            tallies_add(&tallies, call_tree_enter(&tree, allocating->stack), &allocating->costs);
    }
    tallies_rank(&tallies, report->cost);
    for (size_t i = 0; i < tallies.list.count && (!report->top || i < report->top); i++) {
        for (uint32_t node = tallies.list.items[i].id; node != CALL_ROOT;
             node = tree.nodes.items[node].parent)
            vector_push(&path, call_tree_location(&tree, node)->function);
        while (path.count) {
            fputs_unlocked(label_of(profile, labels, path.items[--path.count]), report->out);
            fputc_unlocked(path.count ? ';' : ' ', report->out);
        }
        fprintf(report->out, "%" PRIu64 "\n", tallies.list.items[i].rank_cost);
    }
    for (size_t i = 0; i < profile->strings.strings.count; i++)
        free(labels[i]);
    vector_deinit(&path);
    tallies_deinit(&tallies);
    call_tree_deinit(&tree);
}
