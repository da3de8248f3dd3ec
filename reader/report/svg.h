// The SVG format: a flame graph, to which flamegraph.js adds zoom and search.
#pragma once

#include "reader/report/report.h"

void report_svg(const struct report *report);
