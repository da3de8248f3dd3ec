// How text looks where it is going: colour only on a terminal, block characters only in UTF-8.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct style {
    const char *bold, *dim, *accent, *warning, *plain;
    bool has_unicode;
};

struct style style_for(FILE *out);

// One character for each value, as high as its share of the largest.
void style_put_curve(const struct style *style, FILE *out, const uint64_t *values, size_t count);

// The same, as high as its share of `scale` where that is larger.
void style_put_scaled_curve(const struct style *style, FILE *out, const uint64_t *values, size_t count,
                            uint64_t scale);

// A function's name made safe for a terminal. A long one loses its template arguments, and then its
// parameters. The caller frees it.
char *style_function_name(const char *function);
