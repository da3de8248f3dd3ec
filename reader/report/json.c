// The report for programs. Keys are added, never changed.
#include "reader/analysis/call_tree.h"
#include "reader/analysis/estimates.h"
#include "reader/analysis/groups.h"
#include "reader/analysis/sites.h"
#include "reader/report/snapshot.h"
#include "share/protocol/control.h"
#include "share/util/text.h"

#include <inttypes.h>

enum { JSON_VERSION = 1, REPLACEMENT_CHARACTER = 0xfffd };

void json_put_string(FILE *out, const char *text)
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

static void put_costs(FILE *out, const struct profile *profile, const struct costs *costs)
{
    fprintf(out,
            "\"allocations\": %" PRIu64 ", \"frees\": %" PRIu64 ", \"allocated_bytes\": %" PRIu64
            ", \"leaked_bytes\": %" PRIu64 ", \"leaked_blocks\": %" PRIu64 ", \"peak_bytes\": %" PRIu64
            ", \"temporary\": %" PRIu64,
            costs->of[COST_ALLOCATIONS], costs->frees, costs->of[COST_ALLOCATED], costs->of[COST_LEAKED],
            costs->leaked_blocks, costs->of[COST_PEAK], costs->of[COST_TEMPORARY]);
    if (estimates_interval(profile))
        fprintf(out,
                ", \"allocated_bytes_error\": %" PRIu64 ", \"leaked_bytes_error\": %" PRIu64
                ", \"peak_bytes_error\": %" PRIu64,
                estimates_error(profile, costs, COST_ALLOCATED), estimates_error(profile, costs, COST_LEAKED),
                estimates_error(profile, costs, COST_PEAK));
    if (profile->was_scanned)
        fprintf(out,
                ", \"unreachable_bytes\": %" PRIu64 ", \"unreachable_blocks\": %" PRIu64
                ", \"indirectly_unreachable_bytes\": %" PRIu64,
                costs->of[COST_UNREACHABLE], costs->unreachable_blocks, costs->indirectly_unreachable);
}

static void put_location(FILE *out, const struct profile *profile, const struct location *location)
{
    fputs("{\"function\": ", out);
    json_put_string(out, profile_text(profile, location->name));
    fputs(", \"file\": ", out);
    json_put_string(out, profile_text(profile, location->file));
    fprintf(out, ", \"line\": %" PRIu32 ", \"module\": ", location->line);
    json_put_string(out, profile_text(profile, location->module));
    if (location->kind != FRAME_NATIVE)
        fprintf(out, ", \"kind\": \"%s\"", location->kind == FRAME_SCRIPT ? "script" : "group");
    fputc('}', out);
}

// Writes `, "key": {costs}`.
static void put_named_costs(FILE *out, const struct profile *profile, const char *key,
                            const struct costs *costs)
{
    fprintf(out, ",\n  \"%s\": {", key);
    put_costs(out, profile, costs);
    fputc('}', out);
}

static void put_details(FILE *out, const struct profile *profile, const struct tally *tally)
{
    const struct costs *costs = &tally->costs;
    fprintf(out,
            ",\n     \"trend\": \"%s\", \"growth_bytes_per_s\": %" PRIu64
            ", \"mean_lifetime_s\": %.6f, \"longest_lifetime_s\": %.6f",
            trend_names[tally->trend.kind], tally->trend.bytes_per_s,
            (double)costs->lifetimes_us / 1e6 / (double)MAXIMUM(costs->frees, 1),
            (double)costs->longest_us / 1e6);
    fprintf(out, ", \"mean_size\": %" PRIu64 ", \"sizes_from\": %" PRIu64 ", \"sizes_up_to\": %" PRIu64,
            costs->of[COST_ALLOCATED] / MAXIMUM(costs->of[COST_ALLOCATIONS], 1), costs_smallest_size(costs),
            costs_largest_size(costs));
    if (profile->has_collections)
        fprintf(out, ", \"mean_lifetime_gc_runs\": %.3f, \"longest_lifetime_gc_runs\": %" PRIu64,
                (double)costs->collections / (double)MAXIMUM(costs->frees, 1), costs->most_collections);
}

static void put_site(const struct report *report, const struct call_tree *tree, const struct tally *tally,
                     uint32_t site)
{
    const struct profile *profile = report->profile;
    FILE *out = report->out;
    fputs("\n    {", out);
    put_costs(out, profile, &tally->costs);
    put_details(out, profile, tally);
    if (profile->has_base)
        put_named_costs(out, profile, "base", &tally->base);
    fputs(",\n     \"site\": ", out);
    put_location(out, profile, &profile->locations.items[site]);
    fputs(",\n     \"stack\": [\n       ", out);
    put_location(out, profile,
                 report->reverse ? &profile->locations.items[site] : call_tree_location(tree, tally->id));
    for (uint32_t node = tally->id;
         !report->reverse && (node = tree->nodes.items[node].parent) != CALL_ROOT;) {
        fputs(",\n       ", out);
        put_location(out, profile, call_tree_location(tree, node));
    }
    fputs("]}", out);
}

// By whole stack; with --reverse, by the site's function.
static void tally_stacks(const struct report *report, struct call_tree *tree, const struct sites *sites,
                         struct tallies *tallies)
{
    const struct profile *profile = report->profile;
    AUTO_FREE uint32_t *ids = must_calloc(profile->allocating.count, sizeof *ids);
    struct id_map listed = {0};
    for (size_t i = 0; i < profile->allocating.count; i++) {
        const struct allocating_stack *stack = &profile->allocating.items[i];
        ids[i] = report->reverse ? profile->locations.items[sites_of_stack(sites, stack->stack)].function
                                 : call_tree_enter(tree, stack->stack);
        if (stack->costs.of[report->cost] || stack->changes)
            id_map_intern(&listed, ids[i], 0);
    }
    for (size_t i = 0; i < profile->allocating.count; i++) {
        if (id_map_find(&listed, ids[i]) != ID_NONE)
            tallies_add(tallies, ids[i], profile, &profile->allocating.items[i]);
    }
    id_map_deinit(&listed);
    tallies_rank(tallies, profile, report->cost,
                 report->cost == COST_LEAKED && !profile->has_base && !report->leak_only);
}

static void put_sites(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct call_tree tree;
    struct sites sites;
    struct tallies tallies = {0};
    call_tree_init(&tree, profile, profile->has_base ? MERGE_BY_FUNCTION : MERGE_BY_LINE);
    sites_init(&sites, profile);
    tally_stacks(report, &tree, &sites, &tallies);
    for (size_t i = 0; i < tallies.list.count && (!report->top || i < report->top); i++) {
        const struct tally *tally = &tallies.list.items[i];
        fputs(i ? "," : "", report->out);
        put_site(report, &tree, tally,
                 sites_of_stack(&sites, profile->allocating.items[tally->member].stack));
    }
    tallies_deinit(&tallies);
    sites_deinit(&sites);
    call_tree_deinit(&tree);
}

static void put_trace(FILE *out, const struct trace_facts *trace, bool is_complete, uint64_t duration_us)
{
    AUTO_FREE char *reason =
        trace->has_end ? end_reason_text(trace->end_reason, trace->end_detail) : must_strdup("");
    fputs("\"command\": ", out);
    json_put_string(out, trace->command);
    fprintf(out,
            ", \"pid\": %" PRIu64 ", \"duration_s\": %.6f, \"complete\": %s, \"end_reason\": ", trace->pid,
            (double)duration_us / 1e6, is_complete ? "true" : "false");
    json_put_string(out, reason);
}

static void put_traces(FILE *out, const struct profile *profile)
{
    bool are_complete = true;
    vector_for_each(trace, &profile->traces)
        are_complete &= trace_is_complete(trace);
    put_trace(out, profile->traces.items, are_complete, profile->duration_us);
    fputs(",\n  \"traces\": [", out);
    vector_for_each(trace, &profile->traces) {
        fprintf(out, "%s\n    {\"base\": %s, ", trace == profile->traces.items ? "" : ",",
                trace->is_base ? "true" : "false");
        put_trace(out, trace, trace_is_complete(trace), trace->duration_us);
        fputc('}', out);
    }
    fputc(']', out);
}

static void put_sources(FILE *out, const struct profile *profile)
{
    fputs(",\n  \"source\": ", out);
    json_put_string(out, profile_text(profile, profile->source));
    fprintf(out, ", \"sample_interval_bytes\": %" PRIu64 ", \"sources\": [", estimates_interval(profile));
    vector_for_each(source, &profile->sources) {
        fprintf(out, "%s\n    {\"name\": ", source == profile->sources.items ? "" : ",");
        json_put_string(out, profile_text(profile, source->name));
        fprintf(out, ", \"live_bytes\": %" PRIu64 ", \"own_total_bytes\": %" PRIu64 "}", source->live_bytes,
                source->own_total);
    }
    fputc(']', out);
}

static void put_remarks(const struct report *report)
{
    const struct profile *profile = report->profile;
    FILE *out = report->out;
    caveat_list caveats = report_caveats(report);
    uint64_t lost_faults = 0;
    const char *separator = "";
    vector_for_each(trace, &profile->traces)
        lost_faults += trace->lost_faults;
    fprintf(out, ",\n  \"lost_faults\": %" PRIu64 ", \"notes\": [", lost_faults);
    vector_for_each(caveat, &caveats) {
        fputs(caveat == caveats.items ? "" : ", ", out);
        json_put_string(out, *caveat);
    }
    caveats_deinit(&caveats);
    fputs("],\n  \"marks\": [", out);
    vector_for_each(mark, &profile->marks) {
        if (mark->is_base)
            continue;
        fprintf(out, "%s\n    {\"time_s\": %.6f, \"name\": ", separator, (double)mark->time_us / 1e6);
        json_put_string(out, profile_text(profile, mark->name));
        fputc('}', out);
        separator = ",";
    }
    fputc(']', out);
}

static void put_account(const struct report *report)
{
    const struct rss_account *account = &report->profile->account;
    FILE *out = report->out;
    fprintf(out, ",\n  \"account\": {\"fragmentation\": %s, \"estimated\": %s, \"statements\": [",
            report_shows_fragmentation(report) ? "true" : "false", account->is_estimated ? "true" : "false");
    vector_for_each(statement, &account->statements) {
        fprintf(out, "%s\n    {\"time_s\": %.6f, \"rss\": %" PRId64,
                statement == account->statements.items ? "" : ",", (double)statement->time_us / 1e6,
                statement->rss);
        for (enum rss_holder holder = 0; holder < HOLDERS; holder++)
            fprintf(out, ", \"%s\": %" PRId64, holder_keys[holder], statement->held[holder]);
        fputc('}', out);
    }
    fputs("]}", out);
}

static void put_groups(const struct report *report)
{
    const struct profile *profile = report->profile;
    FILE *out = report->out;
    struct tallies groups = groups_of(profile);
    tallies_rank(&groups, profile, report->cost, false);
    fputs(",\n  \"groups\": [", out);
    vector_for_each(group, &groups.list) {
        fprintf(out, "%s\n    {\"name\": ", group == groups.list.items ? "" : ",");
        json_put_string(out, profile_text(profile, profile->locations.items[group->id].name));
        fputs(", ", out);
        put_costs(out, profile, &group->costs);
        put_details(out, profile, group);
        fputc('}', out);
    }
    fputc(']', out);
    tallies_deinit(&groups);
}

void report_json(const struct report *report)
{
    const struct profile *profile = report->profile;
    FILE *out = report->out;
    fprintf(out, "{\n  \"version\": %d,\n  ", JSON_VERSION);
    put_traces(out, profile);
    fprintf(out,
            ",\n  \"start_s\": %.6f, \"peak_is_exact\": %s, \"lost_events\": %" PRIu64
            ", \"older_frees\": %" PRIu64 ",\n  \"suppressed_bytes\": %" PRIu64
            ", \"suppressed_blocks\": %" PRIu64,
            (double)profile->start_us / 1e6, profile->peak_is_exact ? "true" : "false", profile->lost_events,
            profile->older_frees, report->suppressions->bytes, report->suppressions->blocks);
    put_named_costs(out, profile, "totals", &profile->totals);
    if (profile->has_base)
        put_named_costs(out, profile, "base_totals", &profile->base_totals);
    put_sources(out, profile);
    put_remarks(report);
    put_account(report);
    put_groups(report);
    if (profile->traces.items[0].snapshot.count)
        snapshot_put_json(report);
    fputs(",\n  \"sites\": [", out);
    put_sites(report);
    fputs("\n  ]\n}\n", out);
}
