// The state and the helpers that the sections of the text report share.
#pragma once

#include "reader/report/report.h"
#include "reader/report/style.h"

struct printer {
    const struct report *report;
    const struct profile *profile;
    FILE *out;
    struct style style;
};

// Works like printf. The format may contain BOLD and the like, which are left out where there is no colour.
void print(const struct printer *printer, const char *format, ...) PRINTF_LIKE(2, 3);

// Prints `width` characters, scaled to the curve's highest value or to `scale`, whichever is larger.
void print_curve(const struct printer *printer, const struct timeline *timeline, enum curve curve,
                 size_t width, uint64_t scale);

// For a sampled trace, prints the error of this cost and a space.
void print_error(const struct printer *printer, const struct costs *costs, enum cost_kind kind);

// Returns "file:line", or else the module unless the function's name already includes it. The caller frees
// it.
char *printer_place(const struct printer *printer, const struct location *location);
