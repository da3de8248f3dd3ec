// What every output format is given to write a report from, and the helpers that the formats share.
#pragma once

#include "reader/analysis/stacks/suppressions.h"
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
// These titles complete "sites by ...".
extern const char *const cost_titles[COST_KINDS];

// Judges the trends and the RSS, and links the sites with the holders of a folder's snapshot. Suppressions
// must have been applied.
void report_judge(struct profile *profile, const struct query *query);

// Loads another of the profile's sources, with the report's filters and suppressions. Call
// profile_deinit even after a failure.
bool report_load_source(const struct report *report, const char *source, struct profile *profile);
// Does the same without judging trends.
bool report_load_costs(const struct report *report, const char *source, struct profile *profile);

// Returns true for a runtime or a pool, other than the source that is counted.
bool report_is_layer(const struct profile *profile, const struct profile_source *source);

// Where a trace cannot tell how its layers overlap, calls `visit` with a report on each besides the counted
// one.
void report_each_separate_layer(const struct report *report,
                                void (*visit)(const struct report *layer, void *context), void *context);

// Returns the RSS breakdown that growth is judged by. Its samples stay the profile's.
struct one_process report_rss(const struct report *report);

bool report_is_of(const struct report *report, const char *source);
bool report_shows_fragmentation(const struct report *report);

// Returns the mean number of bytes between samples, or 0 if the counted source has every block.
uint64_t estimates_interval(const struct profile *profile);

// Returns the error of a cost in bytes, such that 19 in 20 estimates lie within it. That is two standard
// deviations, and more for a peak.
uint64_t estimates_error(const struct profile *profile, const struct costs *costs, enum cost_kind kind);

// Formats a cost as bytes or as a count, to suit the report's kind of cost.
struct human report_amount(const struct report *report, uint64_t cost);
// Formats the difference from a base likewise, with its sign.
struct human report_change(const struct report *report, uint64_t cost, uint64_t base);

// Formats a time on the clock of --from: as a date and a time of day where the profile shows those.
struct human report_time(const struct profile *profile, uint64_t time_us);

// Formats a count with its noun, as in "1,024 blocks". The noun may have up to 10 characters.
struct human counted(uint64_t count, const char *noun);

// Returns whether growing sites are listed even if they have no cost.
static inline bool report_ranks_by_growth(const struct report *report)
{
    return report->cost == COST_LEAKED && !report->profile->has_base && !report->leak_only;
}

static inline const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static inline double percentage(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}
