#include "reader/report/html/source.h"

#include "reader/analysis/stacks/origin.h"
#include "reader/report/caveats.h"
#include "reader/report/findings.h"
#include "reader/report/html/holders.h"
#include "reader/report/service_words.h"
#include "reader/report/snapshot_summary.h"

enum { CELLS_PER_NODE = 4 };

// Renumbers the ids that the page uses, in order of first use.
struct numbering {
    struct id_map numbers;
    VECTOR(uint32_t) ids;
};

static uint32_t number_of(struct numbering *numbering, uint32_t id)
{
    uint32_t number = id_map_intern(&numbering->numbers, id, (uint32_t)numbering->ids.count);
    if (number == numbering->ids.count)
        vector_push(&numbering->ids, id);
    return number;
}

static void numbering_deinit(struct numbering *numbering)
{
    id_map_deinit(&numbering->numbers);
    vector_deinit(&numbering->ids);
}

static void put_nodes(struct json_writer *json, const char *key, const call_node_list *nodes,
                      struct numbering *locations)
{
    json_open(json, key, '{');
    json_column(json, "parent", node, nodes, node->parent);
    json_column(json, "location", node, nodes,
                number_of(locations, node == nodes->items ? LOCATION_OTHER : node->location));
    json_close(json, '}');
}

static void put_cells(struct json_writer *json, const struct cell_table *table)
{
    json_open(json, "cells", '{');
    json_column(json, "allocatedIn", cell, &table->cells, cell->allocated);
    json_column(json, "changedIn", cell, &table->cells, cell->changed);
    for (int kind = 0; kind < COST_KINDS; kind++) {
        if (kind != COST_PEAK)
            json_column(json, cost_names[kind], cell, &table->cells, cell->costs.of[kind]);
    }
    json_column(json, "ended", cell, &table->cells, cell->ended_bytes);
    json_column(json, "frees", cell, &table->cells, cell->costs.frees);
    json_column(json, "blocks", cell, &table->cells, cell->costs.leaked_blocks);
    json_column(json, "lifetimes", cell, &table->cells, cell->costs.lifetimes_us);
    json_column(json, "longest", cell, &table->cells, cell->costs.longest_us);
    json_column(json, "collections", cell, &table->cells, cell->costs.collections);
    // A cell without allocations gets a class above all others, so that it cannot lower a minimum.
    json_column(json, "smallestClass", cell, &table->cells,
                cell->costs.size_classes ? __builtin_ctzll(cell->costs.size_classes) : 64);
    json_column(json, "largestClass", cell, &table->cells, size_class_of(costs_largest_size(&cell->costs)));
    json_close(json, '}');
}

static void put_tree(struct json_writer *json, const char *key, const struct cell_table *table,
                     struct numbering *locations)
{
    json_open(json, key, '{');
    put_nodes(json, "nodes", &table->nodes, locations);
    json_open(json, "stackSets", '{');
    json_column(json, "node", stack_set, &table->stack_sets, stack_set->node);
    json_column(json, "isBase", stack_set, &table->stack_sets, stack_set->is_base);
    json_column(json, "fewestSuppressed", stack_set, &table->stack_sets, stack_set->suppressed.fewest);
    json_column(json, "mostSuppressed", stack_set, &table->stack_sets,
                MINIMUM(stack_set->suppressed.most, INT64_MAX));
    json_column(json, "peak", stack_set, &table->stack_sets, stack_set->peak);
    json_column(json, "cellCount", stack_set, &table->stack_sets, stack_set->cell_count);
    json_close(json, '}');
    put_cells(json, table);
    json_close(json, '}');
}

static void put_sites(struct json_writer *json, const struct profile *profile,
                      const struct ranked_site *sites, size_t count, struct numbering *locations)
{
    AUTO(call_tree) examples = call_tree_of(profile, MERGE_BY_LINE);
    json_open(json, "sites", '[');
    for (const struct ranked_site *site = sites; count--; site++) {
        json_open(json, NULL, '{');
        json_string(json, "trend", trend_names[site->trend_kind]);
        json_unsigned(json, "growth", site->trend.bytes_per_s);
        json_unsigned(json, "grewTo", site->trend.grew_to);
        json_bool(json, "replacesOlder", site->trend.replaces_older);
        json_unsigned(json, "recordFor", site->trend.record_for_us);
        json_unsigned(json, "innerLine", number_of(locations, site->inner_line));
        json_column(json, "wrappers", wrapper, &site->wrappers, number_of(locations, *wrapper));
        json_open(json, "heaviest", '{');
        for (int kind = 0; kind < COST_KINDS; kind++)
            json_unsigned(json, cost_names[kind], call_tree_enter(&examples, site->heaviest_stacks[kind]));
        json_close(json, '}');
        json_close(json, '}');
    }
    json_close(json, ']');
    put_nodes(json, "examples", &examples.nodes, locations);
}

// The page supplies the texts of LOCATION_OTHER, and the names of the kinds.
static void put_locations(struct json_writer *json, const struct profile *profile,
                          const struct numbering *numbering)
{
    AUTO(numbering) texts = {0};
    AUTO_FREE VECTOR(struct location) used = {0};
    vector_for_each(id, &numbering->ids)
        vector_push(&used, *id == LOCATION_OTHER ? (struct location){0} : profile->locations.items[*id]);
    json_open(json, "locations", '{');
    json_column(json, "name", location, &used, number_of(&texts, location->function));
    json_column(json, "bareName", location, &used, number_of(&texts, location->name));
    json_column(json, "file", location, &used, number_of(&texts, location->file));
    json_column(json, "line", location, &used, location->line);
    json_column(json, "module", location, &used, number_of(&texts, location->module));
    json_column(json, "kind", location, &used, location->kind);
    json_column(json, "isLoader", location, &used, origin_is_loader(profile, location));
    json_close(json, '}');
    json_open(json, "texts", '[');
    vector_for_each(id, &texts.ids)
        json_string(json, NULL, profile_text(profile, *id));
    json_close(json, ']');
}

static void put_series(struct json_writer *json, const struct profile *profile)
{
    enum { MOST_MARKS = 2000 };
    const struct timeline *timeline = &profile->timeline;
    // A program may mark every request, so marks that would be drawn over one another are left out.
    uint64_t gap_us = profile->marks.count > MOST_MARKS ? profile->duration_us / MOST_MARKS + 1 : 0,
             next_us = 0;
    json_unsigned(json, "peakTime", profile->start_us + profile->peak_us);
    json_bool(json, "peakIsExact", profile->peak_is_exact);
    json_open(json, "moments", '{');
    json_column(json, "time", moment, &timeline->moments, profile->start_us + moment->time_us);
    json_column(json, "live", moment, &timeline->moments, moment->bytes[CURVE_HEAP]);
    json_column(json, "rss", moment, &timeline->moments, moment->bytes[CURVE_RSS]);
    json_close(json, '}');
    json_open(json, "marks", '[');
    vector_for_each(mark, &profile->marks) {
        if (mark->is_base || mark->time_us < next_us ||
            mark->time_us - profile->start_us > profile->duration_us)
            continue;
        next_us = mark->time_us + gap_us;
        json_open(json, NULL, '{');
        json_unsigned(json, "time", mark->time_us);
        json_string(json, "name", profile_text(profile, mark->name));
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_breakdown(struct json_writer *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct rss_breakdown *breakdown = &profile->breakdown;
    json_bool(json, "showsFragmentation", report_shows_fragmentation(report));
    json_open(json, "breakdown", '{');
    json_column(json, "times", rss_sample, &breakdown->samples, rss_sample->time_us);
    json_open(json, "parts", '[');
    for (enum rss_part part = 0; part < RSS_PARTS; part++) {
        json_open(json, NULL, '{');
        json_string(json, "title", rss_part_titles[part]);
        json_column(json, "bytes", rss_sample, &breakdown->samples, rss_sample->held[part]);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_open(json, "notes", '[');
    if (profile->traces.items[0].attached)
        json_string(json, NULL, "Blocks older than the attach count as the allocator's.");
    if (breakdown_has_absent_blocks(breakdown))
        json_string(json, NULL, "Not all of the live blocks are resident.");
    if (breakdown->is_estimated)
        json_string(json, NULL, "Anonymous memory is divided up from a sample of its pages.");
    json_close(json, ']');
    json_close(json, '}');
}

static void put_findings(struct json_writer *json, const struct report *report, struct numbering *locations)
{
    AUTO(findings) findings = report_findings(report);
    json_open(json, "findings", '[');
    vector_for_each(finding, &findings.list) {
        json_open(json, NULL, '{');
        json_unsigned(json, "growth", finding->growth.bytes_per_s);
        json_string(json, "headline", finding->headline);
        json_string(json, "advice", finding->advice);
        if (finding->site != ID_NONE)
            json_unsigned(json, "location", number_of(locations, finding->site));
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void put_restart(struct json_writer *json, const struct profile *profile,
                        const struct restart *restart, struct numbering *locations)
{
    AUTO_FREE char *cause = restart_cause_text(restart);
    AUTO_FREE char *details = restart_details_text(restart);
    json_open(json, NULL, '{');
    json_unsigned(json, "time", restart->time_us);
    json_string(json, "cause", cause);
    json_string(json, "details", details);
    json_bool(json, "isKill", restart->cause >= CAUSE_SIGNAL);
    if (restart->cause >= CAUSE_SIGNAL && restart_site(profile, restart) != ID_NONE)
        json_unsigned(json, "location", number_of(locations, restart_site(profile, restart)));
    json_close(json, '}');
}

static void put_service(struct json_writer *json, const struct profile *profile, struct numbering *locations)
{
    AUTO_FREE char *summary = history_text(&profile->history);
    AUTO_FREE char *snapshot = profile->snapshot ? snapshot_text(profile) : must_strdup("");
    json_open(json, "service", '{');
    json_string(json, "summary", summary);
    json_unsigned(json, "processes", profile->history.processes);
    json_string(json, "snapshot", snapshot);
    json_bool(json, "isApproximate", trace_is_approximate(&profile->snapshot_facts));
    json_open(json, "restarts", '[');
    vector_for_each(restart, &profile->history.restarts)
        put_restart(json, profile, restart, locations);
    json_close(json, ']');
    json_open(json, "gaps", '[');
    vector_for_each(gap, &profile->history.gaps) {
        json_open(json, NULL, '{');
        json_unsigned(json, "from", gap->start_us);
        json_unsigned(json, "to", gap->end_us);
        json_bool(json, "isUnwatched", gap->is_unwatched);
        json_bool(json, "isEmpty", gap->is_empty);
        json_close(json, '}');
    }
    json_close(json, ']');
    json_close(json, '}');
}

static void put_amount(struct json_writer *json, const char *key, struct amount amount)
{
    json_open(json, key, '{');
    json_unsigned(json, "blocks", amount.blocks);
    json_unsigned(json, "bytes", amount.bytes);
    json_close(json, '}');
}

static void put_arena(struct json_writer *json, const struct summary_arena *arena)
{
    json_open(json, NULL, '{');
    json_string(json, "kind",
                arena->kind == ARENA_MAIN      ? "main"
                : arena->kind == ARENA_THREADS ? "threads"
                : arena->kind == ARENA_SCRIPT  ? "script"
                                               : "mapped");
    json_unsigned(json, "number", arena->number);
    json_unsigned(json, "pid", arena->pid);
    json_unsigned(json, "size", arena->of[ARENA_SYSTEM_BYTES]);
    json_unsigned(json, "used", arena->of[ARENA_USED_BYTES]);
    json_unsigned(json, "free", arena->of[ARENA_FREE_BYTES] + arena->of[ARENA_CACHED_BYTES]);
    if (arena->knows_resident)
        json_unsigned(json, "resident", arena->of[ARENA_RESIDENT_BYTES]);
    json_close(json, '}');
}

static void put_snapshot(struct json_writer *json, const struct report *report)
{
    AUTO(snapshot_summary) summary = {0};
    snapshot_summary_init(&summary, report);
    json_open(json, "snapshot", '{');
    put_amount(json, "free", summary.free);
    json_open(json, "freeByClass", '[');
    for (size_t i = 0; i < LENGTH(summary.free_by_class); i++)
        put_amount(json, NULL, summary.free_by_class[i]);
    json_close(json, ']');
    json_open(json, "arenas", '[');
    vector_for_each(arena, &summary.arenas)
        put_arena(json, arena);
    json_close(json, ']');
    json_unsigned(json, "otherBytes", summary.other_bytes);
    json_close(json, '}');
}

// An exact trace may be compared with a sampled one, so each side has its own interval.
static uint64_t sample_interval(const struct profile *profile, bool of_base)
{
    uint64_t interval = 0;
    vector_for_each(trace, &profile->traces) {
        if (trace->is_base == of_base)
            interval = MAXIMUM(interval, trace->sample_interval);
    }
    return estimates_interval(profile) ? interval : 0;
}

static bool has_cost(const struct profile *profile, enum cost_kind kind)
{
    if (kind == COST_UNREACHABLE)
        return profile->was_scanned;
    if (profile->traces.items[0].snapshot.count)
        return kind == COST_LEAKED;
    return kind != COST_TEMPORARY || !estimates_interval(profile);
}

static void put_traits(struct json_writer *json, const struct report *report)
{
    static const enum cost_kind shown_order[COST_KINDS] = {COST_LEAKED,    COST_UNREACHABLE, COST_PEAK,
                                                           COST_ALLOCATED, COST_ALLOCATIONS, COST_TEMPORARY};
    const struct profile *profile = report->profile;
    AUTO(caveats) caveats = report_caveats(report);
    json_string(json, "name", profile_text(profile, profile->source));
    json_open(json, "window", '{');
    json_unsigned(json, "from", report->query->from_us);
    json_unsigned(json, "to", report->query->to_us);
    json_close(json, '}');
    json_unsigned(json, "sampleInterval", sample_interval(profile, false));
    json_unsigned(json, "baseSampleInterval", sample_interval(profile, true));
    json_unsigned(json, "clock", profile->shows_clock ? profile->origin_wall_us : 0);
    json_bool(json, "hasBase", profile->has_base);
    json_bool(json, "hasCollections", profile->has_collections);
    json_bool(json, "canTellGrowth", profile->sample_count >= TREND_FEWEST_SAMPLES);
    json_strings(json, "caveats", &caveats.list);
    json_open(json, "costs", '[');
    for (size_t i = 0; i < COST_KINDS; i++) {
        if (has_cost(profile, shown_order[i]))
            json_string(json, NULL, cost_names[shown_order[i]]);
    }
    json_close(json, ']');
}

void html_put_source(struct json_writer *json, const struct report *report, size_t most_nodes)
{
    const struct profile *profile = report->profile;
    AUTO(ranked_trees) trees = ranked_trees_of(profile, most_nodes);
    AUTO(cell_tables) tables = cell_tables_of(report, &trees, most_nodes * CELLS_PER_NODE);
    AUTO(numbering) locations = {0};
    json_open(json, NULL, '{');
    put_traits(json, report);
    put_series(json, profile);
    put_breakdown(json, report);
    if (profile->traces.items[0].snapshot.count)
        put_snapshot(json, report);
    json_column(json, "steps", bound, &tables.steps, *bound);
    json_bool(json, "stepsAreChunks", tables.steps_are_chunks);
    put_tree(json, "down", &tables.down, &locations);
    put_tree(json, "up", &tables.up, &locations);
    put_sites(json, profile, trees.sites.items, MINIMUM(trees.sites.count, tables.up.ranked_count - 1),
              &locations);
    html_put_holders(json, &tables, most_nodes);
    put_findings(json, report, &locations);
    if (profile->is_service)
        put_service(json, profile, &locations);
    put_locations(json, profile, &locations);
    json_close(json, '}');
}
