// The output formats.
#pragma once

#include "reader/analysis/profile.h"

#include <stdio.h>

struct report {
    const struct profile *profile;
    enum cost_kind cost;
    uint64_t top; // 0 for the format's own default
    FILE *out;
};

extern const char *const cost_names[COST_KINDS];

void report_text(const struct report *report);
void report_json(const struct report *report);
void report_folded(const struct report *report);

// What the reader of a report must know about the trace before trusting it. The caller frees the
// texts and the list.
typedef VECTOR(char *) caveat_list;
caveat_list report_caveats(const struct profile *profile);
void caveats_deinit(caveat_list *caveats);
