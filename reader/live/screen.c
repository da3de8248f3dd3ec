// Draws the live view: a heading with curves, then the sites or one site's stacks, then the keys.
#include "reader/live/terminal.h"
#include "reader/live/view.h"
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

static struct human growth_text(const struct book *book, const struct live_sums *sums)
{
    int64_t rate = book_per_second(book, sums->recent_change);
    struct human text = {"0"};
    if (rate)
        snprintf(text.text, sizeof text.text, "%c%.20s/s", rate < 0 ? '-' : '+',
                 human_bytes((uint64_t)llabs(rate)).text);
    return text;
}

static struct human rate_text(const struct book *book, const struct live_sums *sums)
{
    return human_count((uint64_t)book_per_second(book, sums->recent_allocations));
}

static const char *state_of(const struct view *view)
{
    enum { LONGEST_SILENCE_S = 10 };
    const struct feed *feed = view->feed;
    struct stat status;
    if (view->is_paused)
        return "PAUSED";
    if (feed->is_behind)
        return "reading";
    if (feed->file.state == FILE_DAMAGED)
        return "damaged";
    if (feed->facts->has_end)
        return "ended";
    bool is_silent = fstat(feed->fd, &status) == 0 && time(NULL) - status.st_mtime > LONGEST_SILENCE_S;
    return is_silent ? "not growing" : "recording";
}

static void draw_title(const struct view *view)
{
    const struct trace_facts *facts = view->feed->facts;
    struct human among = {""};
    if (view->traces.count > 1)
        snprintf(among.text, sizeof among.text, " (%u of %u)", (unsigned)view->shown + 1,
                 (unsigned)view->traces.count);
    AUTO_FREE char *state = must_asprintf("  pid %" PRIu64 "%s  %s  %s ", facts->pid, among.text,
                                          state_of(view), human_duration(facts->duration_us).text);
    struct pen pen = pen_at(0);
    pen.end = MAXIMUM(COLS - (int)strlen(state), 0);
    pen_write(&pen, INK_BAR, " %s", facts->command);
    pen_fill(&pen, INK_BAR, pen.end);
    pen.end = COLS;
    pen_write(&pen, INK_BAR, "%s", state);
}

// Up to the pen's end. The pen stands on the top row.
static void draw_chart(struct pen pen, enum ink ink, int height, const struct timeline *timeline,
                       enum curve curve)
{
    size_t count = (size_t)MAXIMUM(pen.end - pen.x, 0);
    AUTO_FREE uint64_t *values = must_calloc(count, sizeof *values);
    timeline_sample(timeline, curve, values, count);
    pen.y += height - 1;
    pen_chart(&pen, ink, height, values, count);
}

// Returns the next free row.
static int draw_totals(const struct view *view, int y)
{
    const struct feed *feed = view->feed;
    const struct book *book = feed_book(feed);
    const struct live_sums *totals = &view->survey.totals;
    const struct timeline *timeline = &book->timelines[view->source];
    int height = MINIMUM((LINES - 8) / 4, 8), split = COLS - MAXIMUM(COLS / 3, 15);
    struct pen left = {y, 1, split - 2}, right = {y, split, COLS - 1};
    pen_write(&left, INK_ACCENT, "%s ", profile_text(&feed->profile, feed->input.source_names[view->source]));
    pen_write(&left, INK_BOLD, "%s", human_bytes(totals->live_bytes).text);
    if (totals->recent_change)
        pen_write(&left, INK_PLAIN, "  %s", growth_text(book, totals).text);
    pen_write(&left, INK_PLAIN, "  %s", rate_text(book, totals).text);
    pen_write(&left, INK_DIM, COLS < 100 ? " allocs/s" : " allocations/s");
    if (left.end - left.x >= 18) {
        pen_write(&left, INK_DIM, "  highest ");
        pen_write(&left, INK_PLAIN, "%s", human_bytes(book->peak_bytes[view->source]).text);
    }
    pen_write(&right, INK_RSS, "RSS ");
    pen_write(&right, INK_BOLD, "%s", human_bytes(feed->rss).text);
    if (height <= 0)
        return y + 1;
    draw_chart((struct pen){y + 1, 1, left.end}, INK_ACCENT, height, timeline, CURVE_HEAP);
    draw_chart((struct pen){y + 1, split, right.end}, INK_RSS, height, timeline, CURVE_RSS);
    return y + 1 + height;
}

// What the figures leave out, on one line.
static void draw_notes(const struct view *view, int y)
{
    const struct feed *feed = view->feed;
    const struct trace_facts *facts = feed->facts;
    AUTO_FREE char *reason = end_reason_text(facts->end_reason, facts->end_detail);
    struct pen pen = pen_at(y);
    if (view->notice.text[0])
        pen_write(&pen, INK_WARNING, " %s. ", view->notice.text);
    if (feed->file.state == FILE_DAMAGED)
        pen_write(&pen, INK_WARNING, " The trace is damaged after byte %s. ",
                  human_count(feed->file.frame_offset).text);
    if (facts->lost_events)
        pen_write(&pen, INK_WARNING, " %s events were lost. ", human_count(facts->lost_events).text);
    if (facts->sample_interval && (view->source == SOURCE_HEAP || view->source >= TRACKABLE_SOURCES))
        pen_write(&pen, INK_WARNING, " Sampled, so the figures are estimates. ");
    if (view->wanted_source)
        pen_write(&pen, INK_WARNING, " The trace has no source '%s' so far. ", view->wanted_source);
    if (feed->since_baseline)
        pen_write(&pen, INK_WARNING, " Only what was allocated after %s. ",
                  human_duration(feed->since_baseline->start_us).text);
    if (view->filter[0])
        pen_write(&pen, INK_WARNING, " Only stacks with '%s'. ", view->filter);
    if (facts->has_end)
        pen_write(&pen, end_reason_is_failure(facts->end_reason) ? INK_WARNING : INK_DIM,
                  " Recording ended because %s. ", reason);
    vector_for_each(note, &facts->notes)
        pen_write(&pen, INK_DIM, " Note: %s. ", profile_text(&feed->profile, *note));
}

// The name gives way to the line, up to a third of the room.
static void draw_location(struct pen *pen, const struct profile *profile, uint32_t id, enum ink ink)
{
    const struct location *location = &profile->locations.items[id];
    const char *path =
        path_file_name(profile_text(profile, location->file ? location->file : location->module));
    AUTO_FREE char *name = style_function_name(profile_text(profile, location->name));
    AUTO_FREE char *place = location->line ? must_asprintf("  %s:%" PRIu32, path, location->line)
                                           : must_asprintf("  %s", text_starts_with(name, path) ? "" : path);
    int end = pen->end;
    pen->end -= location->line ? (int)MINIMUM(strlen(place), (size_t)MAXIMUM(end - pen->x, 0) / 3) : 0;
    pen_write(pen, location->kind == FRAME_SCRIPT ? INK_SCRIPT : ink, "%s", name);
    pen->end = end;
    pen_write(pen, INK_DIM, "%s", place);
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
            pen_write(&pen, INK_BAR, "  %-*s", columns[column].width - 2, title);
        else
            pen_write(&pen, INK_BAR, "%*s%s%s", columns[column].width - (int)strlen(title) - 1, "",
                      is_sorted ? terminal_symbol("▼", "*") : " ", title);
    }
    pen_write(&pen, INK_BAR, "  SITE");
    pen_fill(&pen, INK_BAR, COLS);
}

static void draw_site_curve(struct pen *pen, enum ink ink, const struct book *book,
                            const struct survey_row *row)
{
    struct samples samples = survey_samples(book, row);
    struct timeline timeline = {0};
    for (size_t i = 0; i < samples.count; i++)
        timeline_add(&timeline, (struct moment){samples.times_us[i], {samples.bytes[i]}});
    int end = pen->x + columns[CURVE].width;
    pen_fill(pen, ink, end);
    draw_chart((struct pen){pen->y, end - columns[CURVE].width + 2, MINIMUM(end, pen->end)}, ink, 1,
               &timeline, CURVE_HEAP);
    vector_deinit(&timeline.moments);
}

static void draw_site(const struct view *view, struct pen pen, const struct survey_row *row)
{
    const struct book *book = feed_book(view->feed);
    const struct live_sums *sums = &row->sums;
    enum trend_kind trend = survey_trend(book, row).kind;
    bool is_growing = trend == TREND_GROWING;
    const struct human figures[CURVE] = {growth_text(book, sums), human_bytes(sums->live_bytes),
                                         human_count(sums->live_blocks), human_count(sums->allocations),
                                         rate_text(book, sums)};
    for (enum column column = 0; column < CURVE; column++) {
        enum ink ink = figures[column].text[0] == '0'              ? INK_DIM
                       : column == GROWTH && is_growing            ? INK_GROWING
                       : columns[column].order == (int)view->order ? INK_BOLD
                                                                   : INK_PLAIN;
        if (is_shown(view, column))
            pen_write(&pen, ink, " %*s", columns[column].width - 1, figures[column].text);
    }
    if (is_shown(view, CURVE))
        draw_site_curve(&pen,
                        is_growing            ? INK_GROWING
                        : sums->recent_change ? INK_ACCENT
                                              : INK_DIM,
                        book, row);
    if (is_shown(view, TREND))
        pen_write(&pen, is_growing ? INK_GROWING : INK_DIM, "  %-8s",
                  book->sample_count < TREND_FEWEST_SAMPLES ? "" : trend_names[trend]);
    pen_write(&pen, INK_PLAIN, "  ");
    draw_location(&pen, &view->feed->profile, row->id, INK_PLAIN);
    pen_fill(&pen, INK_PLAIN, COLS);
}

static void draw_sites(struct view *view, int top)
{
    const survey_rows *rows = &view->survey.rows;
    int selected = view_selected_row(view), count = (int)rows->count;
    view->page_size = MAXIMUM(LINES - 1 - top, 1);
    view->first_row = MINIMUM(MINIMUM(view->first_row, selected), MAXIMUM(count - view->page_size, 0));
    view->first_row = MAXIMUM(view->first_row, selected - view->page_size + 1);
    for (int i = view->first_row; i < MINIMUM(count, view->first_row + view->page_size); i++) {
        struct pen pen = pen_at(top + i - view->first_row);
        pen.is_selected = i == selected;
        draw_site(view, pen, &rows->items[i]);
    }
    struct pen pen = pen_at(top);
    if (!count)
        pen_write(&pen, INK_DIM,
                  view->filter[0] ? " No stack matches." : " Nothing has been allocated so far.");
}

// A pen for the next line of a scrolled list. It writes nothing where that is out of sight.
static struct pen next_line(const struct view *view, int top, int *line)
{
    int y = (*line)++ - view->first_line;
    return pen_at(y >= 0 && y < view->page_size ? top + y : -1);
}

static void draw_stack(const struct view *view, const struct survey_row *stack, int top, int *line)
{
    const struct feed *feed = view->feed;
    const struct profile *profile = &feed->profile;
    const struct call_node *nodes = view->survey.tree.nodes.items;
    uint32_t site = view->survey.site_of_owner.items[stack->member],
             group = feed->owners.items[stack->member].group;
    (*line)++;
    struct pen pen = next_line(view, top, line);
    pen_write(&pen, INK_ACCENT, " %s in %s block%s", human_bytes(stack->sums.live_bytes).text,
              human_count(stack->sums.live_blocks).text, plural(stack->sums.live_blocks));
    pen_write(&pen, INK_DIM, ", growth %s, %s allocation%s", growth_text(feed_book(feed), &stack->sums).text,
              human_count(stack->sums.allocations).text, plural(stack->sums.allocations));
    if (group) {
        pen_write(&pen, INK_DIM, ", in ");
        draw_location(&pen, profile, *profile_frame_locations(profile, &profile->frames.items[group]),
                      INK_PLAIN);
    }
    bool has_passed_site = false;
    for (uint32_t node = stack->id; node != CALL_ROOT;) {
        uint32_t location = nodes[node].location, repeats = 0;
        bool is_site = !has_passed_site && location == site;
        for (; node != CALL_ROOT && nodes[node].location == location; node = nodes[node].parent)
            repeats++;
        pen = next_line(view, top, line);
        pen_write(&pen, INK_DIM, "%7s ", is_site ? "at" : has_passed_site ? "from" : "via");
        if (pen.end)
            draw_location(&pen, profile, location, is_site ? INK_BOLD : INK_PLAIN);
        if (repeats > 1)
            pen_write(&pen, INK_DIM, "  (%" PRIu32 " times)", repeats);
        has_passed_site |= is_site;
    }
}

// Returns the number of lines.
static int draw_stacks(const struct view *view, int top)
{
    enum { MOST_STACKS = 50 };
    const survey_rows *stacks = &view->survey.stacks;
    int line = 0;
    for (size_t i = 0; i < MINIMUM(stacks->count, MOST_STACKS); i++)
        draw_stack(view, &stacks->items[i], top, &line);
    if (stacks->count > MOST_STACKS) {
        line++;
        struct pen pen = next_line(view, top, &line);
        pen_write(&pen, INK_DIM, " and %s more", human_count(stacks->count - MOST_STACKS).text);
    }
    return line;
}

static void draw_opened_site(struct view *view, const struct survey_row *row, int top)
{
    draw_site(view, pen_at(top), row);
    view->page_size = 0; // only count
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
        pen_write(&pen, INK_ACCENT, "  %-*s", *lines[i][0] ? 10 : 0, lines[i][0]);
        pen_write(&pen, INK_PLAIN, "%s", lines[i][1]);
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
        {"b", "baseline", !view->feed->since_baseline},
        {"B", "no baseline", view->feed->since_baseline},
        {"p", view->is_paused ? "resume" : "pause", true},
        {"Tab", "process", view->traces.count > 1},
        {"s", "source", view->feed->profile.sources.count > 1},
    };
    struct pen pen = pen_at(LINES - 1);
    pen_fill(&pen, INK_PLAIN, COLS);
    pen.x = 0;
    if (view->shows_help) {
        pen_write(&pen, INK_DIM, " Any key goes back.");
    } else if (view->is_typing) {
        pen_write(&pen, INK_ACCENT, " Function, file or module: ");
        pen_write(&pen, INK_BOLD, "%s_", view->filter);
    }
    for (size_t i = 0; i < LENGTH(keys) && !view->shows_help && !view->is_typing; i++) {
        if (!keys[i].applies || pen.x + 2 + (int)(strlen(keys[i].key) + strlen(keys[i].meaning)) > COLS)
            continue;
        pen_write(&pen, INK_ACCENT, " %s", keys[i].key);
        pen_write(&pen, INK_DIM, " %s ", keys[i].meaning);
    }
}

void view_draw(struct view *view)
{
    const struct survey_row *opened = survey_find(&view->survey, view->opened);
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
