// The terminal under ncurses: taking it, giving it back however the process ends, and drawing on it.
#pragma once

#include "share/util/error.h"

#include <stddef.h>
#include <stdint.h>

enum ink {
    INK_PLAIN,
    INK_BOLD,
    INK_DIM,
    INK_ACCENT,
    INK_RSS,
    INK_GROWING,
    INK_WARNING,
    INK_SCRIPT,
    INK_BAR,
    INK_KINDS
};

// What terminal_wait gives besides ncurses' keys.
enum { NO_KEY = -1, ASKED_TO_END = -2, ESCAPE_KEY = 27 };

// Writes a line from left to right, and drops what does not fit.
struct pen {
    int y, x, end;
    bool is_selected;
};

bool terminal_open(bool heeds_interrupt, struct error *error);
void terminal_close(void);

// A key, or NO_KEY after the time or once `fd` can be read. `fd` may be -1.
int terminal_wait(int fd, uint64_t timeout_us);

// Someone else may have written on it, so the next refresh draws everything.
void terminal_forget_screen(void);

// `symbol` in UTF-8, else `plain`.
const char *terminal_symbol(const char *symbol, const char *plain);

struct pen pen_at(int y);
// Control characters are spelled out.
void pen_write(struct pen *pen, enum ink ink, const char *format, ...) PRINTF_LIKE(3, 4);
// With spaces, up to column `x`.
void pen_fill(struct pen *pen, enum ink ink, int x);

// One column for each value, as high as its share of the largest. The pen stands on the lowest row.
void pen_chart(struct pen *pen, enum ink ink, int height, const uint64_t *values, size_t count);
