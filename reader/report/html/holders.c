#include "reader/report/html/holders.h"

#include "reader/analysis/stacks/holder_paths.h"
#include "share/util/hash.h"

// A cell's site is a node of the tree from the sites, or one of these.
enum { SITE_UNRECORDED = 0, SITE_OTHER = -1 };

struct held_node {
    uint32_t parent;
    const struct holder_path *path; // NULL for the root, and for a node that stands for merged ones
};

struct held_cell {
    uint32_t node;
    int32_t site;
    uint16_t allocated;
    bool is_base;
    uint64_t bytes, blocks, lost_bytes;
};

struct held_table {
    VECTOR(struct held_node) nodes;
    VECTOR(struct held_cell) cells;
};

static void held_table_deinit(struct held_table *table)
{
    vector_deinit(&table->nodes);
    vector_deinit(&table->cells);
}

// Returns the node of each path.
static uint32_t *choose_nodes(struct held_table *table, const struct holder_paths *paths, uint64_t lightest)
{
    uint32_t *node_of = must_calloc(paths->list.count, sizeof *node_of);
    AUTO_FREE uint32_t *others = must_calloc(paths->list.count, sizeof *others); // by the parent's path
    vector_push(&table->nodes, (struct held_node){0});
    for (size_t id = 1; id < paths->list.count; id++) {
        const struct holder_path *path = &paths->list.items[id];
        uint32_t parent = node_of[path->parent];
        bool is_light = MAXIMUM(path->held.bytes, path->base_held.bytes) < lightest;
        if (parent && !table->nodes.items[parent].path) {
            node_of[id] = parent;
        } else if (is_light && others[path->parent]) {
            node_of[id] = others[path->parent];
        } else {
            node_of[id] = (uint32_t)table->nodes.count;
            others[path->parent] = is_light ? node_of[id] : others[path->parent];
            vector_push(&table->nodes, (struct held_node){parent, is_light ? NULL : path});
        }
    }
    return node_of;
}

static int32_t site_of(const struct cell_table *up, const struct holder_link *link)
{
    if (link->stack == ID_NONE)
        return SITE_UNRECORDED;
    if (link->owner == ID_NONE || up->stack_set_of[link->owner] == ID_NONE)
        return SITE_OTHER;
    uint32_t node = up->stack_sets.items[up->stack_set_of[link->owner]].node;
    while (up->nodes.items[node].parent != CALL_ROOT)
        node = up->nodes.items[node].parent;
    return node != CALL_ROOT && up->nodes.items[node].location != LOCATION_OTHER ? (int32_t)node : SITE_OTHER;
}

static struct held_table table_of(const struct cell_tables *tables, const struct holder_paths *paths,
                                  uint64_t lightest)
{
    struct held_table table = {0};
    AUTO_FREE uint32_t *node_of = choose_nodes(&table, paths, lightest);
    AUTO_FREE uint64_t *site_bytes = must_calloc(tables->up.nodes.count, sizeof *site_bytes);
    AUTO(id_map) ids = {0};
    vector_for_each(link, &paths->links)
        site_bytes[MAXIMUM(site_of(&tables->up, link), 0)] += link->sum.bytes;
    vector_for_each(link, &paths->links) {
        struct held_cell fresh = {node_of[link->path], site_of(&tables->up, link),
                                  cell_tables_step_at(tables, MAXIMUM(link->allocated_us, 1) - 1),
                                  link->is_base};
        fresh.site = fresh.site > 0 && site_bytes[fresh.site] < lightest ? SITE_OTHER : fresh.site;
        uint64_t key = hash_pair(hash_pair((uint64_t)fresh.node << 32 | (uint32_t)fresh.site, 0),
                                 2 * (uint64_t)fresh.allocated + fresh.is_base);
        uint32_t id = id_map_intern(&ids, key, (uint32_t)table.cells.count);
        if (id == table.cells.count)
            vector_push(&table.cells, fresh);
        table.cells.items[id].bytes += link->sum.bytes;
        table.cells.items[id].blocks += link->sum.blocks;
        table.cells.items[id].lost_bytes += link->is_lost ? link->sum.bytes : 0;
    }
    return table;
}

static void put_names(struct json_writer *json, const struct profile *profile, const struct held_table *table,
                      bool of_types)
{
    json_open(json, of_types ? "type" : "name", '[');
    vector_for_each(node, &table->nodes)
        json_string(json, NULL,
                    profile_text(profile, !node->path ? 0
                                          : of_types  ? node->path->type
                                                      : node->path->step));
    json_close(json, ']');
}

void html_put_holders(struct json_writer *json, const struct cell_tables *tables, size_t most_cells)
{
    enum { FIRST_LIGHTEST = 64 };
    if (!holder_paths_are_known(tables->profile))
        return;
    AUTO(holder_paths) paths = holder_paths_of(tables->profile, COST_LEAKED);
    AUTO(held_table) table = table_of(tables, &paths, 0);
    for (uint64_t lightest = FIRST_LIGHTEST; table.nodes.count + table.cells.count > most_cells && lightest;
         lightest *= 4) {
        held_table_deinit(&table);
        table = table_of(tables, &paths, lightest);
    }
    json_open(json, "holders", '{');
    json_open(json, "nodes", '{');
    json_column(json, "parent", node, &table.nodes, node->parent);
    put_names(json, tables->profile, &table, false);
    put_names(json, tables->profile, &table, true);
    json_close(json, '}');
    json_open(json, "cells", '{');
    json_column(json, "node", cell, &table.cells, cell->node);
    json_column(json, "site", cell, &table.cells, cell->site);
    json_column(json, "allocatedIn", cell, &table.cells, cell->allocated);
    json_column(json, "isBase", cell, &table.cells, cell->is_base);
    json_column(json, "leaked", cell, &table.cells, cell->bytes);
    json_column(json, "blocks", cell, &table.cells, cell->blocks);
    json_column(json, "unreachable", cell, &table.cells, cell->lost_bytes);
    json_close(json, '}');
    json_close(json, '}');
}
