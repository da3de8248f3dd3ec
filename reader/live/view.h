// The live view's state. keys.c changes it, screen.c draws it, and follow.c keeps it fed.
#pragma once

#include "reader/live/survey.h"

struct followed_trace {
    char *name;
    struct feed *feed; // NULL until it is first shown
};

struct view {
    VECTOR(struct followed_trace) traces;
    size_t shown; // which of them
    struct feed *feed; // its feed
    struct survey survey;

    const char *wanted_source; // until the trace has it; may be NULL
    uint32_t source;
    enum order order;
    char filter[80];
    bool is_typing, is_paused, shows_help, is_hosted, keeps_interpreter_frames;
    struct error notice; // shown until the next key

    uint32_t selected, opened; // an owner of the site, or ID_NONE
    int first_row, first_line; // how far the list of sites and that of stacks are scrolled
    int page_size; // of the list that was drawn last
};

enum key_outcome { KEY_NEEDS_DRAWING, KEY_NEEDS_SURVEY, KEY_NEEDS_NEWS, KEY_QUITS };

enum key_outcome view_take_key(struct view *view, int key);
void view_draw(struct view *view);

// Opens it if need be. On failure, the view stays as it is.
bool view_show_trace(struct view *view, size_t index, struct error *error);

// The row that is selected, or else 0.
static inline int view_selected_row(const struct view *view)
{
    const struct survey_row *row = survey_find(&view->survey, view->selected);
    return row ? (int)(row - view->survey.rows.items) : 0;
}
