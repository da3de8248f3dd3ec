// The output formats.
#pragma once

#include "reader/analysis/suppressions.h"
#include "share/util/units.h"

#include <stdio.h>

struct report {
    const struct profile *profile;
    const struct query *query;
    const struct suppressions *suppressions;
    enum cost_kind cost;
    uint64_t top; // 0 for the format's own default
    bool tree, reverse, inverted, leak_only;
    FILE *out;
};

extern const char *const cost_names[COST_KINDS];
// As in "sites by ...".
extern const char *const cost_titles[COST_KINDS];

void report_text(const struct report *report);
void report_json(const struct report *report);
void report_folded(const struct report *report);
void report_svg(const struct report *report);
void report_html(const struct report *report);
void report_pprof(const struct report *report);
void report_massif(const struct report *report);
void report_lines(const struct report *report);

// In quotes, with whatever is not plain text escaped.
void json_put_string(FILE *out, const char *text);

// The same report on another of the profile's sources, with the same filters and suppressions.
// `query` is the caller's copy of the report's, and may have been changed. profile_deinit must follow either
// way.
bool report_load_source(const struct report *report, const char *source, struct query *query,
                        struct profile *profile);

bool report_is_of(const struct report *report, const char *source);
bool report_shows_fragmentation(const struct report *report);

// What the reader of a report must know before trusting it.
typedef VECTOR(char *) caveat_list;
caveat_list report_caveats(const struct report *report);
void caveats_deinit(caveat_list *caveats);

// In bytes or as a count, whichever the report's cost is.
struct human report_amount(const struct report *report, uint64_t cost);
// The same for a difference, with its sign.
struct human report_change(const struct report *report, uint64_t cost, uint64_t base);

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static inline double percentage(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}
