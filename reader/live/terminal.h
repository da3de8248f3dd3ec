// Opens the terminal with ncurses, draws on it, and restores it however the process ends.
#pragma once

#include "reader/analysis/timeline.h"
#include "share/util/error.h"

enum attr {
    ATTR_PLAIN,
    ATTR_BOLD,
    ATTR_DIM,
    ATTR_ACCENT,
    ATTR_RSS,
    ATTR_GROWING,
    ATTR_WARNING,
    ATTR_SCRIPT,
    ATTR_BAR,
    ATTR_KINDS
};

// terminal_wait returns these besides ncurses' keys.
enum { NO_KEY = -1, ASKED_TO_END = -2, ESCAPE_KEY = 27 };

// A pen writes one line from left to right, and drops what does not fit.
struct pen {
    int y, x, end;
    bool is_selected;
};

bool terminal_open(bool handles_interrupt, struct error *error);
void terminal_close(void);

// Returns a key, or NO_KEY after the timeout or once `fd` is readable. `fd` may be -1.
int terminal_wait(int fd, uint64_t timeout_us);

// Makes the next refresh draw everything, because another process may have written to the terminal.
void terminal_forget_screen(void);

// Returns `symbol` in a UTF-8 locale, and otherwise `plain`.
const char *terminal_symbol(const char *symbol, const char *plain);

struct pen pen_at(int y);
// Control characters are spelled out.
void pen_write(struct pen *pen, enum attr attr, const char *format, ...) PRINTF_LIKE(3, 4);
// Writes spaces up to column `x`.
void pen_fill(struct pen *pen, enum attr attr, int x);

// Draws a curve up to the pen's end, scaled to its highest value. The pen must be on the top row.
void pen_chart(struct pen pen, enum attr attr, int height, const struct timeline *timeline, enum curve curve);
