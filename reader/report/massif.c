#include "reader/report/massif.h"

#include "reader/analysis/stacks/pruned_tree.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { MOST_SNAPSHOTS = 100 };

// ms_print takes a '#' anywhere for a comment.
static void put_text_line(FILE *out, const char *text)
{
    AUTO_FREE char *printable = text_printable(text);
    for (const char *at = printable; *at; at++)
        fputc(*at == '#' ? '_' : *at, out);
    fputc('\n', out);
}

// Returns the branch after its last descendant.
static const struct branch *put_branch(const struct report *report, const struct branch *branch)
{
    const struct profile *profile = report->profile;
    const struct location *location = &profile->locations.items[branch->location];
    uint64_t rest = branch->weights.cost - branch->children_cost;
    bool has_rest = rest && branch->child_count;
    AUTO_FREE char *name =
        location->file ? must_asprintf("0x0: %s (%s:%" PRIu32 ")", profile_text(profile, location->function),
                                       path_file_name(profile_text(profile, location->file)), location->line)
                       : must_asprintf("0x0: %s (in %s)", profile_text(profile, location->function),
                                       profile_text(profile, location->module));
    fprintf(report->out, "%*sn%" PRIu32 ": %" PRIu64 " ", (int)branch->depth, "",
            branch->child_count + has_rest, branch->weights.cost);
    put_text_line(report->out,
                  branch->depth ? name : "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.");
    const struct branch *next = branch + 1;
    for (uint32_t i = 0; i < branch->child_count; i++)
        next = put_branch(report, next);
    if (has_rest)
        fprintf(report->out, "%*sn0: %" PRIu64 " in other places, all below the threshold\n",
                (int)branch->depth + 1, "", rest);
    return next;
}

static void put_snapshot(FILE *out, size_t *number, uint64_t time_us, uint64_t bytes, const char *tree)
{
    fprintf(out,
            "#-----------\nsnapshot=%zu\n#-----------\ntime=%" PRIu64 "\nmem_heap_B=%" PRIu64
            "\nmem_heap_extra_B=0\nmem_stacks_B=0\nheap_tree=%s\n",
            (*number)++, time_us / 1000, bytes, tree);
}

static void put_detailed(const struct report *report, size_t *number, uint64_t time_us, enum cost_kind cost)
{
    AUTO_FREE pruned_tree branches = pruned_tree_of(
        report->profile, (struct pruned_tree_request){cost, MERGE_BY_LINE, true, false, 0.002});
    put_snapshot(report->out, number, time_us, branches.items[0].weights.cost,
                 cost == COST_PEAK ? "peak" : "detailed");
    put_branch(report, branches.items);
}

void report_massif(const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct timeline *timeline = &profile->timeline;
    size_t number = 0, stride = timeline->moments.count / MOST_SNAPSHOTS + 1;
    bool has_peak = false;
    fputs("desc: recorded by memattach\ncmd: ", report->out);
    put_text_line(report->out, profile->traces.items[0].command);
    fputs("time_unit: ms\n", report->out);
    for (size_t i = 0; i + 1 < timeline->moments.count; i += stride) {
        const struct moment *moment = &timeline->moments.items[i];
        if (!has_peak && moment->time_us >= profile->peak_us) {
            put_detailed(report, &number, profile->peak_us, COST_PEAK);
            has_peak = true;
        }
        if (moment->time_us != profile->peak_us)
            put_snapshot(report->out, &number, moment->time_us, moment->bytes[CURVE_HEAP], "empty");
    }
    if (!has_peak)
        put_detailed(report, &number, profile->peak_us, COST_PEAK);
    // ms_print divides by the last time.
    put_detailed(report, &number, MAXIMUM(profile->duration_us, 1000), COST_LEAKED);
}
