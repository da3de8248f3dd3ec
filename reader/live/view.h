// The live view's state. keys.c changes it, screen.c draws it, and follow.c refreshes it.
#pragma once

#include "reader/live/site_table.h"

struct followed_trace {
    const char *name;
    struct tail *tail; // NULL until it is first shown
};

struct view {
    VECTOR(struct followed_trace) traces;
    size_t shown; // an index into `traces`
    struct tail *tail; // that trace's tail
    struct site_table table;

    const char *wanted_source; // the name from --source until the trace has that source; else NULL
    uint32_t source;
    enum order order;
    char filter[80];
    bool is_typing, is_paused, shows_help, is_hosted, keeps_interpreter_frames;
    struct error notice; // shown until the next key

    uint32_t selected, opened; // an allocating stack of the site, or ID_NONE
    int first_row, first_line; // how far the list of sites and that of stacks are scrolled
    int page_size; // of the list that was drawn last
};

// Opens the trace if necessary. On failure, the view does not change.
bool view_show_trace(struct view *view, size_t index, struct error *error);

// Goes over to the coarser trace that a watch has put in the place of the shown one, if there is any.
void view_follow_replacement(struct view *view);

void view_show_source(struct view *view, uint32_t source);
void view_go_to_top(struct view *view);

// Rebuilds the table from the trace's sums. Call it before drawing whenever the trace or the source has
// changed.
void view_update_rows(struct view *view);

// Returns the selected row, or else 0.
static inline int view_selected_row(const struct view *view)
{
    const struct aggregate *row = site_table_find(&view->table, view->selected);
    return row ? (int)(row - view->table.rows.list.items) : 0;
}
