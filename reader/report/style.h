// Styles text for its destination: colour only on a terminal, and block characters only in UTF-8.
#pragma once

#include "reader/analysis/timeline.h"

#include <stdbool.h>
#include <stdio.h>

// The terminal's codes for emphasis.
#define BOLD "\033[1m"
#define DIM "\033[2m"
#define ACCENT "\033[32m"
#define WARNING "\033[1;33m"
#define PLAIN "\033[0m"

struct style {
    bool has_colour, has_unicode;
};

struct style style_for(FILE *out);

bool style_locale_is_unicode(void);
bool style_user_allows_colour(void);

enum { CURVE_LEVELS = 8 };

// Returns a curve's height in each of `count` columns, from 1 to `highest`. That stands for the curve's
// highest value or for `scale`, whichever is larger. The caller frees the array.
uint64_t *style_curve_heights(const struct timeline *timeline, enum curve curve, size_t count, int highest,
                              uint64_t scale);

// Returns the character for a curve's height, from a space at 0 to a full block at CURVE_LEVELS.
const char *style_curve_symbol(size_t level, bool has_unicode);

// Returns a function's name, made safe for a terminal. A long name loses its template arguments, and then its
// parameters. The caller frees it.
char *style_function_name(const char *function);
