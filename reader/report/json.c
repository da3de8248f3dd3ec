// The report for programs. Keys are added, never changed.
#include "reader/analysis/call_tree.h"
#include "reader/analysis/sites.h"
#include "reader/analysis/tallies.h"
#include "reader/report/report.h"
#include "share/control.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { JSON_VERSION = 1, REPLACEMENT_CHARACTER = 0xfffd };

static void put_string(FILE *out, const char *text)
{
    fputc_unlocked('"', out);
    while (*text) {
        uint32_t code_point;
        size_t length = text_decode(text, &code_point);
        if (length && (code_point == '"' || code_point == '\\'))
            fputc_unlocked('\\', out);
        if (!length || text_is_control(code_point))
            fprintf(out, "\\u%04x", length ? code_point : REPLACEMENT_CHARACTER);
        else
            fwrite_unlocked(text, 1, length, out);
        text += MAXIMUM(length, 1);
    }
    fputc_unlocked('"', out);
}

static void put_costs(FILE *out, const struct costs *costs)
{
    fprintf(out,
            "\"allocations\": %" PRIu64 ", \"frees\": %" PRIu64 ", \"allocated_bytes\": %" PRIu64
            ", \"leaked_bytes\": %" PRIu64 ", \"leaked_blocks\": %" PRIu64 ", \"peak_bytes\": %" PRIu64
            ", \"temporary\": %" PRIu64,
            costs->of[COST_ALLOCATIONS], costs->frees, costs->of[COST_ALLOCATED], costs->of[COST_LEAKED],
            costs->leaked_blocks, costs->of[COST_PEAK], costs->of[COST_TEMPORARY]);
}

static void put_location(FILE *out, const struct profile *profile, const struct location *location)
{
    fputs("{\"function\": ", out);
    put_string(out, profile_text(profile, location->function));
    fputs(", \"file\": ", out);
    put_string(out, profile_text(profile, location->file));
    fprintf(out, ", \"line\": %" PRIu32 ", \"module\": ", location->line);
    put_string(out, profile_text(profile, location->module));
    fputc('}', out);
}

static void put_site(FILE *out, const struct call_tree *tree, const struct tally *tally, uint32_t site)
{
    fputs("\n    {", out);
    put_costs(out, &tally->costs);
    fputs(",\n     \"site\": ", out);
    put_location(out, tree->profile, &tree->profile->locations.items[site]);
    fputs(",\n     \"stack\": [", out);
    for (uint32_t node = tally->id; node != CALL_ROOT; node = tree->nodes.items[node].parent) {
        fputs(node == tally->id ? "\n       " : ",\n       ", out);
        put_location(out, tree->profile, call_tree_location(tree, node));
    }
    fputs("]}", out);
}

static void put_sites(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct call_tree tree;
    struct sites sites;
    struct tallies tallies = {0};
    struct id_map stack_of_node = {0};
    call_tree_init(&tree, profile, MERGE_BY_LINE);
    sites_init(&sites, profile);
    vector_for_each(allocating, &profile->allocating) {
        uint32_t node = call_tree_enter(&tree, allocating->stack);
        tallies_add(&tallies, node, &allocating->costs);
        if (allocating->costs.of[report->cost])
            id_map_intern(&stack_of_node, node, allocating->stack);
    }
    tallies_rank(&tallies, report->cost);
    for (size_t i = 0; i < tallies.list.count && (!report->top || i < report->top); i++) {
        const struct tally *tally = &tallies.list.items[i];
        fputs(i ? "," : "", report->out);
        put_site(report->out, &tree, tally, sites_of_stack(&sites, id_map_find(&stack_of_node, tally->id)));
    }
    id_map_deinit(&stack_of_node);
    tallies_deinit(&tallies);
    sites_deinit(&sites);
    call_tree_deinit(&tree);
}

void report_json(const struct report *report)
{
    const struct profile *profile = report->profile;
    FILE *out = report->out;
    AUTO_FREE char *reason =
        profile->has_end ? end_reason_text(profile->end_reason, profile->end_detail) : must_strdup("");
    fprintf(out, "{\n  \"version\": %d,\n  \"command\": ", JSON_VERSION);
    put_string(out, profile->command);
    fprintf(out,
            ",\n  \"pid\": %" PRIu64 ",\n  \"duration_s\": %" PRIu64 ".%06" PRIu64
            ",\n  \"complete\": %s,\n  \"end_reason\": ",
            profile->pid, profile->duration_us / 1000000, profile->duration_us % 1000000,
            profile_is_complete(profile) ? "true" : "false");
    put_string(out, reason);
    fprintf(out, ",\n  \"lost_events\": %" PRIu64 ",\n  \"older_frees\": %" PRIu64 ",\n  \"totals\": {",
            profile->lost_events, profile->older_frees);
    put_costs(out, &profile->totals);
    fputs("},\n  \"sites\": [", out);
    put_sites(report);
    fputs("\n  ]\n}\n", out);
}
