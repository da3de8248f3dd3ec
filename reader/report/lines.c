#include "reader/report/lines.h"

#include "reader/analysis/stacks/sites.h"
#include "reader/report/holder_summary.h"
#include "share/protocol/runtimes/lua.h"
#include "share/util/text.h"

#include <inttypes.h>

enum section { ALLOCATIONS, REALLOCATIONS, DEALLOCATIONS, SUMMARY, SECTIONS };

// In the summary, `events`, `gained` and `freed` hold the allocations, the live bytes and the frees.
struct line {
    uint32_t name;
    uint64_t events, gained, freed, rank;
    VECTOR(uint32_t) overrides;
};

struct line_table {
    VECTOR(struct line) lines;
    struct id_map indexes, overrides;
};

struct line_report {
    const struct profile *profile;
    struct sites sites;
    struct string_pool names;
    uint32_t *name_of_location;
    struct line_table tables[SECTIONS];
};

static uint32_t name_of_path(struct line_report *line_report, uint32_t stack)
{
    const struct profile *profile = line_report->profile;
    AUTO_FREE word_list steps = {0};
    for (uint32_t at = stack; at != STACK_EMPTY; at = profile->stacks.items[at].parent)
        vector_push(&steps, NULL);
    for (size_t i = steps.count; i-- > 0; stack = profile->stacks.items[stack].parent) {
        const struct frame *frame = &profile->frames.items[profile->stacks.items[stack].frame];
        steps.items[i] = profile_text(
            profile, profile->locations.items[*profile_frame_locations(profile, frame)].function);
    }
    AUTO_FREE char *text = holder_steps_text(&steps);
    return string_pool_add(&line_report->names, text, SIZE_MAX);
}

static uint32_t name_of_stack(struct line_report *line_report, uint32_t stack)
{
    const struct profile *profile = line_report->profile;
    if (stack == STACK_EMPTY)
        return string_pool_add(&line_report->names, "INTERNAL", SIZE_MAX);
    if (profile->is_by_holder)
        return name_of_path(line_report, stack);
    uint32_t id = sites_innermost_line(&line_report->sites, stack);
    if (!line_report->name_of_location[id]) {
        const struct location *location = &profile->locations.items[id];
        const char *function = profile_text(profile, location->function);
        bool is_trace = location->kind == FRAME_SCRIPT &&
                        text_ends_with(profile_text(profile, location->name), LUA_TRACE_MARK);
        AUTO_FREE char *name = location->file
                                   ? must_asprintf("%s:%" PRIu32 "%s", profile_text(profile, location->file),
                                                   location->line, is_trace ? LUA_TRACE_MARK : "")
                                   : must_strdup(function);
        AUTO_FREE char *printable = text_printable(name);
        line_report->name_of_location[id] = string_pool_add(&line_report->names, printable, SIZE_MAX);
    }
    return line_report->name_of_location[id];
}

static struct line *add_to_line(struct line_table *table, uint32_t name, uint64_t events, uint64_t gained,
                                uint64_t freed)
{
    uint32_t index = id_map_intern(&table->indexes, name, (uint32_t)table->lines.count);
    if (index == table->lines.count)
        vector_push(&table->lines, (struct line){name});
    struct line *line = &table->lines.items[index];
    line->events += events;
    line->gained += gained;
    line->freed += freed;
    return line;
}

static void fill_tables(struct line_report *line_report)
{
    const struct profile *profile = line_report->profile;
    vector_for_each(stack, &profile->allocating) {
        const struct costs *costs = &stack->costs;
        uint32_t name = name_of_stack(line_report, stack->stack);
        add_to_line(&line_report->tables[ALLOCATIONS], name,
                    costs->of[COST_ALLOCATIONS] - stack->reallocations,
                    costs->of[COST_ALLOCATED] - stack->reallocated_bytes, 0);
        add_to_line(&line_report->tables[REALLOCATIONS], name, stack->reallocations, stack->reallocated_bytes,
                    0);
        add_to_line(&line_report->tables[SUMMARY], name, costs->of[COST_ALLOCATIONS], costs->of[COST_LEAKED],
                    costs->frees);
    }
    vector_for_each(release, &profile->releases) {
        // A realloc to size 0 has no stack, and counts as a free. The events of other reallocs were counted
        // above.
        bool is_realloc = release->reason == REASON_REALLOC && release->free_stack != STACK_EMPTY;
        struct line_table *table = &line_report->tables[is_realloc ? REALLOCATIONS : DEALLOCATIONS];
        uint32_t name = name_of_stack(line_report, release->free_stack),
                 overridden = name_of_stack(line_report, profile->allocating.items[release->owner].stack);
        struct line *line = add_to_line(table, name, is_realloc ? 0 : release->count, 0, release->bytes);
        if (id_map_add(&table->overrides, (uint64_t)name << 32 | overridden))
            vector_push(&line->overrides, overridden);
    }
}

static int compare_lines(const void *first, const void *second)
{
    const struct line *a = first, *b = second;
    return a->rank != b->rank ? COMPARE(b->rank, a->rank) : COMPARE(a->name, b->name);
}

static void put_section(const struct report *report, struct line_report *line_report, enum section section)
{
    static const char *const titles[SECTIONS] = {"ALLOCATIONS", "REALLOCATIONS", "DEALLOCATIONS",
                                                 "HEAP SUMMARY:"};
    struct line_table *table = &line_report->tables[section];
    vector_for_each(line, &table->lines)
        line->rank =
            section == SUMMARY ? line->gained : line->events + (line->overrides.count && !line->events);
    vector_sort(&table->lines, compare_lines);
    fprintf(report->out, "%s\n", titles[section]);
    for (size_t i = 0;
         i < table->lines.count && table->lines.items[i].rank && (!report->top || i < report->top); i++) {
        const struct line *line = &table->lines.items[i];
        fputs(string_pool_get(&line_report->names, line->name), report->out);
        if (section == SUMMARY)
            fprintf(report->out, " holds %" PRIu64 " bytes: %" PRIu64 " allocs, %" PRIu64 " frees\n",
                    line->gained, line->events, line->freed);
        else
            fprintf(report->out, ": %" PRIu64 " events\t+%" PRIu64 " bytes\t-%" PRIu64 " bytes\n",
                    line->events, line->gained, line->freed);
        fputs(line->overrides.count ? "\tOverrides:\n" : "", report->out);
        vector_for_each(name, &line->overrides)
            fprintf(report->out, "\t\t%s\n", string_pool_get(&line_report->names, *name));
    }
    fputs(section == SUMMARY ? "" : "\n", report->out);
}

void report_lines(const struct report *report)
{
    struct line_report line_report = {report->profile, sites_find(report->profile),
                                      .name_of_location =
                                          must_calloc(report->profile->locations.count, sizeof(uint32_t))};
    string_pool_init(&line_report.names);
    fill_tables(&line_report);
    for (enum section section = 0; section < SECTIONS; section++) {
        struct line_table *table = &line_report.tables[section];
        if (section == SUMMARY || (!report->leak_only && !report->profile->is_by_holder))
            put_section(report, &line_report, section);
        vector_for_each(line, &table->lines)
            vector_deinit(&line->overrides);
        vector_deinit(&table->lines);
        id_map_deinit(&table->indexes);
        id_map_deinit(&table->overrides);
    }
    free(line_report.name_of_location);
    string_pool_deinit(&line_report.names);
    sites_deinit(&line_report.sites);
}
