// Loads a watch's folder into a report for the HTML page, for a caller that has no command line.
#pragma once

#include "reader/analysis/service/folders.h"
#include "reader/report/report.h"

// Its fields refer to one another, so it must not be moved. Set `report.out` before writing it.
struct folder_report {
    struct report report;
    struct profile profile;
    struct query query;
    struct suppressions suppressions;
};

// The error's code is FOLDER_IS_EMPTY if there is nothing to report yet. The caller keeps `folder`, and calls
// folder_report_deinit even after a failure.
bool folder_report_init(struct folder_report *loaded, int folder, struct error *error);
void folder_report_deinit(struct folder_report *loaded);
