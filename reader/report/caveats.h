// Warnings about a report's figures, such as that a trace is incomplete or sampled.
#pragma once

#include "reader/report/report.h"

struct caveats {
    word_list list;
};

struct caveats report_caveats(const struct report *report);
void caveats_deinit(struct caveats *caveats);
