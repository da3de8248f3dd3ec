#include "reader/live/keys.h"

#include "reader/live/terminal.h"

#include <curses.h>
#include <string.h>

enum { CONTROL_L = 12, CONTROL_U = 21, DELETE_KEY = 127, FAR = 1 << 29 };

// A trace that cannot be read is skipped, with a notice.
static void show_next_trace(struct view *view, size_t stride)
{
    size_t index = view->shown;
    do
        index = (index + stride) % view->traces.count;
    while (!view_show_trace(view, index, &view->notice));
}

static void show_next_source(struct view *view)
{
    uint32_t source = view->source;
    for (int tried = 0; tried < MAX_SOURCES; tried++) {
        source = (source + 1) % MAX_SOURCES;
        if (view->tail->input.source_names[source])
            break;
    }
    view->wanted_source = NULL;
    view_show_source(view, source);
}

static bool is_enter(int key)
{
    return key == '\n' || key == '\r' || key == KEY_ENTER;
}

static bool is_backspace(int key)
{
    return key == KEY_BACKSPACE || key == DELETE_KEY || key == '\b';
}

static void type_in_filter(struct view *view, int key)
{
    size_t length = strlen(view->filter);
    if (is_backspace(key)) {
        while (length && (view->filter[--length] & 0xc0) == 0x80)
            continue;
    } else if (key == ESCAPE_KEY || key == CONTROL_U) {
        length = 0;
    } else if (key >= ' ' && key <= UINT8_MAX && length + 1 < sizeof view->filter) {
        view->filter[length++] = (char)key;
    }
    view->filter[length] = '\0';
    view->is_typing = key != ESCAPE_KEY && !is_enter(key);
    view_go_to_top(view);
}

// Returns 0 for a key that does not move the selection.
static int distance_of(const struct view *view, int key)
{
    const struct {
        int key, distance;
    } moves[] = {{KEY_UP, -1},
                 {'k', -1},
                 {KEY_DOWN, 1},
                 {'j', 1},
                 {KEY_PPAGE, -view->page_size},
                 {KEY_NPAGE, view->page_size},
                 {KEY_HOME, -FAR},
                 {KEY_END, FAR}};
    for (size_t i = 0; i < LENGTH(moves); i++) {
        if (moves[i].key == key)
            return moves[i].distance;
    }
    return 0;
}

static void move_by(struct view *view, int distance)
{
    const struct aggregates *rows = &view->table.rows;
    int row = MINIMUM(view_selected_row(view) + distance, (int)rows->list.count - 1);
    if (view->opened != ID_NONE)
        view->first_line += distance;
    else // on the first row, the selection follows whichever site leads
        view->selected = row > 0 ? rows->list.items[row].member : ID_NONE;
}

static enum key_outcome take_command(struct view *view, int key)
{
    static const char order_keys[] = {
        [BY_GROWTH] = 'g', [BY_LIVE_BYTES] = 'l', [BY_ALLOCATIONS] = 'a', [BY_ALLOCATION_RATE] = 'r', '\0'};
    switch (key) {
    case 'g':
    case 'l':
    case 'a':
    case 'r':
        view->order = (enum order)(strchr(order_keys, key) - order_keys);
        view->selected = ID_NONE;
        view->first_line = 0;
        return KEY_NEEDS_ROWS;
    case '/':
        view->is_typing = true;
        return KEY_NEEDS_DRAWING;
    case 'p':
    case ' ':
        view->is_paused = !view->is_paused;
        return KEY_NEEDS_READING;
    case 'b':
        // The baseline is the trace's present end, even if the view was paused or is still reading.
        tail_advance(view->tail, UINT32_MAX);
        tail_set_baseline(view->tail);
        view->is_paused = false;
        view_go_to_top(view);
        return KEY_NEEDS_ROWS;
    case 'B':
        tail_clear_baseline(view->tail);
        return KEY_NEEDS_ROWS;
    case 's':
        show_next_source(view);
        return KEY_NEEDS_ROWS;
    case '\t':
    case KEY_BTAB:
        show_next_trace(view, key == '\t' ? 1 : view->traces.count - 1);
        view->is_paused = false;
        return KEY_NEEDS_READING;
    case '?':
    case 'h':
        view->shows_help = true;
        return KEY_NEEDS_DRAWING;
    case CONTROL_L:
        terminal_forget_screen();
        return KEY_NEEDS_DRAWING;
    default:
        return key == 'q' ? KEY_QUITS : KEY_NEEDS_DRAWING;
    }
}

enum key_outcome view_take_key(struct view *view, int key)
{
    bool is_open = view->opened != ID_NONE;
    if (key == KEY_RESIZE)
        return KEY_NEEDS_DRAWING;
    view->notice.text[0] = '\0';
    if (view->shows_help) {
        view->shows_help = false;
        return KEY_NEEDS_DRAWING;
    }
    // In a filter, j and k are letters.
    if (distance_of(view, key) && !(view->is_typing && key < KEY_MIN)) {
        move_by(view, distance_of(view, key));
        view->is_typing = false;
        return KEY_NEEDS_DRAWING;
    }
    if (view->is_typing || (key == ESCAPE_KEY && !is_open)) {
        type_in_filter(view, key);
    } else if (is_open && (key == ESCAPE_KEY || key == KEY_LEFT || is_enter(key) || is_backspace(key))) {
        view->opened = ID_NONE;
    } else if (!is_open && (is_enter(key) || key == KEY_RIGHT) && view->table.rows.list.count) {
        view->opened = view->table.rows.list.items[view_selected_row(view)].member;
        view->first_line = 0;
    } else {
        return take_command(view, key);
    }
    return KEY_NEEDS_ROWS;
}
