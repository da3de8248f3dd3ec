// The scan of the program's memory at the end of a recording, for --holders and --find-leaks.
#pragma once

#include "reader/record/holder_search.h"

// Starts zeroed. It points into itself, so it must not be moved.
struct final_scan {
    struct space space;
    struct holder_search holders;
    bool has_begun;
    char *closing_line; // NULL if there is none
};

// `fds` are the descriptors of a CONTROL_SCAN, which the caller may close afterwards. Caveats become notes in
// the trace.
bool final_scan_run(struct final_scan *scan, struct trace_writer *trace, const int *fds, bool finds_lost,
                    struct error *error);

// Does the slow part, for which the program need not wait, after trace_writer_end_events(). It does nothing
// if no scan has run.
void final_scan_finish(struct final_scan *scan, struct trace_writer *trace);
