#include "reader/live/screen.h"

#include "reader/live/terminal.h"
#include "reader/report/report.h"
#include "reader/report/style.h"
#include "share/protocol/control.h"
#include "share/util/text.h"

#include <curses.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

enum column { GROWTH, LIVE, BLOCKS, ALLOCATIONS, RATE, CURVE, TREND, COLUMN_COUNT };

static const struct {
    const char *title;
    int width, narrowest_window;
    int order; // -1 if it has none
} columns[COLUMN_COUNT] = {
    [GROWTH] = {"GROWTH", 13, 50, BY_GROWTH},
    [LIVE] = {"LIVE", 10, 0, BY_LIVE_BYTES},
    [BLOCKS] = {"BLOCKS", 11, 130, -1},
    [ALLOCATIONS] = {"ALLOCS", 12, 76, BY_ALLOCATIONS},
    [RATE] = {"ALLOCS/S", 11, 110, BY_ALLOCATION_RATE},
    [CURVE] = {"CURVE", 14, 66, -1},
    [TREND] = {"TREND", 10, 96, -1},
};

static const struct running_sum *shown_sum(const struct view *view)
{
    return tail_sum(view->tail, view->source);
}

static struct human growth_text(const struct view *view, const struct aggregate *row)
{
    int64_t rate = running_sum_per_second(shown_sum(view), row_recent(row, COST_LEAKED));
    struct human text = {"0"};
    if (rate)
        snprintf(text.text, sizeof text.text, "%c%.20s/s", rate < 0 ? '-' : '+',
                 human_bytes((uint64_t)llabs(rate)).text);
    return text;
}

static struct human rate_text(const struct view *view, const struct aggregate *row)
{
    return human_count((uint64_t)running_sum_per_second(shown_sum(view), row_recent(row, COST_ALLOCATIONS)));
}

static const char *state_of(const struct view *view)
{
    enum { LONGEST_SILENCE_S = 10 };
    const struct tail *tail = view->tail;
    struct stat status;
    if (view->is_paused)
        return "PAUSED";
    if (tail->is_behind)
        return "reading";
    if (tail->file.state == FILE_DAMAGED)
        return "damaged";
    if (tail->facts->has_end)
        return "ended";
    bool is_silent = fstat(tail->fd, &status) == 0 && time(NULL) - status.st_mtime > LONGEST_SILENCE_S;
    return is_silent ? "not growing" : "recording";
}

static void draw_title(const struct view *view)
{
    const struct trace_facts *facts = view->tail->facts;
    struct human among = {""};
    if (view->traces.count > 1)
        snprintf(among.text, sizeof among.text, " (%u of %u)", (unsigned)view->shown + 1,
                 (unsigned)view->traces.count);
    AUTO_FREE char *state = must_asprintf("  pid %" PRIu64 "%s  %s  %s ", facts->pid, among.text,
                                          state_of(view), human_duration(facts->duration_us).text);
    struct pen pen = pen_at(0);
    pen.end = MAXIMUM(COLS - (int)strlen(state), 0);
    pen_write(&pen, ATTR_BAR, " %s", facts->command);
    pen_fill(&pen, ATTR_BAR, pen.end);
    pen.end = COLS;
    pen_write(&pen, ATTR_BAR, "%s", state);
}

// Returns the next free row.
static int draw_totals(const struct view *view, int y)
{
    const struct tail *tail = view->tail;
    const struct running_sum *running = shown_sum(view);
    const struct aggregate *totals = &view->table.totals;
    const struct timeline *timeline = &running->profile.timeline;
    int height = MINIMUM((LINES - 8) / 4, 8), split = COLS - MAXIMUM(COLS / 3, 15);
    struct pen left = {y, 1, split - 2}, right = {y, split, COLS - 1};
    pen_write(&left, ATTR_ACCENT, "%s ",
              profile_text(&tail->definitions, tail->input.source_names[view->source]));
    pen_write(&left, ATTR_BOLD, "%s", human_bytes(totals->costs.of[COST_LEAKED]).text);
    if (row_recent(totals, COST_LEAKED))
        pen_write(&left, ATTR_PLAIN, "  %s", growth_text(view, totals).text);
    pen_write(&left, ATTR_PLAIN, "  %s", rate_text(view, totals).text);
    pen_write(&left, ATTR_DIM, COLS < 100 ? " allocs/s" : " allocations/s");
    if (left.end - left.x >= 18) {
        pen_write(&left, ATTR_DIM, "  highest ");
        pen_write(&left, ATTR_PLAIN, "%s", human_bytes(running->sum.accumulator.peak_bytes).text);
    }
    pen_write(&right, ATTR_RSS, "RSS ");
    pen_write(&right, ATTR_BOLD, "%s", human_bytes(running->sum.series.rss).text);
    if (height <= 0)
        return y + 1;
    pen_chart((struct pen){y + 1, 1, left.end}, ATTR_ACCENT, height, timeline, CURVE_HEAP);
    pen_chart((struct pen){y + 1, split, right.end}, ATTR_RSS, height, timeline, CURVE_RSS);
    return y + 1 + height;
}

// Draws one line of warnings about the figures.
static void draw_notes(const struct view *view, int y)
{
    const struct tail *tail = view->tail;
    const struct trace_facts *facts = tail->facts;
    AUTO_FREE char *reason = end_reason_text(facts->end_reason, facts->end_detail);
    struct pen pen = pen_at(y);
    if (view->notice.text[0])
        pen_write(&pen, ATTR_WARNING, " %s. ", view->notice.text);
    if (tail->file.state == FILE_DAMAGED)
        pen_write(&pen, ATTR_WARNING, " The trace is damaged after byte %s. ",
                  human_count(tail->file.frame_offset).text);
    if (facts->lost_events)
        pen_write(&pen, ATTR_WARNING, " %s events were lost. ", human_count(facts->lost_events).text);
    if (facts->sample_interval && (view->source == SOURCE_HEAP || view->source >= TRACKABLE_SOURCES))
        pen_write(&pen, ATTR_WARNING, " Sampled, so the figures are estimates. ");
    if (view->wanted_source && !text_equal(view->wanted_source, SOURCE_ALL_NAME))
        pen_write(&pen, ATTR_WARNING, " The trace has no source '%s' so far. ", view->wanted_source);
    if (tail->baseline_us)
        pen_write(&pen, ATTR_WARNING, " Only what was allocated after %s. ",
                  human_duration(tail->baseline_us).text);
    if (view->filter[0])
        pen_write(&pen, ATTR_WARNING, " Only stacks with '%s'. ", view->filter);
    if (facts->has_end)
        pen_write(&pen, end_reason_is_failure(facts->end_reason) ? ATTR_WARNING : ATTR_DIM,
                  " Recording ended because %s. ", reason);
    vector_for_each(note, &facts->notes)
        pen_write(&pen, ATTR_DIM, " Note: %s. ", profile_text(&tail->definitions, *note));
}

// A long name is cut to leave up to a third of the room for the file and line.
static void draw_location(struct pen *pen, const struct profile *profile, uint32_t id, enum attr attr)
{
    const struct location *location = &profile->locations.items[id];
    const char *path =
        path_file_name(profile_text(profile, location->file ? location->file : location->module));
    AUTO_FREE char *name = style_function_name(profile_text(profile, location->name));
    AUTO_FREE char *place = location->line ? must_asprintf("  %s:%" PRIu32, path, location->line)
                                           : must_asprintf("  %s", text_starts_with(name, path) ? "" : path);
    int end = pen->end;
    pen->end -= location->line ? (int)MINIMUM(strlen(place), (size_t)MAXIMUM(end - pen->x, 0) / 3) : 0;
    pen_write(pen, location->kind == FRAME_SCRIPT ? ATTR_SCRIPT : attr, "%s", name);
    pen->end = end;
    pen_write(pen, ATTR_DIM, "%s", place);
}

static bool is_shown(const struct view *view, enum column column)
{
    return COLS >= columns[column].narrowest_window || columns[column].order == (int)view->order;
}

static void draw_column_titles(const struct view *view, int y)
{
    struct pen pen = pen_at(y);
    for (enum column column = 0; column < COLUMN_COUNT; column++) {
        const char *title = columns[column].title;
        bool is_sorted = columns[column].order == (int)view->order;
        if (!is_shown(view, column))
            continue;
        if (column >= CURVE)
            pen_write(&pen, ATTR_BAR, "  %-*s", columns[column].width - 2, title);
        else
            pen_write(&pen, ATTR_BAR, "%*s%s%s", columns[column].width - (int)strlen(title) - 1, "",
                      is_sorted ? terminal_symbol("▼", "*") : " ", title);
    }
    pen_write(&pen, ATTR_BAR, "  SITE");
    pen_fill(&pen, ATTR_BAR, COLS);
}

static void draw_site_curve(struct pen *pen, enum attr attr, const struct samples *samples)
{
    struct timeline timeline = {0};
    samples_add_to_timeline(samples, &timeline);
    int start = pen->x, end = start + columns[CURVE].width;
    pen_fill(pen, attr, end);
    pen_chart((struct pen){pen->y, start + 2, MINIMUM(end, pen->end)}, attr, 1, &timeline, CURVE_HEAP);
    vector_deinit(&timeline.moments);
}

static void draw_site(const struct view *view, struct pen pen, const struct aggregate *row)
{
    const struct costs *costs = &row->costs;
    struct samples samples = samples_of(&shown_sum(view)->profile, row->changes);
    enum trend_kind trend = trend_kind_of(&row->trend, &samples, costs);
    bool is_growing = trend == TREND_GROWING;
    const struct human figures[CURVE] = {growth_text(view, row), human_bytes(costs->of[COST_LEAKED]),
                                         human_count(costs->leaked_blocks),
                                         human_count(costs->of[COST_ALLOCATIONS]), rate_text(view, row)};
    for (enum column column = 0; column < CURVE; column++) {
        enum attr attr = figures[column].text[0] == '0'              ? ATTR_DIM
                         : column == GROWTH && is_growing            ? ATTR_GROWING
                         : columns[column].order == (int)view->order ? ATTR_BOLD
                                                                     : ATTR_PLAIN;
        if (is_shown(view, column))
            pen_write(&pen, attr, " %*s", columns[column].width - 1, figures[column].text);
    }
    if (is_shown(view, CURVE))
        draw_site_curve(&pen,
                        is_growing                     ? ATTR_GROWING
                        : row_recent(row, COST_LEAKED) ? ATTR_ACCENT
                                                       : ATTR_DIM,
                        &samples);
    if (is_shown(view, TREND))
        pen_write(&pen, is_growing ? ATTR_GROWING : ATTR_DIM, "  %-8s",
                  samples.count < TREND_FEWEST_SAMPLES                     ? ""
                  : row->trend.record_for_us && !row->trend.replaces_older ? "too soon"
                                                                           : trend_names[trend]);
    pen_write(&pen, ATTR_PLAIN, "  ");
    draw_location(&pen, &view->tail->definitions, row->id, ATTR_PLAIN);
    pen_fill(&pen, ATTR_PLAIN, COLS);
}

static void draw_sites(struct view *view, int top)
{
    const struct aggregates *rows = &view->table.rows;
    int selected = view_selected_row(view), count = (int)rows->list.count;
    view->page_size = MAXIMUM(LINES - 1 - top, 1);
    view->first_row = MINIMUM(MINIMUM(view->first_row, selected), MAXIMUM(count - view->page_size, 0));
    view->first_row = MAXIMUM(view->first_row, selected - view->page_size + 1);
    for (int i = view->first_row; i < MINIMUM(count, view->first_row + view->page_size); i++) {
        struct pen pen = pen_at(top + i - view->first_row);
        pen.is_selected = i == selected;
        draw_site(view, pen, &rows->list.items[i]);
    }
    struct pen pen = pen_at(top);
    if (!count)
        pen_write(&pen, ATTR_DIM,
                  view->filter[0] ? " No stack matches." : " Nothing has been allocated so far.");
}

// Returns a pen for the next line of a scrolled list. The pen writes nothing if that line is out of sight.
static struct pen next_line(const struct view *view, int top, int *line)
{
    int y = (*line)++ - view->first_line;
    return pen_at(y >= 0 && y < view->page_size ? top + y : -1);
}

static void draw_stack(const struct view *view, const struct aggregate *stack, int top, int *line)
{
    const struct tail *tail = view->tail;
    const struct profile *profile = &tail->definitions;
    const struct call_node *nodes = view->table.tree.nodes.items;
    uint32_t site = view->table.site_of_owner.items[stack->member],
             group = shown_sum(view)->profile.allocating.items[stack->member].group;
    (*line)++;
    struct pen pen = next_line(view, top, line);
    pen_write(&pen, ATTR_ACCENT, " %s in %s", human_bytes(stack->costs.of[COST_LEAKED]).text,
              counted(stack->costs.leaked_blocks, "block").text);
    pen_write(&pen, ATTR_DIM, ", growth %s, %s", growth_text(view, stack).text,
              counted(stack->costs.of[COST_ALLOCATIONS], "allocation").text);
    if (group) {
        pen_write(&pen, ATTR_DIM, ", in ");
        draw_location(&pen, profile, *profile_frame_locations(profile, &profile->frames.items[group]),
                      ATTR_PLAIN);
    }
    bool has_passed_site = false;
    for (uint32_t node = stack->id; node != CALL_ROOT;) {
        uint32_t location = nodes[node].location, repeats = 0;
        bool is_site = !has_passed_site && location == site;
        for (; node != CALL_ROOT && nodes[node].location == location; node = nodes[node].parent)
            repeats++;
        pen = next_line(view, top, line);
        pen_write(&pen, ATTR_DIM, "%7s ", is_site ? "at" : has_passed_site ? "from" : "via");
        if (pen.end)
            draw_location(&pen, profile, location, is_site ? ATTR_BOLD : ATTR_PLAIN);
        if (repeats > 1)
            pen_write(&pen, ATTR_DIM, "  (%" PRIu32 " times)", repeats);
        has_passed_site |= is_site;
    }
}

// Returns the number of lines.
static int draw_stacks(const struct view *view, int top)
{
    enum { MOST_STACKS = 50 };
    const struct aggregates *stacks = &view->table.stacks;
    int line = 0;
    for (size_t i = 0; i < MINIMUM(stacks->list.count, MOST_STACKS); i++)
        draw_stack(view, &stacks->list.items[i], top, &line);
    if (stacks->list.count > MOST_STACKS) {
        line++;
        struct pen pen = next_line(view, top, &line);
        pen_write(&pen, ATTR_DIM, " and %s more", human_count(stacks->list.count - MOST_STACKS).text);
    }
    return line;
}

static void draw_opened_site(struct view *view, const struct aggregate *row, int top)
{
    draw_site(view, pen_at(top), row);
    view->page_size = 0; // the first call only counts the lines
    int line_count = draw_stacks(view, top + 1);
    view->page_size = MAXIMUM(LINES - 2 - top, 1);
    view->first_line = MAXIMUM(MINIMUM(view->first_line, line_count - view->page_size), 0);
    draw_stacks(view, top + 1);
}

static void draw_help(const struct view *view)
{
    const char *const lines[][2] = {
        {"g l a r", "sort by growth, live bytes, allocations, or allocations a second"},
        {"Up Down", "choose a site; also j, k, PageUp, PageDown, Home and End"},
        {"Enter", "open the site's stacks; Esc goes back"},
        {"/", "only stacks with a function, file or module; Esc clears"},
        {"b", "baseline: only what is allocated from now on; B clears"},
        {"p", "pause the view, while recording goes on"},
        {"s", "the next source"},
        {"Tab", "the next process"},
        {"q", view->is_hosted ? "end the recording" : "quit"},
        {"", ""},
        {"", "Growth and rates are those of the last 5 seconds."},
        {"", "The trend and the curves cover the whole time, or that since the baseline."},
    };
    for (size_t i = 0; i < LENGTH(lines); i++) {
        struct pen pen = pen_at(2 + (int)i);
        pen_write(&pen, ATTR_ACCENT, "  %-*s", *lines[i][0] ? 10 : 0, lines[i][0]);
        pen_write(&pen, ATTR_PLAIN, "%s", lines[i][1]);
    }
}

static void draw_keys(const struct view *view)
{
    bool is_open = view->opened != ID_NONE;
    const struct {
        const char *key, *meaning;
        bool applies;
    } keys[] = {
        {"q", view->is_hosted ? "stop" : "quit", true},
        {"?", "help", true},
        {is_open ? "Esc" : "Enter", is_open ? "back" : "stacks", true},
        {"g l a r", "sort", true},
        {"/", "filter", true},
        {"b", "baseline", !view->tail->baseline_us},
        {"B", "no baseline", view->tail->baseline_us},
        {"p", view->is_paused ? "resume" : "pause", true},
        {"Tab", "process", view->traces.count > 1},
        {"s", "source", view->tail->definitions.sources.count > 1},
    };
    struct pen pen = pen_at(LINES - 1);
    pen_fill(&pen, ATTR_PLAIN, COLS);
    pen.x = 0;
    if (view->shows_help) {
        pen_write(&pen, ATTR_DIM, " Any key goes back.");
    } else if (view->is_typing) {
        pen_write(&pen, ATTR_ACCENT, " Function, file or module: ");
        pen_write(&pen, ATTR_BOLD, "%s_", view->filter);
    }
    for (size_t i = 0; i < LENGTH(keys) && !view->shows_help && !view->is_typing; i++) {
        if (!keys[i].applies || pen.x + 2 + (int)(strlen(keys[i].key) + strlen(keys[i].meaning)) > COLS)
            continue;
        pen_write(&pen, ATTR_ACCENT, " %s", keys[i].key);
        pen_write(&pen, ATTR_DIM, " %s ", keys[i].meaning);
    }
}

void view_draw(struct view *view)
{
    const struct aggregate *opened = site_table_find(&view->table, view->opened);
    erase();
    draw_title(view);
    if (view->shows_help) {
        draw_help(view);
    } else {
        int y = draw_totals(view, 1);
        draw_notes(view, y);
        draw_column_titles(view, y + 1);
        if (opened)
            draw_opened_site(view, opened, y + 2);
        else
            draw_sites(view, y + 2);
    }
    draw_keys(view);
    refresh();
}
