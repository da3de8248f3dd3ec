// The text report's call tree: top-down, or with --reverse bottom-up.
#include "reader/analysis/outline.h"
#include "reader/report/text/page.h"

enum { DEEPEST_INDENT = 20 };

static void put_branch(const struct page *page, const struct branch *branch, uint64_t total, unsigned indent,
                       bool forks)
{
    const struct report *report = page->report;
    const struct weights *weights = &branch->weights;
    AUTO_FREE char *name = style_function_name(
        profile_text(page->profile, page->profile->locations.items[branch->location].function));
    if (page->profile->has_base)
        fprintf(page->out, "%s%11s%s %9s", page->style.accent,
                report_change(report, weights->cost, weights->base).text, page->style.plain,
                report_amount(report, weights->cost).text);
    else
        fprintf(page->out, "%s%11s%s %5.1f%%", page->style.accent, report_amount(report, weights->cost).text,
                page->style.plain, percentage(weights->cost, total));
    fprintf(page->out, "  %*s%s%s%s%s\n", 2 * (int)MINIMUM(indent, DEEPEST_INDENT), "", forks ? "+ " : "  ",
            branch->depth == 1 ? page->style.bold : "", name, page->style.plain);
}

void page_put_tree(const struct page *page)
{
    const struct report *report = page->report;
    outline branches =
        outline_of(page->profile, (struct outline_request){report->cost, MERGE_BY_FUNCTION, report->reverse,
                                                           report->reverse, 0.005});
    // For each depth on the way to the current branch.
    AUTO_FREE const struct branch **parents = must_calloc(branches.count + 1, sizeof *parents);
    AUTO_FREE unsigned *indents = must_calloc(branches.count + 1, sizeof *indents);
    uint64_t roots = 0;
    fprintf(page->out, "\n%s%s, by %s%s (branches under 0.5%% are left out)\n", page->style.bold,
            report->reverse ? "Functions that allocate, and their callers"
                            : "Functions, and those that they call",
            cost_titles[report->cost], page->style.plain);
    parents[0] = branches.items;
    for (const struct branch *branch = branches.items + 1; branch <= vector_last(&branches); branch++) {
        if (branch->depth == 1 && roots++ == report->top && report->top)
            break;
        // A chain without a fork stays in one column.
        const struct branch *parent = parents[branch->depth - 1];
        bool forks = branch->depth == 1 || parent->child_count > 1;
        indents[branch->depth] = branch->depth == 1 ? 0 : indents[branch->depth - 1] + forks;
        parents[branch->depth] = branch;
        fputs(branch->depth == 1 ? "\n" : "", page->out);
        put_branch(page, branch, branches.items[0].weights.cost, indents[branch->depth], forks);
    }
    vector_deinit(&branches);
}
