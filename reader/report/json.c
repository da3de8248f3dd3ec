#include "reader/report/json.h"

#include "reader/analysis/stacks/aggregates.h"
#include "reader/analysis/stacks/call_tree.h"
#include "reader/report/caveats.h"
#include "reader/report/findings.h"
#include "reader/report/holder_summary.h"
#include "reader/report/json_writer.h"
#include "reader/report/service_words.h"
#include "reader/report/snapshot_summary.h"
#include "share/protocol/control.h"

enum { JSON_VERSION = 1 };

// A site lists this many of its holders, and a holder this many of its sites.
enum { MOST_SHARES = 10 };

// The indents of a top-level key, of an item in its list, of that item's further lines, and of a frame.
enum { KEY_INDENT = 2, ITEM_INDENT = 4, DETAIL_INDENT = 5, FRAME_INDENT = 7 };

static void open_section(struct json_writer *json, const char *key, char bracket)
{
    json_break(json, KEY_INDENT);
    json_open(json, key, bracket);
}

static void open_item(struct json_writer *json)
{
    json_break(json, ITEM_INDENT);
    json_open(json, NULL, '{');
}

static void put_seconds(struct json_writer *json, const char *key, uint64_t microseconds)
{
    json_decimal(json, key, (double)microseconds / 1e6, 6);
}

static void put_costs(struct json_writer *json, const struct profile *profile, const struct costs *costs)
{
    json_unsigned(json, "allocations", costs->of[COST_ALLOCATIONS]);
    json_unsigned(json, "frees", costs->frees);
    json_unsigned(json, "allocated_bytes", costs->of[COST_ALLOCATED]);
    json_unsigned(json, "leaked_bytes", costs->of[COST_LEAKED]);
    json_unsigned(json, "leaked_blocks", costs->leaked_blocks);
    json_unsigned(json, "peak_bytes", costs->of[COST_PEAK]);
    json_unsigned(json, "temporary", costs->of[COST_TEMPORARY]);
    if (estimates_interval(profile)) {
        json_unsigned(json, "allocated_bytes_error", estimates_error(profile, costs, COST_ALLOCATED));
        json_unsigned(json, "leaked_bytes_error", estimates_error(profile, costs, COST_LEAKED));
        json_unsigned(json, "peak_bytes_error", estimates_error(profile, costs, COST_PEAK));
    }
    if (profile->was_scanned) {
        json_unsigned(json, "unreachable_bytes", costs->of[COST_UNREACHABLE]);
        json_unsigned(json, "unreachable_blocks", costs->unreachable_blocks);
        json_unsigned(json, "indirectly_unreachable_bytes", costs->indirectly_unreachable);
    }
}

static void put_named_costs(struct json_writer *json, const char *key, const struct profile *profile,
                            const struct costs *costs)
{
    open_section(json, key, '{');
    put_costs(json, profile, costs);
    json_close(json, '}');
}

static void put_location(struct json_writer *json, const char *key, const struct profile *profile,
                         const struct location *location)
{
    json_break(json, key ? DETAIL_INDENT : FRAME_INDENT);
    json_open(json, key, '{');
    json_string(json, "function", profile_text(profile, location->name));
    json_string(json, "file", profile_text(profile, location->file));
    json_unsigned(json, "line", location->line);
    json_string(json, "module", profile_text(profile, location->module));
    if (location->kind != FRAME_NATIVE)
        json_string(json, "kind", location->kind == FRAME_SCRIPT ? "script" : "group");
    json_close(json, '}');
}

static void put_aggregate(struct json_writer *json, const struct profile *profile,
                          const struct aggregate *aggregate)
{
    const struct costs *costs = &aggregate->costs;
    double frees = (double)MAXIMUM(costs->frees, 1);
    put_costs(json, profile, costs);
    json_break(json, DETAIL_INDENT);
    json_string(json, "trend", trend_names[aggregate_trend_kind(aggregate, profile)]);
    json_unsigned(json, "growth_bytes_per_s", aggregate->trend.bytes_per_s);
    json_unsigned(json, "grew_to_bytes", aggregate->trend.grew_to);
    json_bool(json, "replaces_older_blocks", aggregate->trend.replaces_older);
    put_seconds(json, "record_for_s", aggregate->trend.record_for_us);
    json_break(json, DETAIL_INDENT);
    json_decimal(json, "mean_lifetime_s", (double)costs->lifetimes_us / 1e6 / frees, 6);
    put_seconds(json, "longest_lifetime_s", costs->longest_us);
    json_unsigned(json, "mean_size", costs->of[COST_ALLOCATED] / MAXIMUM(costs->of[COST_ALLOCATIONS], 1));
    json_unsigned(json, "sizes_from", costs_smallest_size(costs));
    json_unsigned(json, "sizes_up_to", costs_largest_size(costs));
    if (profile->has_collections) {
        json_decimal(json, "mean_lifetime_gc_runs", (double)costs->collections / frees, 3);
        json_unsigned(json, "longest_lifetime_gc_runs", costs->most_collections);
    }
}

static void put_held_sum(struct json_writer *json, struct held_sum sum)
{
    json_unsigned(json, "bytes", sum.bytes);
    json_unsigned(json, "blocks", sum.blocks);
}

static void put_held_by(struct json_writer *json, const struct profile *profile,
                        const struct holder_paths *paths, struct share_run holders)
{
    json_break(json, DETAIL_INDENT);
    json_open(json, "held_by", '[');
    for (size_t i = 0; i < MINIMUM(holders.count, MOST_SHARES); i++) {
        AUTO_FREE word_list steps = holder_steps(profile, paths, holders.items[i].other);
        json_break(json, FRAME_INDENT);
        json_open(json, NULL, '{');
        json_strings(json, "path", &steps);
        put_held_sum(json, holders.items[i].sum);
        json_close(json, '}');
    }
    json_close(json, ']');
}

// Leaves the site's object open.
static void open_site(struct json_writer *json, const struct report *report, const struct call_tree *tree,
                      const struct aggregate *aggregate, const struct sites *sites)
{
    const struct profile *profile = report->profile;
    uint32_t stack = profile->allocating.items[aggregate->member].stack;
    uint32_t site = sites_of_stack(sites, stack), inner = sites_innermost_line(sites, stack);
    open_item(json);
    put_aggregate(json, profile, aggregate);
    if (profile->has_base)
        put_named_costs(json, "base", profile, &aggregate->base);
    put_location(json, "site", profile, &profile->locations.items[site]);
    if (inner != site && !report->reverse)
        put_location(json, "library", profile, &profile->locations.items[inner]);
    json_break(json, DETAIL_INDENT);
    json_open(json, "stack", '[');
    if (report->reverse)
        put_location(json, NULL, profile, &profile->locations.items[site]);
    else
        for (uint32_t node = aggregate->id; node != CALL_ROOT; node = tree->nodes.items[node].parent)
            put_location(json, NULL, profile, call_tree_location(tree, node));
    json_close(json, ']');
}

// Groups by whole stack, or with --reverse by the site's function. Returns each allocating stack's aggregate.
static uint32_t *aggregate_stacks(const struct report *report, struct call_tree *tree,
                                  const struct sites *sites, struct aggregates *aggregates)
{
    const struct profile *profile = report->profile;
    uint32_t *ids = must_calloc(profile->allocating.count, sizeof *ids);
    AUTO(id_map) listed = {0};
    for (size_t i = 0; i < profile->allocating.count; i++) {
        const struct allocating_stack *stack = &profile->allocating.items[i];
        ids[i] = report->reverse ? profile->locations.items[sites_of_stack(sites, stack->stack)].function
                                 : call_tree_enter(tree, stack->stack);
        if (stack->costs.of[report->cost] || stack->changes)
            id_map_intern(&listed, ids[i], 0);
    }
    for (size_t i = 0; i < profile->allocating.count; i++) {
        if (id_map_find(&listed, ids[i]) != ID_NONE)
            aggregates_add(aggregates, ids[i], profile, &profile->allocating.items[i]);
    }
    aggregates_rank(aggregates, report->cost, report_ranks_by_growth(report));
    return ids;
}

static void put_sites(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    AUTO(call_tree) tree = call_tree_of(profile, finest_merge(profile));
    AUTO(sites) sites = sites_find(profile);
    AUTO(aggregates) aggregates = {0};
    AUTO_FREE uint32_t *ids = aggregate_stacks(report, &tree, &sites, &aggregates);
    AUTO(holder_paths) paths = holder_paths_of(profile, report->cost);
    AUTO(holder_shares) holders = holder_shares_by_owner(&paths, ids);
    open_section(json, "sites", '[');
    for (size_t i = 0; i < aggregates.list.count && (!report->top || i < report->top); i++) {
        open_site(json, report, &tree, &aggregates.list.items[i], &sites);
        if (holder_paths_are_known(profile) && !profile->is_by_holder)
            put_held_by(json, profile, &paths, holder_shares_of(&holders, aggregates.list.items[i].id));
        json_close(json, '}');
    }
    json_break(json, KEY_INDENT);
    json_close(json, ']');
}

static void put_trace(struct json_writer *json, const struct trace_facts *trace, bool is_complete,
                      uint64_t duration_us)
{
    AUTO_FREE char *reason = end_reason_text(trace->end_reason, trace->end_detail);
    json_string(json, "command", trace->command);
    json_unsigned(json, "pid", trace->pid);
    put_seconds(json, "duration_s", duration_us);
    json_bool(json, "complete", is_complete);
    json_string(json, "end_reason", trace->has_end ? reason : "");
}

static void put_gaps(struct json_writer *json, const struct trace_facts *trace)
{
    json_open(json, "gaps", '[');
    vector_for_each(gap, &trace->gaps) {
        open_item(json);
        put_seconds(json, "start_s", gap->start_us);
        put_seconds(json, "end_s", gap->end_us);
        json_unsigned(json, "dropped_events", gap->dropped_events);
        json_unsigned(json, "untracked_blocks", gap->untracked_blocks);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_traces(struct json_writer *json, const struct profile *profile)
{
    bool are_complete = true;
    vector_for_each(trace, &profile->traces)
        are_complete &= trace_is_complete(trace) && !trace_lacks_events(trace);
    vector_for_each(gap, &profile->history.gaps)
        are_complete &= !gap->is_unwatched;
    json_break(json, KEY_INDENT);
    put_trace(json, &profile->traces.items[profile->history.main_trace], are_complete, profile->duration_us);
    open_section(json, "traces", '[');
    vector_for_each(trace, &profile->traces) {
        open_item(json);
        json_bool(json, "base", trace->is_base);
        put_trace(json, trace, trace_is_complete(trace) && !trace_lacks_events(trace), trace->duration_us);
        put_gaps(json, trace);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_clock(struct json_writer *json, const char *key, uint64_t wall_us)
{
    json_string(json, key, human_iso_clock(wall_us).text);
}

static void put_restart(struct json_writer *json, const struct profile *profile,
                        const struct restart *restart)
{
    static const char *const causes[RESTART_CAUSES] = {[CAUSE_EXIT] = "exit",
                                                       [CAUSE_UNSEEN] = "unknown",
                                                       [CAUSE_SIGNAL] = "signal",
                                                       [CAUSE_OOM_KILL] = "oom_kill"};
    AUTO_FREE char *reason = restart_cause_text(restart);
    open_item(json);
    put_clock(json, "time", profile->origin_wall_us + restart->time_us);
    put_seconds(json, "time_s", restart->time_us);
    json_string(json, "cause", causes[restart->cause]);
    json_string(json, "reason", reason);
    if (restart->cause == CAUSE_SIGNAL || (restart->cause == CAUSE_EXIT && restart->detail >= 0))
        json_signed(json, restart->cause == CAUSE_SIGNAL ? "signal" : "status", restart->detail);
    json_break(json, DETAIL_INDENT);
    json_unsigned(json, "pid", restart->pid);
    if (restart->folder)
        json_string(json, "folder", restart->folder);
    json_bool(json, "worker", restart->is_worker);
    json_unsigned(json, "processes", restart->others + 1);
    json_unsigned(json, "count", restart->repeats + 1);
    put_seconds(json, "age_s", restart->age_us);
    json_unsigned(json, "rss_bytes", restart->rss);
    if (restart->next_us)
        put_clock(json, "next_start_time", profile->origin_wall_us + restart->next_us);
    if (restart_site(profile, restart) != ID_NONE)
        put_location(json, "site", profile, &profile->locations.items[restart_site(profile, restart)]);
    json_close(json, '}');
}

static void put_service(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct service *service = report->query->services;
    open_section(json, "service", '{');
    json_string(json, "name", service->name);
    put_clock(json, "start_time", service->span.start_us);
    put_clock(json, "end_time", service->span.end_us);
    json_unsigned(json, "processes", profile->history.processes);
    json_unsigned(json, "worker_exits", profile->history.worker_exits);
    json_close(json, '}');
    open_section(json, "restarts", '[');
    vector_for_each(restart, &profile->history.restarts)
        put_restart(json, profile, restart);
    json_close(json, ']');
    open_section(json, "gaps", '[');
    vector_for_each(gap, &profile->history.gaps) {
        if (!gap->is_unwatched)
            continue;
        open_item(json);
        put_clock(json, "start_time", profile->origin_wall_us + gap->start_us);
        put_clock(json, "end_time", profile->origin_wall_us + gap->end_us);
        put_seconds(json, "start_s", gap->start_us);
        put_seconds(json, "end_s", gap->end_us);
        json_close(json, '}');
    }
    json_close(json, ']');
    if (!profile->snapshot)
        return;
    open_section(json, "snapshot", '{');
    json_string(json, "file", profile->snapshot_facts.name);
    json_unsigned(json, "pid", profile->snapshot_facts.pid);
    put_clock(json, "time", profile->snapshot_facts.start_wall_us);
    json_bool(json, "approximate", trace_is_approximate(&profile->snapshot_facts));
    json_close(json, '}');
}

static void put_totals(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    json_break(json, KEY_INDENT);
    put_seconds(json, "start_s", profile->start_us);
    if (profile->origin_wall_us) {
        put_clock(json, "start_time", profile->origin_wall_us + profile->start_us);
        put_clock(json, "end_time", profile->origin_wall_us + report_end_us(report));
        json_break(json, KEY_INDENT);
    }
    json_bool(json, "peak_is_exact", profile->peak_is_exact);
    json_unsigned(json, "lost_events", profile->lost_events);
    json_unsigned(json, "unrecorded_children",
                  profile_missed(profile, MISSED_UNFOLLOWED_CHILDREN) +
                      profile_missed(profile, MISSED_CHILDREN));
    json_unsigned(json, "older_frees", profile->older_frees);
    json_break(json, KEY_INDENT);
    json_unsigned(json, "suppressed_bytes", report->suppressions->bytes);
    json_unsigned(json, "suppressed_blocks", report->suppressions->blocks);
    put_named_costs(json, "totals", profile, &profile->totals);
    if (profile->has_base)
        put_named_costs(json, "base_totals", profile, &profile->base_totals);
}

static void put_sources(struct json_writer *json, const struct profile *profile)
{
    json_break(json, KEY_INDENT);
    json_string(json, "source", profile_text(profile, profile->source));
    json_unsigned(json, "sample_interval_bytes", estimates_interval(profile));
    json_open(json, "sources", '[');
    vector_for_each(source, &profile->sources) {
        open_item(json);
        json_string(json, "name", profile_text(profile, source->name));
        json_unsigned(json, "live_bytes", source->live_bytes);
        json_unsigned(json, "own_total_bytes", source->own_total);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_notes_and_marks(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    AUTO(caveats) caveats = report_caveats(report);
    uint64_t lost_faults = 0;
    vector_for_each(trace, &profile->traces)
        lost_faults += trace->lost_faults;
    json_break(json, KEY_INDENT);
    json_unsigned(json, "lost_faults", lost_faults);
    json_strings(json, "notes", &caveats.list);
    open_section(json, "marks", '[');
    vector_for_each(mark, &profile->marks) {
        if (mark->is_base)
            continue;
        open_item(json);
        put_seconds(json, "time_s", mark->time_us);
        json_string(json, "name", profile_text(profile, mark->name));
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_breakdown(struct json_writer *json, const struct report *report)
{
    const struct rss_breakdown *breakdown = &report->profile->breakdown;
    open_section(json, "account", '{');
    json_bool(json, "fragmentation", report_shows_fragmentation(report));
    json_bool(json, "estimated", breakdown->is_estimated);
    json_open(json, "statements", '[');
    vector_for_each(sample, &breakdown->samples) {
        open_item(json);
        put_seconds(json, "time_s", sample->time_us);
        json_signed(json, rss_part_keys[RSS_TOTAL], sample->held[RSS_TOTAL]);
        for (enum rss_part part = 0; part < RSS_TOTAL; part++)
            json_signed(json, rss_part_keys[part], sample->held[part]);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_close(json, '}');
}

static void put_findings(struct json_writer *json, const struct report *report)
{
    AUTO(findings) findings = report_findings(report);
    open_section(json, "unseen_growth", '[');
    vector_for_each(finding, &findings.list) {
        open_item(json);
        json_string(json, "kind", finding->runtime ? "collector" : "mappings");
        if (finding->runtime)
            json_string(json, "runtime", finding->runtime);
        json_bool(json, "growing", finding->growth.is_growing);
        json_unsigned(json, "growth_bytes_per_s", finding->growth.bytes_per_s);
        json_unsigned(json, "gained_bytes", finding->growth.gained_bytes);
        put_seconds(json, "record_for_s", finding->growth.record_for_us);
        json_break(json, DETAIL_INDENT);
        json_string(json, "message", finding->headline);
        json_string(json, "advice", finding->advice);
        if (finding->site != ID_NONE)
            put_location(json, "site", report->profile, &report->profile->locations.items[finding->site]);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_groups(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    AUTO(aggregates) groups = aggregates_by_group(profile, report->cost);
    open_section(json, "groups", '[');
    vector_for_each(group, &groups.list) {
        open_item(json);
        json_string(json, "name", profile_text(profile, profile->locations.items[group->id].name));
        put_aggregate(json, profile, group);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static const char *const share_keys[SHARE_COUNT] = {
    [SHARE_USED] = "used",
    [SHARE_ANCHORED] = "anchored",
    [SHARE_STACK_ONLY] = "stack_only",
    [SHARE_UNDECIDED] = "undecided",
    [SHARE_UNREACHABLE] = "unreachable",
    [SHARE_UNREFERENCED] = "unreferenced",
};

static void put_amount(struct json_writer *json, const char *key, struct amount amount)
{
    json_open(json, key, '{');
    json_unsigned(json, "bytes", amount.bytes);
    json_unsigned(json, "blocks", amount.blocks);
    json_close(json, '}');
}

static void put_snapshot_table(struct json_writer *json, const struct report *report,
                               const struct summary_table *table, bool are_sizes)
{
    open_section(json, are_sizes ? "sizes" : "types", '[');
    for (size_t i = 0; i < table->rows.count && (!report->top || i < report->top); i++) {
        const struct summary_row *row = &table->rows.items[i];
        open_item(json);
        if (are_sizes)
            json_unsigned(json, "size", row->key);
        else
            json_string(json, "type", row->name);
        for (enum share share = 0; share < SHARE_COUNT; share++)
            put_amount(json, share_keys[share], row->of[share]);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_free_sizes(struct json_writer *json, const struct snapshot_summary *summary)
{
    open_section(json, "free_sizes", '[');
    for (unsigned size_class = 1; size_class < LENGTH(summary->free_by_class); size_class++) {
        if (!summary->free_by_class[size_class].blocks)
            continue;
        uint64_t smallest = (uint64_t)1 << (size_class - 1);
        open_item(json);
        json_unsigned(json, "sizes_from", smallest);
        json_unsigned(json, "sizes_up_to", 2 * smallest - 1);
        put_amount(json, "free", summary->free_by_class[size_class]);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_arenas(struct json_writer *json, const struct snapshot_summary *summary)
{
    static const char *const kinds[] = {[ARENA_MAIN] = "main",
                                        [ARENA_THREADS] = "threads",
                                        [ARENA_MAPPED] = "mapped",
                                        [ARENA_SCRIPT] = "script"};
    open_section(json, "arenas", '[');
    vector_for_each(arena, &summary->arenas) {
        open_item(json);
        json_unsigned(json, "pid", arena->pid);
        json_string(json, "kind", kinds[arena->kind]);
        json_unsigned(json, "system_bytes", arena->of[ARENA_SYSTEM_BYTES]);
        json_unsigned(json, "used_bytes", arena->of[ARENA_USED_BYTES]);
        json_unsigned(json, "used_blocks", arena->of[ARENA_USED_BLOCKS]);
        json_unsigned(json, "free_bytes", arena->of[ARENA_FREE_BYTES]);
        json_unsigned(json, "cached_bytes", arena->of[ARENA_CACHED_BYTES]);
        if (arena->knows_resident)
            json_unsigned(json, "resident_bytes", arena->of[ARENA_RESIDENT_BYTES]);
        else
            json_null(json, "resident_bytes");
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_allocated_at(struct json_writer *json, const struct profile *profile, struct share_run sites)
{
    uint64_t unrecorded_bytes = 0;
    json_break(json, DETAIL_INDENT);
    json_open(json, "allocated_at", '[');
    for (size_t i = 0, listed = 0; i < sites.count; i++) {
        if (sites.items[i].other == ID_NONE) {
            unrecorded_bytes = sites.items[i].sum.bytes;
        } else if (listed++ < MOST_SHARES) {
            json_break(json, FRAME_INDENT);
            json_open(json, NULL, '{');
            put_held_sum(json, sites.items[i].sum);
            put_location(json, "site", profile, &profile->locations.items[sites.items[i].other]);
            json_close(json, '}');
        }
    }
    json_close(json, ']');
    json_unsigned(json, "unrecorded_bytes", unrecorded_bytes);
}

static void put_holders(struct json_writer *json, const struct report *report)
{
    if (!holder_paths_are_known(report->profile))
        return;
    AUTO(holder_summary) summary;
    holder_summary_init(&summary, report, false);
    bool is_recording = !report->profile->traces.items[0].snapshot.count;
    AUTO(holder_shares) sites = {0};
    if (is_recording)
        sites = holder_shares_by_path(&summary.paths, report->profile, true);
    open_section(json, "holders", '[');
    for (size_t i = 0; i < summary.ranked.count && (!report->top || i < report->top); i++) {
        uint32_t index = summary.ranked.items[i].path;
        const struct holder_path *path = &summary.paths.list.items[index];
        AUTO_FREE word_list steps = holder_steps(report->profile, &summary.paths, index);
        open_item(json);
        json_strings(json, "path", &steps);
        put_amount(json, "held", (struct amount){path->held.blocks, path->held.bytes});
        put_amount(json, "own", (struct amount){path->own.blocks, path->own.bytes});
        if (report->profile->has_base) {
            put_amount(json, "base_held", (struct amount){path->base_held.blocks, path->base_held.bytes});
            put_amount(json, "base_own", (struct amount){path->base.blocks, path->base.bytes});
        }
        if (path->type)
            json_string(json, "type", profile_text(report->profile, path->type));
        if (is_recording)
            put_allocated_at(json, report->profile, holder_shares_of(&sites, index));
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_snapshot(struct json_writer *json, const struct report *report)
{
    struct snapshot_summary summary;
    snapshot_summary_init(&summary, report);
    for (enum share share = 0; share < SHARE_COUNT; share++) {
        json_break(json, KEY_INDENT);
        put_amount(json, share_keys[share], summary.totals.of[share]);
    }
    json_break(json, KEY_INDENT);
    put_amount(json, "free", summary.free);
    json_break(json, KEY_INDENT);
    json_unsigned(json, "outside_heap_bytes", summary.other_bytes);
    bool is_approximate = false;
    vector_for_each(trace, &report->profile->traces)
        is_approximate |= trace_is_approximate(trace);
    json_bool(json, "approximate", is_approximate);
    put_holders(json, report);
    put_snapshot_table(json, report, &summary.types, false);
    put_snapshot_table(json, report, &summary.sizes, true);
    put_free_sizes(json, &summary);
    put_arenas(json, &summary);
    snapshot_summary_deinit(&summary);
}

static void put_layer(const struct report *layer, void *json)
{
    open_item(json);
    json_string(json, "source", profile_text(layer->profile, layer->profile->source));
    put_named_costs(json, "totals", layer->profile, &layer->profile->totals);
    if (layer->profile->has_base)
        put_named_costs(json, "base_totals", layer->profile, &layer->profile->base_totals);
    put_sites(json, layer);
    json_close(json, '}');
}

void report_json(const struct report *report)
{
    const struct profile *profile = report->profile;
    struct json_writer json = {report->out};
    json_open(&json, NULL, '{');
    json_break(&json, KEY_INDENT);
    json_unsigned(&json, "version", JSON_VERSION);
    put_traces(&json, profile);
    if (profile->is_service)
        put_service(&json, report);
    put_findings(&json, report);
    put_totals(&json, report);
    put_sources(&json, profile);
    put_notes_and_marks(&json, report);
    put_breakdown(&json, report);
    put_groups(&json, report);
    if (profile->traces.items[0].snapshot.count)
        put_snapshot(&json, report);
    else
        put_holders(&json, report);
    put_sites(&json, report);
    if (profile->has_separate_layers) {
        open_section(&json, "separate_layers", '[');
        report_each_separate_layer(report, put_layer, &json);
        json_close(&json, ']');
    }
    json_break(&json, 0);
    json_close(&json, '}');
    fputc('\n', report->out);
}
