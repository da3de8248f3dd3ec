#include "reader/report/html/source.h"

#include "reader/analysis/estimates.h"
#include "reader/report/html/cells.h"

enum { CELLS_PER_NODE = 4 };

// Gives the ids that are used numbers of their own, in the order of first use.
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

static void put_nodes(struct packed_json *json, const char *key, const struct call_node *nodes, size_t count,
                      struct numbering *locations)
{
    struct {
        const struct call_node *items;
        size_t count;
    } list = {nodes, count};
    packed_open(json, key, '{');
    packed_column(json, "parent", node, &list, node->parent);
    packed_column(json, "location", node, &list,
                  number_of(locations, node == nodes ? LOCATION_OTHER : node->location));
    packed_close(json, '}');
}

static void put_cells(struct packed_json *json, const struct cell_table *table)
{
    packed_open(json, "cells", '{');
    packed_column(json, "born", cell, &table->cells, cell->born);
    packed_column(json, "changed", cell, &table->cells, cell->changed);
    for (int kind = 0; kind < COST_KINDS; kind++) {
        if (kind != COST_PEAK)
            packed_column(json, cost_names[kind], cell, &table->cells, cell->costs.of[kind]);
    }
    packed_column(json, "frees", cell, &table->cells, cell->costs.frees);
    packed_column(json, "blocks", cell, &table->cells, cell->costs.leaked_blocks);
    packed_column(json, "lifetimes", cell, &table->cells, cell->costs.lifetimes_us);
    packed_column(json, "longest", cell, &table->cells, cell->costs.longest_us);
    packed_column(json, "collections", cell, &table->cells, cell->costs.collections);
    packed_column(json, "smallestClass", cell, &table->cells,
                  size_class_of(costs_smallest_size(&cell->costs)));
    packed_column(json, "largestClass", cell, &table->cells, size_class_of(costs_largest_size(&cell->costs)));
    packed_close(json, '}');
}

static void put_tree(struct packed_json *json, const char *key, const struct cell_table *table,
                     struct numbering *locations)
{
    packed_open(json, key, '{');
    put_nodes(json, "nodes", table->nodes.items, table->nodes.count, locations);
    packed_open(json, "holders", '{');
    packed_column(json, "node", holder, &table->holders, holder->node);
    packed_column(json, "isBase", holder, &table->holders, holder->is_base);
    packed_column(json, "fewestUnsuppressed", holder, &table->holders, holder->fewest_unsuppressed);
    packed_column(json, "peak", holder, &table->holders, holder->peak);
    packed_column(json, "cellCount", holder, &table->holders, holder->cell_count);
    packed_close(json, '}');
    put_cells(json, table);
    packed_close(json, '}');
}

static void put_sites(struct packed_json *json, const struct profile *profile,
                      const struct ranked_site *sites, size_t count, struct numbering *locations)
{
    struct call_tree examples;
    call_tree_init(&examples, profile, MERGE_BY_LINE);
    packed_open(json, "sites", '[');
    for (const struct ranked_site *site = sites; count--; site++) {
        packed_open(json, NULL, '{');
        packed_text(json, "trend", trend_names[site->trend.kind]);
        packed_number(json, "growth", (int64_t)site->trend.bytes_per_s);
        packed_number(json, "example", call_tree_enter(&examples, site->heaviest_stack));
        packed_close(json, '}');
    }
    packed_close(json, ']');
    put_nodes(json, "examples", examples.nodes.items, examples.nodes.count, locations);
    call_tree_deinit(&examples);
}

// Texts that the profile lacks take the ids after its own.
static void put_locations(struct packed_json *json, const struct profile *profile,
                          const struct numbering *numbering)
{
    static const char *const further_texts[] = {[FRAME_NATIVE] = "native",
                                                [FRAME_SCRIPT] = "script",
                                                [FRAME_GROUP] = "group",
                                                [FRAME_KINDS] = "other",
                                                "[other]"};
    uint32_t further = (uint32_t)profile->strings.strings.count, other = further + FRAME_KINDS + 1;
    struct numbering texts = {0};
    VECTOR(struct location) used = {0};
    vector_for_each(id, &numbering->ids)
        vector_push(&used, *id == LOCATION_OTHER
                               ? (struct location){other, .kind = FRAME_KINDS, .name = other}
                               : profile->locations.items[*id]);
    packed_open(json, "locations", '{');
    packed_column(json, "name", location, &used, number_of(&texts, location->function));
    packed_column(json, "bareName", location, &used, number_of(&texts, location->name));
    packed_column(json, "file", location, &used, number_of(&texts, location->file));
    packed_column(json, "line", location, &used, location->line);
    packed_column(json, "module", location, &used, number_of(&texts, location->module));
    packed_column(json, "kind", location, &used, number_of(&texts, further + location->kind));
    packed_close(json, '}');
    packed_open(json, "texts", '[');
    vector_for_each(id, &texts.ids)
        packed_text(json, NULL, *id < further ? profile_text(profile, *id) : further_texts[*id - further]);
    packed_close(json, ']');
    vector_deinit(&used);
    numbering_deinit(&texts);
}

static void put_course(struct packed_json *json, const struct profile *profile)
{
    enum { MOST_MARKS = 2000 };
    const struct timeline *timeline = &profile->timeline;
    // A program may mark every request. Then those that would be drawn over one another are left out.
    uint64_t gap_us = profile->marks.count > MOST_MARKS ? profile->duration_us / MOST_MARKS + 1 : 0,
             next_us = 0;
    packed_number(json, "peakTime", (int64_t)(profile->start_us + profile->peak_us));
    packed_flag(json, "peakIsExact", profile->peak_is_exact);
    packed_open(json, "moments", '{');
    packed_column(json, "time", moment, &timeline->moments, profile->start_us + moment->time_us);
    packed_column(json, "live", moment, &timeline->moments, moment->bytes[CURVE_HEAP]);
    packed_column(json, "rss", moment, &timeline->moments, moment->bytes[CURVE_RSS]);
    packed_close(json, '}');
    packed_open(json, "marks", '[');
    vector_for_each(mark, &profile->marks) {
        if (mark->is_base || mark->time_us < next_us ||
            mark->time_us - profile->start_us > profile->duration_us)
            continue;
        next_us = mark->time_us + gap_us;
        packed_open(json, NULL, '{');
        packed_number(json, "time", (int64_t)mark->time_us);
        packed_text(json, "name", profile_text(profile, mark->name));
        packed_close(json, '}');
    }
    packed_close(json, ']');
}

static void put_account(struct packed_json *json, const struct report *report)
{
    const struct profile *profile = report->profile;
    const struct rss_account *account = &profile->account;
    packed_flag(json, "showsFragmentation", report_shows_fragmentation(report));
    packed_open(json, "account", '{');
    packed_column(json, "times", statement, &account->statements, statement->time_us);
    packed_open(json, "holders", '[');
    for (enum rss_holder holder = 0; holder <= HOLDERS; holder++) {
        packed_open(json, NULL, '{');
        packed_text(json, "title", holder < HOLDERS ? holder_titles[holder] : "RSS");
        packed_column(json, "bytes", statement, &account->statements,
                      holder < HOLDERS ? statement->held[holder] : statement->rss);
        packed_close(json, '}');
    }
    packed_close(json, ']');
    packed_open(json, "notes", '[');
    if (profile->traces.items[0].attached)
        packed_text(json, NULL, "Blocks older than the attach count as the allocator's.");
    if (account->statements.count && vector_last(&account->statements)->has_absent_blocks)
        packed_text(json, NULL, "Not all of the live blocks are resident.");
    if (account->is_estimated)
        packed_text(json, NULL, "Anonymous memory is divided up from a sample of its pages.");
    packed_close(json, ']');
    packed_close(json, '}');
}

static bool has_cost(const struct profile *profile, enum cost_kind kind)
{
    if (kind == COST_UNREACHABLE)
        return profile->was_scanned;
    if (profile->traces.items[0].snapshot.count)
        return kind == COST_LEAKED;
    return kind != COST_TEMPORARY || !estimates_interval(profile);
}

static void put_traits(struct packed_json *json, const struct report *report)
{
    static const enum cost_kind shown_order[COST_KINDS] = {COST_LEAKED,    COST_UNREACHABLE, COST_PEAK,
                                                           COST_ALLOCATED, COST_ALLOCATIONS, COST_TEMPORARY};
    const struct profile *profile = report->profile;
    caveat_list caveats = report_caveats(report);
    packed_text(json, "name", profile_text(profile, profile->source));
    packed_flag(json, "isSnapshot", profile->traces.items[0].snapshot.count);
    packed_number(json, "sampleInterval", (int64_t)estimates_interval(profile));
    packed_flag(json, "hasBase", profile->has_base);
    packed_flag(json, "hasCollections", profile->has_collections);
    packed_flag(json, "canTellGrowth", profile->sample_count >= TREND_FEWEST_SAMPLES);
    packed_open(json, "caveats", '[');
    vector_for_each(caveat, &caveats)
        packed_text(json, NULL, *caveat);
    packed_close(json, ']');
    packed_open(json, "costs", '[');
    for (size_t i = 0; i < COST_KINDS; i++) {
        if (has_cost(profile, shown_order[i]))
            packed_text(json, NULL, cost_names[shown_order[i]]);
    }
    packed_close(json, ']');
    caveats_deinit(&caveats);
}

void html_put_source(struct packed_json *json, const struct report *report, size_t most_nodes)
{
    const struct profile *profile = report->profile;
    struct ranked_trees trees;
    struct cell_tables tables;
    struct numbering locations = {0};
    ranked_trees_init(&trees, profile, most_nodes);
    cell_tables_init(&tables, report, &trees, most_nodes * CELLS_PER_NODE);
    packed_open(json, NULL, '{');
    put_traits(json, report);
    put_course(json, profile);
    put_account(json, report);
    packed_column(json, "steps", bound, &tables.steps, *bound);
    packed_flag(json, "stepsAreChunks", tables.steps_are_chunks);
    put_tree(json, "down", &tables.down, &locations);
    put_tree(json, "up", &tables.up, &locations);
    put_sites(json, profile, trees.sites.items, MINIMUM(trees.sites.count, tables.up.ranked_count - 1),
              &locations);
    put_locations(json, profile, &locations);
    packed_close(json, '}');
    numbering_deinit(&locations);
    cell_tables_deinit(&tables);
    ranked_trees_deinit(&trees);
}
