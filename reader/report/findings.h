// What a report says before its sites: growth that none of them shows, and what to do about it.
#pragma once

#include "reader/analysis/unseen_growth.h"
#include "reader/report/report.h"

struct finding {
    const char *runtime; // NULL for the program's own mappings
    struct unseen_growth growth;
    char *headline, *advice; // the headline has no full stop
    uint32_t site; // the location that made the mappings, or ID_NONE
};

// The fastest growth comes first.
struct findings {
    VECTOR(struct finding) list;
};

struct findings report_findings(const struct report *report);
void findings_deinit(struct findings *findings);

// Returns the time at which the counted part of the traces ends, on the clock of --from.
static inline uint64_t report_end_us(const struct report *report)
{
    return report->profile->start_us + report->profile->duration_us;
}

// Returns the pid for a command that the user is to run, or 0 if no one process is known to live on.
uint64_t report_running_pid(const struct report *report);
