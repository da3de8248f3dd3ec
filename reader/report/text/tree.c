#include "reader/report/text/tree.h"

#include "reader/analysis/stacks/origin.h"
#include "reader/analysis/stacks/pruned_tree.h"

enum { DEEPEST_INDENT = 20 };

static void put_branch(const struct printer *printer, const struct branch *branch, uint64_t total,
                       unsigned indent, bool forks)
{
    const struct report *report = printer->report;
    const struct weights *weights = &branch->weights;
    AUTO_FREE char *name = style_function_name(
        profile_text(printer->profile, printer->profile->locations.items[branch->location].function));
    if (printer->profile->has_base)
        print(printer, ACCENT "%11s" PLAIN " %9s", report_change(report, weights->cost, weights->base).text,
              report_amount(report, weights->cost).text);
    else
        print(printer, ACCENT "%11s" PLAIN " %5.1f%%", report_amount(report, weights->cost).text,
              percentage(weights->cost, total));
    print(printer, "  %*s%s", 2 * (int)MINIMUM(indent, DEEPEST_INDENT), "", forks ? "+ " : "  ");
    print(printer, branch->depth == 1 ? BOLD "%s" PLAIN "\n" : "%s" PLAIN "\n", name);
}

static bool is_loader(const struct profile *profile, const struct branch *branch)
{
    return origin_is_loader(profile, &profile->locations.items[branch->location]);
}

void print_tree(const struct printer *printer)
{
    const struct report *report = printer->report;
    AUTO_FREE pruned_tree branches = pruned_tree_of(
        printer->profile, (struct pruned_tree_request){report->cost, MERGE_BY_FUNCTION, report->reverse,
                                                       report->reverse, 0.005});
    // This has an item for each depth on the path to the current branch.
    AUTO_FREE unsigned *indents = must_calloc(branches.count + 1, sizeof *indents);
    uint64_t roots = 0;
    print(printer, "\n" BOLD "%s, by %s" PLAIN " (branches under 0.5%% are left out)\n",
          printer->profile->is_by_holder
              ? (report->reverse ? "Steps, and what holds them" : "Holders, and what they hold")
          : report->reverse ? "Functions that allocate, and their callers"
                            : "Functions, and those that they call",
          cost_titles[report->cost]);
    for (const struct branch *branch = branches.items + 1; branch <= vector_last(&branches); branch++) {
        if (branch->depth == 1 && roots++ == report->top && report->top)
            break;
        // A chain without a fork stays in one column.
        bool forks = branch->depth == 1 || branches.items[branch->parent].child_count > 1;
        indents[branch->depth] = branch->depth == 1 ? 0 : indents[branch->depth - 1] + forks;
        // The first frame of an import's machinery stands for the rest.
        const struct branch *parent = &branches.items[branch->parent];
        if (!forks && is_loader(printer->profile, branch) && is_loader(printer->profile, parent))
            continue;
        print(printer, branch->depth == 1 ? "\n" : "");
        put_branch(printer, branch, branches.items[0].weights.cost, indents[branch->depth], forks);
    }
}
